#include "runtime/cuda/call.h"

#include <cstring>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "runtime/cuda/launch_timer.h"
#include "runtime/cuda/segment.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

constexpr int64_t kMaxScalarBytes = 8;

// Makes `stream` wait for the work queued so far on `earlier_stream`.
absl::Status Follow(const CudaContext& context, CUstream stream,
                    const CudaContext& earlier, CUstream earlier_stream) {
  const CudaDriver& driver = context.driver();
  const auto check = [&](CUresult result) {
    return driver.Check(result, "order the work of two GPUs");
  };
  const CudaContext::Scope earlier_scope(earlier);
  CUevent event = nullptr;
  SIROCCO_RETURN_IF_ERROR(
      check(driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING)));
  const absl::Cleanup destroy = [&] { driver.cuEventDestroy(event); };
  SIROCCO_RETURN_IF_ERROR(check(driver.cuEventRecord(event, earlier_stream)));
  const CudaContext::Scope scope(context);
  return check(driver.cuStreamWaitEvent(stream, event, 0));
}

// The context is made current in each method, since the host runs in between.
class CudaCall final : public DeviceCall {
 public:
  CudaCall(CudaSession& session, Host& host, CUstream stream)
      : session_(session),
        context_(session.context()),
        driver_(context_.driver()),
        host_(host),
        stream_(stream) {}

  ~CudaCall() override {
    for (void* owner : borrowed_) host_.Release(owner);
    if (workspace_ == nullptr) return;
    const CudaContext::Scope scope(context_);
    session_.workspaces().GiveBack(std::move(workspace_), stream_);
  }

  absl::Status Begin(int64_t arena_bytes) {
    const CudaContext::Scope scope(context_);
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    SIROCCO_RETURN_IF_ERROR(driver_.Check(
        driver_.cuStreamIsCapturing(stream_, &status), "use the stream"));
    capturing_ = status != CU_STREAM_CAPTURE_STATUS_NONE;
    if (!capturing_) {
      SIROCCO_RETURN_IF_ERROR(
          session_.services().faults->Take(stream_, "an earlier call"));
      context_.Sweep();
    }
    SIROCCO_ASSIGN_OR_RETURN(arena_,
                             Reserve(CudaWorkspace::kArena, arena_bytes));
    return absl::OkStatus();
  }

  void* arena() override { return arena_; }

  absl::Status Run(const Segment& segment,
                   absl::Span<void* const> pointers) override {
    return Queue(segment, pointers, nullptr);
  }

  absl::Status RunObserved(const Segment& segment,
                           absl::Span<void* const> pointers,
                           LaunchObserver& observer) override {
    return Queue(segment, pointers, &observer);
  }

  absl::Status Copy(void* to, DeviceId to_device, const void* from,
                    DeviceId from_device, int64_t bytes) override {
    if (bytes == 0) return absl::OkStatus();
    const CudaContext::Scope scope(context_);
    if (to_device == from_device) {
      return driver_.Check(
          driver_.cuMemcpyDtoDAsync(DeviceAddress(to), DeviceAddress(from),
                                    bytes, stream_),
          "copy");
    }
    if (from_device.kind == DeviceId::kCpu && IsPlainScalar(from, bytes)) {
      return SetScalar(to, from, bytes);
    }
    if (capturing_) {
      return absl::FailedPreconditionError(
          "a copy from " + from_device.ToString() + " to " +
          to_device.ToString() +
          " cannot be part of the CUDA graph that is being captured. Move the "
          "tensor outside the capture");
    }
    if (to_device.kind == DeviceId::kCpu) return Download(to, from, bytes);
    if (from_device.kind == DeviceId::kCpu) return Upload(to, from, bytes);
    return CopyWithPeer(to, to_device.index, from, from_device.index, bytes);
  }

 private:
  // A segment's commands, and all the memory that they need.
  struct Work {
    std::shared_ptr<const CudaCommandList> list;
    CudaBindings bindings;
  };

