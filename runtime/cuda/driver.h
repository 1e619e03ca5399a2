// The CUDA driver's functions that Sirocco calls.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "runtime/cuda/cuda_platform.h"

// X(name, version): each is asked of cuGetProcAddress_v2 at the version of its
// PFN typedef, since a later version may take other arguments.
//
// Graphs are made only by capture, on a private non-blocking stream in
// thread-local mode. After a launch there, cuStreamGetCaptureInfo gives its
// node as the one dependency. The only launch attribute is programmatic stream
// serialization, and arguments always go through `kernelParams`.
#define SIROCCO_CUDA_DRIVER_FUNCTIONS(X)      \
  X(cuDriverGetVersion, 2020)                 \
  X(cuInit, 2000)                             \
  X(cuGetErrorName, 6000)                     \
  X(cuGetErrorString, 6000)                   \
  X(cuDeviceGetCount, 2000)                   \
  X(cuDeviceGet, 2000)                        \
  X(cuDeviceGetAttribute, 2000)               \
  X(cuDevicePrimaryCtxRetain, 7000)           \
  X(cuDevicePrimaryCtxRelease, 11000)         \
  X(cuCtxGetCurrent, 4000)                    \
  X(cuCtxSetCurrent, 4000)                    \
  X(cuCtxSynchronize, 2000)                   \
  X(cuModuleLoadDataEx, 2010)                 \
  X(cuModuleGetFunction, 2000)                \
  X(cuModuleUnload, 2000)                     \
  X(cuLaunchKernelEx, 11060)                  \
  X(cuMemAlloc, 3020)                         \
  X(cuMemFree, 3020)                          \
  X(cuMemHostAlloc, 2020)                     \
  X(cuMemHostGetDevicePointer, 3020)          \
  X(cuMemFreeHost, 2000)                      \
  X(cuMemsetD8Async, 3020)                    \
  X(cuMemsetD32Async, 3020)                   \
  X(cuMemcpyHtoDAsync, 3020)                  \
  X(cuMemcpyDtoHAsync, 3020)                  \
  X(cuMemcpyDtoDAsync, 3020)                  \
  X(cuMemcpyPeerAsync, 4000)                  \
  X(cuStreamCreate, 2000)                     \
  X(cuStreamDestroy, 4000)                    \
  X(cuStreamGetId, 12000)                     \
  X(cuStreamSynchronize, 2000)                \
  X(cuStreamWaitEvent, 3020)                  \
  X(cuEventCreate, 2000)                      \
  X(cuEventRecord, 2000)                      \
  X(cuEventSynchronize, 2000)                 \
  X(cuEventElapsedTime, 2000)                 \
  X(cuEventDestroy, 4000)                     \
  X(cuStreamIsCapturing, 10000)               \
  X(cuStreamBeginCapture, 10010)              \
  X(cuStreamGetCaptureInfo, 12030)            \
  X(cuStreamUpdateCaptureDependencies, 12030) \
  X(cuStreamEndCapture, 10000)                \
  X(cuThreadExchangeStreamCaptureMode, 10010) \
  X(cuGraphInstantiateWithFlags, 11040)       \
  X(cuGraphExecKernelNodeSetParams, 12000)    \
  X(cuGraphLaunch, 10000)                     \
  X(cuGraphExecDestroy, 10000)                \
  X(cuGraphDestroy, 10000)

namespace sirocco {

struct CudaDriver {
  // Finds the functions, and does not start CUDA.
  static absl::StatusOr<CudaDriver> Load(CudaPlatform& platform);

  // `action` completes "CUDA failed to".
  absl::Status Check(CUresult result, absl::string_view action) const {
    return result == CUDA_SUCCESS ? absl::OkStatus() : Error(result, action);
  }
  absl::Status Error(CUresult result, absl::string_view action) const;

#define SIROCCO_DECLARE(name, version) PFN_##name##_v##version name = nullptr;
  SIROCCO_CUDA_DRIVER_FUNCTIONS(SIROCCO_DECLARE)
#undef SIROCCO_DECLARE
};

inline CUdeviceptr DeviceAddress(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

}  // namespace sirocco
