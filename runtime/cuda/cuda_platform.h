// The seam between Sirocco and NVIDIA's libraries. Tests replace it.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/code_builder.h"
#include "kernels/cuda/cuda_kernel.h"
#include "runtime/cuda/cudnn_graph.h"
#include "runtime/device.h"
#include "runtime/disk_cache.h"

namespace sirocco {

class CudaPlatform {
 public:
  enum class Library : uint8_t { kDriver, kCublasLt };
  virtual ~CudaPlatform() = default;

  // The address of an exported C function; for the driver, only
  // cuGetProcAddress_v2 is asked for. An error names the cause and the remedy.
  virtual absl::StatusOr<void*> FindSymbol(Library library,
                                           const char* name) = 0;
  // Turns a module, as the schedules leave it, into what cuModuleLoadDataEx
  // takes.
  virtual absl::StatusOr<std::string> MakeImage(Module module,
                                                const CudaMachine& machine) = 0;

  // These need the device's context to be current, and are Unimplemented if
  // cuDNN is missing or has no engine.
  virtual absl::StatusOr<std::unique_ptr<CudnnGraph>> PlanAttention(
      const CudaAttention& attention, int device_index) = 0;
  virtual absl::StatusOr<std::unique_ptr<CudnnGraph>> PlanConvolution(
      const CudaConvolution& convolution, int device_index) = 0;
};

struct CudaPaths {
  // Files or folders to try for libdevice, ahead of the toolkit's usual places.
  std::vector<std::string> libdevice;
};

// Opens nothing until it is used.
std::shared_ptr<CudaPlatform> MakeSystemCudaPlatform(CudaPaths paths);

// Is told why a call took a slower way: a library was missing or refused, or a
// graph could not be recorded. It runs on any thread, with locks held.
using CudaLog = std::function<void(const std::string& note)>;

// Does not start CUDA: Device::target and Device::Code work with no driver.
std::shared_ptr<Device> MakeCudaDevice(std::shared_ptr<CudaPlatform> platform,
                                       CudaPaths paths, int index,
                                       CudaLog log = nullptr,
                                       const DiskCache& cache = {});

}  // namespace sirocco
