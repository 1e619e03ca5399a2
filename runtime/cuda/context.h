// One GPU's primary context, which Sirocco shares with its host.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runtime/cuda/cuda_platform.h"
#include "runtime/cuda/driver.h"

namespace sirocco {

// Every method is safe to call from many threads.
class CudaContext {
 public:
  // Makes the context current, and then restores the thread's own. A failure
  // shows in the first driver call made inside.
  class Scope {
   public:
    explicit Scope(const CudaContext& context);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   protected:
    const CudaContext& context() const { return context_; }

   private:
    const CudaContext& context_;
    CUcontext previous_ = nullptr;
  };

  // Also lets the thread allocate, load and wait without breaking a capture
  // that is under way, here or on another thread.
  class RelaxedScope : Scope {
   public:
    explicit RelaxedScope(const CudaContext& context);
    ~RelaxedScope();

   private:
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

  static absl::StatusOr<std::shared_ptr<CudaContext>> Start(
      std::shared_ptr<CudaPlatform> platform, int index, CudaLog log);
  ~CudaContext();

  const std::shared_ptr<CudaPlatform>& platform() const { return platform_; }
  const CudaDriver& driver() const { return driver_; }
  const CudaMachine& machine() const { return machine_; }
  CUcontext handle() const { return handle_; }
  int index() const { return index_; }
  void Log(absl::string_view what, const absl::Status& cause) const;

  // Whether this process was forked after the context started. If so, neither
  // the driver nor a lock may be touched.
  bool forked() const;
  absl::Status CheckNotForked() const;
  absl::Status Synchronize(CUstream stream) const;

  // Makes a graph of what `queue` puts on the stream that it is given.
  absl::StatusOr<CUgraph> Capture(
      absl::FunctionRef<absl::Status(CUstream)> queue);

  // Runs `release` in a RelaxedScope, unless forked. For destructors.
  void Release(absl::FunctionRef<void()> release) const;
  // Runs `release` later, when no queued work can need what it frees. It may be
  // dropped instead, which must free nothing.
  void Retire(std::function<void()> release);
  // Waits for the GPU and runs what was retired, if much was. The wait breaks
  // any capture of the host's, so the caller's stream must not be capturing.
  void Sweep();
  // A graph of the caller's has recorded our work, and may outlive us: what is
  // still retired when the context is destroyed is then left in place.
  void KeepForCaller() { kept_for_caller_ = true; }

 private:
  CudaContext() = default;
  absl::Status Open();
  void ReleaseRetired();

  std::shared_ptr<CudaPlatform> platform_;
  CudaLog log_;
  CudaDriver driver_;
  CudaMachine machine_;
  int index_ = 0;
  int forks_at_start_ = 0;
  CUdevice device_ = 0;
  CUcontext handle_ = nullptr;
  std::atomic<bool> kept_for_caller_ = false;

  std::mutex capture_mutex_;
  CUstream capture_stream_ = nullptr;

  std::mutex retired_mutex_;
  std::vector<std::function<void()>> retired_;
  std::atomic<bool> sweep_is_due_ = false;
};

}  // namespace sirocco
