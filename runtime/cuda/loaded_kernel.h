// A kernel's functions, loaded on a GPU.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "kernels/cuda/cuda_kernel.h"
#include "runtime/cuda/context.h"
#include "runtime/device.h"
#include "runtime/disk_cache.h"

namespace sirocco {

// Every method is safe to call from many threads.
class CudaLoadedKernel final : public DeviceKernel {
 public:
  // Compiles and loads the functions that are not rare.
  static absl::StatusOr<std::shared_ptr<const CudaLoadedKernel>> Compile(
      std::shared_ptr<CudaContext> context, CudaSchedule schedule,
      const std::string& name, bool has_checks, DiskCache cache);
  ~CudaLoadedKernel() override;

  const std::string& name() const { return name_; }
  const CudaSchedule& schedule() const { return schedule_; }
  bool has_checks() const { return has_checks_; }
  // Compiles a rare function when it is first asked for.
  absl::StatusOr<CUfunction> Function(int index) const;

 private:
  CudaLoadedKernel() = default;
  // Gives whether the disk cache had the functions.
  absl::StatusOr<bool> Load(absl::Span<const int> indices) const;
  absl::StatusOr<CUmodule> LoadImage(const std::string& image) const;

  std::shared_ptr<CudaContext> context_;
  std::string name_;
  CudaSchedule schedule_;
  bool has_checks_ = false;
  DiskCache cache_;

  mutable std::mutex mutex_;
  mutable std::vector<CUmodule> modules_;
  mutable std::vector<CUfunction> functions_;  // Null until loaded.
};

// The PTX of what Compile would load, made by `platform`.
absl::StatusOr<std::string> CudaCode(CudaPlatform& platform,
                                     const CudaMachine& machine,
                                     const Kernel& kernel,
                                     const std::string& name);

}  // namespace sirocco
