#include "runtime/cuda/context.h"

#include <pthread.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "runtime/environment.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

constexpr int kOldestSmForDependentLaunch = 90;
constexpr int kOldestSm = 80;
// A sweep waits for the whole GPU, so it is worth doing only for a batch.
constexpr size_t kRetiredPerSweep = 128;

// How many forks lie between this process and the first that asked. Unlike
// getpid, it costs a call no system call.
int ForkDepth() {
  static int depth = 0;
  [[maybe_unused]] static const int kRegistered =
      pthread_atfork(nullptr, nullptr, [] { ++depth; });
  return depth;
}

absl::StatusOr<CudaMachine> Describe(const CudaDriver& driver,
                                     CUdevice device) {
  const auto ask = [&](CUdevice_attribute attribute, int& value) {
    return driver.Check(driver.cuDeviceGetAttribute(&value, attribute, device),
                        "describe the GPU");
  };
  CudaMachine machine;
  int major = 0;
  int minor = 0;
  SIROCCO_RETURN_IF_ERROR(
      ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, major));
  SIROCCO_RETURN_IF_ERROR(
      ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, minor));
  SIROCCO_RETURN_IF_ERROR(
      ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, machine.multiprocessors));
  machine.sm = major * 10 + minor;
  if (machine.sm < kOldestSm) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the GPU is too old: its compute capability is %d.%d. Use one with "
        "8.0 (Ampere) or later, or the CPU",
        major, minor));
  }
  machine.dependent_launch = Environment::Read().dependent_launch &&
                             machine.sm >= kOldestSmForDependentLaunch;
  return machine;
}

}  // namespace

CudaContext::Scope::Scope(const CudaContext& context) : context_(context) {
  context_.driver_.cuCtxGetCurrent(&previous_);
  if (previous_ != context_.handle_) {
    context_.driver_.cuCtxSetCurrent(context_.handle_);
  }
}

CudaContext::Scope::~Scope() {
  if (previous_ != context_.handle_) {
    context_.driver_.cuCtxSetCurrent(previous_);
  }
}

CudaContext::RelaxedScope::RelaxedScope(const CudaContext& context)
    : Scope(context) {
  context.driver_.cuThreadExchangeStreamCaptureMode(&mode_);
}

CudaContext::RelaxedScope::~RelaxedScope() {
  context().driver_.cuThreadExchangeStreamCaptureMode(&mode_);
}

absl::StatusOr<std::shared_ptr<CudaContext>> CudaContext::Start(
    std::shared_ptr<CudaPlatform> platform, int index, CudaLog log) {
  std::shared_ptr<CudaContext> context(new CudaContext);
  context->platform_ = std::move(platform);
  context->log_ = std::move(log);
  context->index_ = index;
  context->forks_at_start_ = ForkDepth();
  if (absl::Status status = context->Open(); !status.ok()) {
    return Annotate(status, absl::StrCat("cuda:", index));
  }
  return context;
}

absl::Status CudaContext::Open() {
  SIROCCO_ASSIGN_OR_RETURN(driver_, CudaDriver::Load(*platform_));
  SIROCCO_RETURN_IF_ERROR(driver_.Check(driver_.cuInit(0), "start"));
  int count = 0;
  SIROCCO_RETURN_IF_ERROR(
      driver_.Check(driver_.cuDeviceGetCount(&count), "count the GPUs"));
  if (index_ < 0 || index_ >= count) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "there is no such device: the driver sees %d. Choose an index below "
        "that, or check CUDA_VISIBLE_DEVICES",
        count));
  }
  SIROCCO_RETURN_IF_ERROR(
      driver_.Check(driver_.cuDeviceGet(&device_, index_), "find the GPU"));
  SIROCCO_ASSIGN_OR_RETURN(machine_, Describe(driver_, device_));
  CUcontext handle = nullptr;
  SIROCCO_RETURN_IF_ERROR(driver_.Check(
      driver_.cuDevicePrimaryCtxRetain(&handle, device_), "open the GPU"));
  handle_ = handle;
  return absl::OkStatus();
}

CudaContext::~CudaContext() {
  if (handle_ == nullptr || forked()) return;
  if (capture_stream_ != nullptr) {
    Release([&] { driver_.cuStreamDestroy(capture_stream_); });
  }
  if (kept_for_caller_) return;
  ReleaseRetired();
  driver_.cuDevicePrimaryCtxRelease(device_);
}

void CudaContext::Log(absl::string_view what, const absl::Status& cause) const {
  if (log_)
    log_(absl::StrCat("cuda:", index_, ": ", what, ": ", cause.message()));
}

bool CudaContext::forked() const { return ForkDepth() != forks_at_start_; }

absl::Status CudaContext::CheckNotForked() const {
  if (!forked()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("cuda:", index_,
                   ": this process was forked after CUDA started, so it cannot "
                   "use the GPU. Start workers with the 'spawn' method"));
}

absl::Status CudaContext::Synchronize(CUstream stream) const {
  const RelaxedScope scope(*this);
  return driver_.Check(driver_.cuStreamSynchronize(stream),
                       "finish the queued work");
}

absl::StatusOr<CUgraph> CudaContext::Capture(
    absl::FunctionRef<absl::Status(CUstream)> queue) {
  const std::lock_guard lock(capture_mutex_);
  if (capture_stream_ == nullptr) {
    SIROCCO_RETURN_IF_ERROR(driver_.Check(
        driver_.cuStreamCreate(&capture_stream_, CU_STREAM_NON_BLOCKING),
        "create a stream"));
  }
  SIROCCO_RETURN_IF_ERROR(
      driver_.Check(driver_.cuStreamBeginCapture(
                        capture_stream_, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
                    "begin a capture"));
  absl::Status status = queue(capture_stream_);
  CUgraph graph = nullptr;
  status.Update(driver_.Check(
      driver_.cuStreamEndCapture(capture_stream_, &graph), "end a capture"));
  if (status.ok()) return graph;
  if (graph != nullptr) driver_.cuGraphDestroy(graph);
  return status;
}

void CudaContext::Release(absl::FunctionRef<void()> release) const {
  if (forked()) return;
  const RelaxedScope scope(*this);
  release();
}

void CudaContext::Retire(std::function<void()> release) {
  if (forked()) return;
  const std::lock_guard lock(retired_mutex_);
  retired_.push_back(std::move(release));
  sweep_is_due_ = retired_.size() >= kRetiredPerSweep;
}

void CudaContext::Sweep() {
  if (sweep_is_due_.load(std::memory_order_relaxed)) ReleaseRetired();
}

void CudaContext::ReleaseRetired() {
  std::vector<std::function<void()>> retired;
  {
    const std::lock_guard lock(retired_mutex_);
    retired.swap(retired_);
    sweep_is_due_ = false;
  }
  if (retired.empty()) return;
  // Waiting for the context would break a capture of our own.
  const std::lock_guard lock(capture_mutex_);
  const RelaxedScope scope(*this);
  if (driver_.cuCtxSynchronize() == CUDA_SUCCESS) {
    for (const std::function<void()>& release : retired) release();
    return;
  }
  // Another stream is capturing, or the next launch will report a fault.
  const std::lock_guard retired_lock(retired_mutex_);
  retired_.insert(retired_.end(), retired.begin(), retired.end());
}

}  // namespace sirocco