  absl::StatusOr<Work> Bind(const Segment& segment,
                            absl::Span<void* const> pointers) {
    Work work = {.bindings = {.pointers = pointers}};
    SIROCCO_ASSIGN_OR_RETURN(
        work.list, static_cast<const CudaSegment&>(segment).CommandsFor(
                       session_.services(), pointers));
    SIROCCO_ASSIGN_OR_RETURN(
        work.bindings.scratch,
        Reserve(CudaWorkspace::kScratch, work.list->scratch_bytes()));
    if (capturing_) session_.KeepForCaller(work.list);
    return work;
  }

  absl::Status Queue(const Segment& segment, absl::Span<void* const> pointers,
                     LaunchObserver* observer) {
    const CudaContext::Scope scope(context_);
    SIROCCO_ASSIGN_OR_RETURN(Work work, Bind(segment, pointers));
    if (observer != nullptr || !work.list->has_run()) {
      return QueueEachLaunch(segment, std::move(work), observer);
    }
    if (capturing_ || work.list->size() <= 1) {
      return work.list->Queue(0, work.list->size(), work.bindings, stream_);
    }
    SIROCCO_RETURN_IF_ERROR(TakeWorkspace());
    return workspace_->ReplayerFor(work.list).Run(work.bindings, stream_);
  }

  // If a library fails to run what it planned, that launch and the later ones
  // come from a new list, which does without the plan.
  absl::Status QueueEachLaunch(const Segment& segment, Work work,
                               LaunchObserver* observer) {
    const auto attempt = [&](int launch) {
      return work.list->QueueLaunch(launch, observer == nullptr, work.bindings,
                                    stream_);
    };
    const auto queue = [&](int launch) -> absl::Status {
      absl::Status status = attempt(launch);
      if (status.ok() || !work.list->is_refused()) return status;
      SIROCCO_ASSIGN_OR_RETURN(work, Bind(segment, work.bindings.pointers));
      return attempt(launch);
    };
    const int count = work.list->launch_count();
    if (observer != nullptr) {
      return QueueObserved(count, queue, stream_, capturing_,
                           session_.services().context, *observer);
    }
    for (int launch = 0; launch < count; ++launch) {
      SIROCCO_RETURN_IF_ERROR(queue(launch));
    }
    work.list->NoteRun();
    return absl::OkStatus();
  }

