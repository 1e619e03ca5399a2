// The C interface: a host's memory, threads and ops, as one call uses them.
#include <algorithm>
#include <atomic>
#include <new>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "runtime/c_api_embedding.h"
#include "symbolic/status.h"

namespace sirocco::c_api {
namespace {

constexpr size_t kAlignment = 64;

// A T with `extra` bytes after it, which saves a second allocation.
template <typename T>
absl::StatusOr<T*> NewWithTail(size_t extra) {
  void* const memory = ::operator new(sizeof(T) + extra, std::nothrow);
  if (memory != nullptr) return ::new (memory) T;
  return absl::ResourceExhaustedError(absl::StrCat(
      "out of memory on the CPU: a tensor needs ", extra, " bytes"));
}

template <typename T>
void DeleteWithTail(T* object) {
  object->~T();
  ::operator delete(object);
}

// A tensor's memory: the host's, a GPU's, or else the block's tail.
struct Block {
  static void Drop(void* owner) {
    auto* block = static_cast<Block*>(owner);
    if (block != nullptr && --block->references == 0) DeleteWithTail(block);
  }

  std::atomic<int64_t> references = 1;
  std::shared_ptr<void> memory;
};

// Its tail is the shape and strides.
struct Output {
  static absl::StatusOr<DLManagedTensorVersioned*> Of(const TensorRef& tensor) {
    SIROCCO_ASSIGN_OR_RETURN(
        Output * output,
        NewWithTail<Output>(2 * tensor.shape.size() * sizeof(int64_t)));
    output->owner = tensor.owner;
    output->managed = {.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                       .manager_ctx = output,
                       .deleter = Drop,
                       .dl_tensor = Export(tensor).tensor};
    DLTensor& to = output->managed.dl_tensor;
    to.shape = reinterpret_cast<int64_t*>(output + 1);
    to.strides = std::ranges::copy(tensor.shape, to.shape).out;
    std::ranges::copy(tensor.strides, to.strides);
    // DLPack asks for this.
    if (std::ranges::count(tensor.shape, 0) > 0) to.data = nullptr;
    return &output->managed;
  }
  static void Drop(DLManagedTensorVersioned* managed) {
    auto* output = static_cast<Output*>(managed->manager_ctx);
    Block::Drop(output->owner);
    DeleteWithTail(output);
  }

  DLManagedTensorVersioned managed;
  void* owner = nullptr;  // Null for a view of an argument or a weight.
};

absl::StatusOr<std::shared_ptr<void>> AllocateWith(
    const sirocco_services& services, DLDevice device, size_t bytes) {
  void* data = nullptr;
  SIROCCO_RETURN_IF_ERROR(
      Import(services.allocate(services.context, device, bytes, &data)));
  std::shared_ptr<void> memory(
      data, [free = services.free, context = services.context,
             device](void* unused) { free(context, device, unused); });
  if ((data == nullptr && bytes > 0) ||
      reinterpret_cast<uintptr_t>(data) % kAlignment != 0) {
    return absl::InvalidArgumentError(
        "the host's allocator gave no memory that is aligned to 64 bytes");
  }
  return memory;
}

struct Job {
  static void Work(void* opaque, int32_t index) {
    Job& job = *static_cast<Job*>(opaque);
    try {
      job.worker(index);
    } catch (...) {
      if (!job.failed.exchange(true)) job.error = std::current_exception();
    }
  }

  absl::FunctionRef<void(int)> worker;
  std::atomic<bool> failed = false;
  std::exception_ptr error;
};

}  // namespace

ParallelFor& HostThreads::Get() {
  if (parallel_ == nullptr || count_threads_ == nullptr) return defaults_.Get();
  // Asked here, since thread_count() may be called from any thread.
  if (thread_count_ == 0) thread_count_ = std::max(1, count_threads_(context_));
  return *this;
}

absl::StatusOr<void*> HostThreads::Stream(int device_index) const {
  void* stream = nullptr;
  if (stream_ != nullptr) {
    SIROCCO_RETURN_IF_ERROR(Import(stream_(context_, device_index, &stream)));
  }
  return stream;
}

// An exception must not unwind through the host's threads, so it is carried
// around them.
void HostThreads::Run(absl::FunctionRef<void(int)> worker) {
  Job job = {.worker = worker};
  parallel_(context_, Job::Work, &job);
  if (job.error) std::rethrow_exception(job.error);
}

absl::Status ManagedHost::Allocate(TensorRef& tensor) {
  size_t bytes = ByteSize(tensor.dtype);
  for (const int64_t size : tensor.shape) bytes *= size;
  if (services_.allocate == nullptr && tensor.device.kind == DeviceId::kCpu) {
    size_t room = bytes + kAlignment;
    SIROCCO_ASSIGN_OR_RETURN(Block * block, NewWithTail<Block>(room));
    void* data = block + 1;
    tensor.data = std::align(kAlignment, bytes, data, room);
    tensor.owner = block;
    return absl::OkStatus();
  }
  std::shared_ptr<void> memory;
  if (services_.allocate != nullptr) {
    SIROCCO_ASSIGN_OR_RETURN(
        memory, AllocateWith(services_, Export(tensor.device), bytes));
  } else {
    SIROCCO_ASSIGN_OR_RETURN(
        const auto device,
        embedding_.programs()->runtime().GetDevice(tensor.device));
    SIROCCO_ASSIGN_OR_RETURN(memory, device->Allocate(bytes));
  }
  SIROCCO_ASSIGN_OR_RETURN(Block * block, NewWithTail<Block>(0));
  tensor.data = memory.get();
  tensor.owner = block;
  block->memory = std::move(memory);
  return absl::OkStatus();
}

void ManagedHost::Retain(void* owner) {
  if (owner != nullptr) ++static_cast<Block*>(owner)->references;
}

void ManagedHost::Release(void* owner) { Block::Drop(owner); }

absl::Status ManagedHost::Call(int64_t id,
                               absl::Span<const CallArgument> operands,
                               absl::Span<TensorRef> results) {
  const HostOp* op = embedding_.FindOp(id);
  if (op == nullptr || op->callbacks.result_count != results.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the host has added no op with id ", id, " and ",
                     results.size(), " results"));
  }
  absl::Cleanup undo = [&] {
    for (const TensorRef& result : results) Release(result.owner);
  };
  for (TensorRef& result : results) SIROCCO_RETURN_IF_ERROR(Allocate(result));
  const Values in = Export(operands);
  SIROCCO_RETURN_IF_ERROR(Import(op->callbacks.run(
      op->callbacks.context, in.data(), in.size(), Export(results).data())));
  std::move(undo).Cancel();
  return absl::OkStatus();
}

absl::Status ManagedHost::Return(absl::Span<const TensorRef> outputs) {
  size_t count = 0;
  absl::Cleanup undo = [&] { std::for_each_n(outputs_, count, Output::Drop); };
  for (const TensorRef& output : outputs) {
    SIROCCO_ASSIGN_OR_RETURN(outputs_[count], Output::Of(output));
    Retain(output.owner);
    ++count;
  }
  std::move(undo).Cancel();
  return absl::OkStatus();
}

}  // namespace sirocco::c_api
