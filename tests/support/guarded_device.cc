#include "tests/support/guarded_device.h"

#include <array>
#include <cstring>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "symbolic/status.h"
#include "tests/support/guarded_memory.h"

namespace sirocco {
namespace {

constexpr int64_t kPromisedAlignment = 64;

class Rehearsal {
 public:
  Rehearsal(absl::Span<void* const> pointers, const TestHost& host,
            GuardedEnd end, int threads)
      : pointers_(pointers), host_(host), end_(end), threads_(threads) {}

  absl::Status Run(absl::Span<const Launch> launches) && {
    for (const Launch& launch : launches) {
      if (!Run(launch)) break;
    }
    bool is_intact = true;
    for (const auto& [block, bytes] : blocks_) {
      is_intact &= UnmapGuarded(block, bytes);
    }
    if (is_intact) return absl::OkStatus();
    return absl::DataLossError("a kernel wrote outside a buffer");
  }

 private:
  // Says whether the launches that follow can run.
  bool Run(const Launch& launch) {
    const auto& kernel = static_cast<const GuardedKernel&>(*launch.kernel);
    std::vector<void*> buffers;
    for (size_t i = 0; i < launch.buffers.size(); ++i) {
      const Kernel::Buffer& buffer = kernel.buffers[i];
      const int64_t bytes = buffer.size.Evaluate(launch.symbols).value_or(0) *
                            ByteSize(buffer.dtype);
      const int id = launch.buffers[i];
      buffers.push_back(buffer.is_input && bytes > 0
                            ? CopyOfInput(id, buffer.dtype)
                            : CopyOfWhole(id, bytes));
      if (buffers.back() == nullptr) return false;
    }
    const CpuLaunchPlan plan = kernel.schedule.plan(launch.symbols, threads_);
    std::array<int64_t, 2> fault = {};
    CpuTaskArguments arguments = {
        .buffers = buffers.data(),
        .symbols = launch.symbols.data(),
        .shared_scratch = Map(plan.shared_scratch_bytes),
        .thread_scratch = Map(plan.thread_scratch_bytes),
        .fault = fault.data()};
    for (const CpuPhase& phase : plan.phases) {
      arguments.parameters = phase.parameters.data();
      for (int64_t task = 0; task < phase.tasks && fault[0] == 0; ++task) {
        kernel.functions[phase.function](&arguments, task);
      }
    }
    return fault[0] == 0;
  }

  std::byte* Map(int64_t bytes, int64_t alignment = kPromisedAlignment) {
    return blocks_.emplace_back(MapGuarded(bytes, end_, alignment), bytes)
        .first;
  }

  std::byte* CopyOf(const void* data, int64_t bytes, int64_t alignment) {
    std::byte* const copy = Map(bytes, alignment);
    if (bytes > 0) std::memcpy(copy, data, bytes);
    return copy;
  }

  std::byte* CopyOfWhole(int id, int64_t bytes) {
    std::byte*& copy = copies_[id];
    if (copy == nullptr)
      copy = CopyOf(pointers_[id], bytes, kPromisedAlignment);
    return copy;
  }

  // Inputs that share a block share its copy.
  std::byte* CopyOfInput(int id, DType dtype) {
    const auto* data = static_cast<const std::byte*>(pointers_[id]);
    const TestHost::Block* block = host_.FindBlock(data);
    if (block == nullptr) return nullptr;
    std::byte*& copy = input_copies_[block];
    if (copy == nullptr)
      copy = CopyOf(block->data, block->bytes, ByteSize(dtype));
    return copy + (data - block->data);
  }

  absl::Span<void* const> pointers_;
  const TestHost& host_;
  GuardedEnd end_;
  int threads_;
  std::vector<std::pair<std::byte*, int64_t>> blocks_;  // With their sizes.
  std::map<int, std::byte*> copies_;
  std::map<const TestHost::Block*, std::byte*> input_copies_;
};

struct GuardedSegment final : Segment {
  std::vector<Launch> launches;
  std::unique_ptr<Segment> real;
};

class GuardedCall final : public DeviceCall {
 public:
  GuardedCall(std::unique_ptr<DeviceCall> real, Host& host)
      : real_(std::move(real)), host_(dynamic_cast<TestHost*>(&host)) {}

  void* arena() override { return real_->arena(); }
  absl::Status Run(const Segment& segment,
                   absl::Span<void* const> pointers) override {
    const auto& guarded = static_cast<const GuardedSegment&>(segment);
    if (host_ != nullptr) {
      SIROCCO_RETURN_IF_ERROR(
          RehearseGuarded(guarded.launches, pointers, *host_));
    }
    return real_->Run(*guarded.real, pointers);
  }
  absl::Status Copy(void* to, DeviceId to_device, const void* from,
                    DeviceId from_device, int64_t bytes) override {
    return real_->Copy(to, to_device, from, from_device, bytes);
  }

 private:
  std::unique_ptr<DeviceCall> real_;
  TestHost* host_;
};

class GuardedDevice final : public Device {
 public:
  explicit GuardedDevice(std::shared_ptr<Device> cpu) : cpu_(std::move(cpu)) {}

  const Target& target() const override { return cpu_->target(); }

  absl::StatusOr<std::shared_ptr<const DeviceKernel>> Compile(
      const Kernel& kernel, const std::string& name) override {
    SIROCCO_ASSIGN_OR_RETURN(const auto real, cpu_->Compile(kernel, name));
    auto guarded = std::make_shared<GuardedKernel>();
    static_cast<CpuDeviceKernel&>(*guarded) =
        static_cast<const CpuDeviceKernel&>(*real);
    guarded->buffers = kernel.buffers;
    return guarded;
  }

  absl::StatusOr<std::string> Code(const Kernel& kernel,
                                   const std::string& name) override {
    return cpu_->Code(kernel, name);
  }

  absl::StatusOr<std::unique_ptr<Segment>> Prepare(
      std::vector<Launch> launches,
      const std::vector<bool>& in_arena) override {
    auto segment = std::make_unique<GuardedSegment>();
    SIROCCO_ASSIGN_OR_RETURN(segment->real, cpu_->Prepare(launches, in_arena));
    segment->launches = std::move(launches);
    return segment;
  }

  absl::StatusOr<std::unique_ptr<DeviceCall>> Begin(
      Host& host, int64_t arena_bytes) override {
    SIROCCO_ASSIGN_OR_RETURN(auto real, cpu_->Begin(host, arena_bytes));
    return std::make_unique<GuardedCall>(std::move(real), host);
  }

  void Trim() override { cpu_->Trim(); }

 private:
  std::shared_ptr<Device> cpu_;
};

}  // namespace

absl::Status RehearseGuarded(absl::Span<const Launch> launches,
                             absl::Span<void* const> pointers, TestHost& host) {
  for (const int threads : std::set{1, host.threads().thread_count()}) {
    for (const GuardedEnd end : {GuardedEnd::kFront, GuardedEnd::kBack}) {
      SIROCCO_RETURN_IF_ERROR(
          Rehearsal(pointers, host, end, threads).Run(launches));
    }
  }
  return absl::OkStatus();
}

std::shared_ptr<Device> WithGuardPages(std::shared_ptr<Device> cpu) {
  return std::make_shared<GuardedDevice>(std::move(cpu));
}

}  // namespace sirocco