  absl::Status TakeWorkspace() {
    if (workspace_ == nullptr) {
      SIROCCO_ASSIGN_OR_RETURN(workspace_, session_.workspaces().Take(stream_));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<void*> Reserve(CudaWorkspace::Part part, int64_t bytes) {
    if (bytes == 0) return nullptr;
    if (capturing_) return Borrow(bytes);
    SIROCCO_RETURN_IF_ERROR(TakeWorkspace());
    return session_.workspaces().Reserve(*workspace_, part, bytes, stream_);
  }

  // The host keeps what it allocates during a capture for its graph.
  absl::StatusOr<void*> Borrow(int64_t bytes) {
    const int64_t shape[] = {bytes + kArenaAlignment};
    const int64_t strides[] = {1};
    TensorRef tensor = {.dtype = DType::kU8,
                        .device = {DeviceId::kCuda, context_.index()},
                        .shape = shape,
                        .strides = strides};
    SIROCCO_RETURN_IF_ERROR(host_.Allocate(tensor));
    borrowed_.push_back(tensor.owner);
    return static_cast<char*>(tensor.data) +
           -DeviceAddress(tensor.data) % kArenaAlignment;
  }

  absl::Status Download(void* to, const void* from, int64_t bytes) {
    SIROCCO_RETURN_IF_ERROR(driver_.Check(
        driver_.cuMemcpyDtoHAsync(to, DeviceAddress(from), bytes, stream_),
        "copy to the CPU"));
    SIROCCO_RETURN_IF_ERROR(context_.Synchronize(stream_));
    return session_.services().faults->Take(stream_, "this or an earlier call");
  }

  // Pinned memory is left out, since it may change before the stream gets
  // there.
  bool IsPlainScalar(const void* memory, int64_t bytes) const {
    CUdeviceptr mapped = 0;
    return bytes <= kMaxScalarBytes &&
           driver_.cuMemHostGetDevicePointer(&mapped, const_cast<void*>(memory),
                                             0) != CUDA_SUCCESS;
  }

  // The value travels in the command, so nothing waits, and the caller's
  // capture keeps it as it would keep a kernel's argument.
  absl::Status SetScalar(void* to, const void* from, int64_t bytes) {
    const int unit = bytes % 4 == 0 && DeviceAddress(to) % 4 == 0 ? 4 : 1;
    for (int64_t done = 0; done < bytes; done += unit) {
      uint32_t bits = 0;
      std::memcpy(&bits, static_cast<const char*>(from) + done, unit);
      const CUdeviceptr address = DeviceAddress(to) + done;
      SIROCCO_RETURN_IF_ERROR(driver_.Check(
          unit == 4 ? driver_.cuMemsetD32Async(address, bits, 1, stream_)
                    : driver_.cuMemsetD8Async(address, bits, 1, stream_),
          "copy from the CPU"));
    }
    return absl::OkStatus();
  }

  absl::Status Upload(void* to, const void* from, int64_t bytes) {
    SIROCCO_RETURN_IF_ERROR(driver_.Check(
        driver_.cuMemcpyHtoDAsync(DeviceAddress(to), from, bytes, stream_),
        "copy from the CPU"));
    // Pinned memory is read only when the stream gets there.
    return context_.Synchronize(stream_);
  }

  // Runs on our stream, in order with the caller's stream on the other GPU.
  absl::Status CopyWithPeer(void* to, int to_index, const void* from,
                            int from_index, int64_t bytes) {
    const bool inward = to_index == context_.index();
    const int peer_index = inward ? from_index : to_index;
    SIROCCO_ASSIGN_OR_RETURN(const CudaContext* peer,
                             session_.Peer(peer_index));
    SIROCCO_ASSIGN_OR_RETURN(void* handle, host_.Stream(peer_index));
    auto* const peer_stream = static_cast<CUstream>(handle);
    SIROCCO_RETURN_IF_ERROR(Follow(context_, stream_, *peer, peer_stream));
    const CudaContext::Scope scope(context_);
    SIROCCO_RETURN_IF_ERROR(driver_.Check(
        driver_.cuMemcpyPeerAsync(
            DeviceAddress(to), inward ? context_.handle() : peer->handle(),
            DeviceAddress(from), inward ? peer->handle() : context_.handle(),
            bytes, stream_),
        "copy between GPUs"));
    return Follow(*peer, peer_stream, context_, stream_);
  }

  CudaSession& session_;
  CudaContext& context_;
  const CudaDriver& driver_;
  Host& host_;
  CUstream stream_;
  bool capturing_ = false;
  void* arena_ = nullptr;
  std::unique_ptr<CudaWorkspace> workspace_;  // Taken when first needed.
  std::vector<void*> borrowed_;               // Owners, while capturing.
};

}  // namespace

void CudaSession::KeepForCaller(std::shared_ptr<const CudaCommandList> list) {
  context().KeepForCaller();
  const std::lock_guard lock(mutex_);
  kept_for_caller_.insert(std::move(list));
}

absl::StatusOr<CudaContext*> CudaSession::Peer(int index) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<CudaContext>& peer = peers_[index];
  if (peer == nullptr) {
    SIROCCO_ASSIGN_OR_RETURN(
        peer, CudaContext::Start(context().platform(), index, nullptr));
  }
  return peer.get();
}

absl::StatusOr<std::unique_ptr<DeviceCall>> BeginCudaCall(CudaSession& session,
                                                          Host& host,
                                                          int64_t arena_bytes) {
  SIROCCO_ASSIGN_OR_RETURN(void* stream,
                           host.Stream(session.context().index()));
  auto call =
      std::make_unique<CudaCall>(session, host, static_cast<CUstream>(stream));
  SIROCCO_RETURN_IF_ERROR(call->Begin(arena_bytes));
  return call;
}

}  // namespace sirocco
