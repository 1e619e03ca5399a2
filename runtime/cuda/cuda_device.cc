#include <algorithm>
#include <atomic>
#include <fstream>
#include <memory>
#include <mutex>
#include <sstream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/ptx.h"
#include "runtime/cuda/call.h"
#include "runtime/cuda/cuda_platform.h"
#include "runtime/cuda/loaded_kernel.h"
#include "runtime/cuda/segment.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

std::string CacheFacts(const CudaMachine& machine, const CudaPaths& paths) {
  // A field that is added to the machine and not to the key does not compile.
  const auto& [sm, multiprocessors, dependent_launch] = machine;
  std::ostringstream libdevice;
  libdevice
      << std::ifstream(FindLibdevice(paths.libdevice).value_or("")).rdbuf();
  return absl::StrCat("cuda ", sm, " ", multiprocessors, " ", dependent_launch,
                      " ", std::hash<std::string_view>()(libdevice.view()));
}

class CudaDevice final : public Device {
 public:
  CudaDevice(std::shared_ptr<CudaPlatform> platform, CudaPaths paths, int index,
             CudaLog log, DiskCache cache)
      : platform_(std::move(platform)),
        ptx_maker_(MakeSystemCudaPlatform(paths)),
        paths_(std::move(paths)),
        index_(index),
        log_(std::move(log)),
        cache_(std::move(cache)) {}

  // Fusion is the same for every GPU, so a plan can be made with none.
  const Target& target() const override { return target_; }

  absl::StatusOr<std::shared_ptr<const DeviceKernel>> Compile(
      const Kernel& kernel, const std::string& name) override {
    SIROCCO_ASSIGN_OR_RETURN(const CudaSession* session, Start());
    SIROCCO_ASSIGN_OR_RETURN(
        CudaSchedule schedule,
        ScheduleCuda(kernel, session->context().machine(), name));
    return CudaLoadedKernel::Compile(
        session->services().context, std::move(schedule), name,
        kernel.Find(Node::kCheck) != kNoNode, cache_.For(kernel, name));
  }

  absl::StatusOr<std::string> Code(const Kernel& kernel,
                                   const std::string& name) override {
    const CudaMachine machine =
        started_ ? session_->context().machine() : CudaMachine();
    return CudaCode(*ptx_maker_, machine, kernel, name);
  }

  absl::StatusOr<std::unique_ptr<Segment>> Prepare(
      std::vector<Launch> launches,
      const std::vector<bool>& in_arena) override {
    return std::make_unique<CudaSegment>(std::move(launches), in_arena);
  }

  absl::StatusOr<std::unique_ptr<DeviceCall>> Begin(
      Host& host, int64_t arena_bytes) override {
    SIROCCO_ASSIGN_OR_RETURN(CudaSession * session, Start());
    return BeginCudaCall(*session, host, arena_bytes);
  }

  absl::StatusOr<std::shared_ptr<void>> Allocate(int64_t bytes) override {
    SIROCCO_ASSIGN_OR_RETURN(const CudaSession* session, Start());
    const std::shared_ptr<CudaContext>& context = session->services().context;
    const CudaContext::RelaxedScope scope(*context);
    CUdeviceptr address = 0;
    SIROCCO_RETURN_IF_ERROR(context->driver().Check(
        context->driver().cuMemAlloc(&address, std::max<int64_t>(bytes, 1)),
        "allocate a tensor"));
    return std::shared_ptr<void>(
        reinterpret_cast<void*>(address), [context](void* data) {
          // cuMemFree itself waits for queued work. Unlike a wait for the
          // context, it breaks no capture.
          context->Release(
              [&] { context->driver().cuMemFree(DeviceAddress(data)); });
        });
  }

  void Trim() override {
    if (started_ && !session_->context().forked())
      session_->workspaces().Trim();
  }

 private:
  absl::StatusOr<CudaSession*> Start() {
    if (!started_) {
      const std::lock_guard lock(mutex_);
      if (!started_) SIROCCO_RETURN_IF_ERROR(MakeSession());
    }
    SIROCCO_RETURN_IF_ERROR(session_->context().CheckNotForked());
    return session_.get();
  }

  absl::Status MakeSession() {
    CudaCommandList::Services services;
    SIROCCO_ASSIGN_OR_RETURN(services.context,
                             CudaContext::Start(platform_, index_, log_));
    SIROCCO_ASSIGN_OR_RETURN(services.faults,
                             CudaFaultLog::Create(services.context));
    services.libraries = std::make_shared<CudaLibraries>(services.context);
    cache_ = cache_.For(CacheFacts(services.context->machine(), paths_));
    session_ = std::make_unique<CudaSession>(std::move(services));
    started_ = true;
    return absl::OkStatus();
  }

  std::shared_ptr<CudaPlatform> platform_;
  std::shared_ptr<CudaPlatform> ptx_maker_;  // Its images are PTX.
  CudaPaths paths_;
  int index_;
  CudaLog log_;
  DiskCache cache_;  // Narrowed to the GPU when the session starts.
  CudaTarget target_{CudaMachine()};

  std::mutex mutex_;
  // Set once, and then read with no lock.
  std::atomic<bool> started_ = false;
  std::unique_ptr<CudaSession> session_;
};

}  // namespace

std::shared_ptr<Device> MakeCudaDevice(std::shared_ptr<CudaPlatform> platform,
                                       CudaPaths paths, int index, CudaLog log,
                                       const DiskCache& cache) {
  return std::make_shared<CudaDevice>(std::move(platform), std::move(paths),
                                      index, std::move(log), cache);
}

}  // namespace sirocco
