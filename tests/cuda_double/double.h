// A stand-in for NVIDIA's driver and libraries that runs GPU code on the CPU.
// It proves logic, never speed.
//
// Work runs when it is submitted, so a missing wait between streams goes
// unseen. Device addresses are never reused, and the host crashes if it reads
// through one. Fresh memory holds garbage that is NaN in every float type.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "runtime/cuda/cuda_platform.h"

namespace sirocco {

struct CudaDoubleOptions {
  bool has_driver = true;
  bool has_cublas_lt = true;
  bool has_cudnn = true;
  // Whether cuBLASLt's heuristic and cuDNN turn every problem down.
  bool libraries_refuse = false;
  // Whether they plan every problem, and then fail to run it.
  bool libraries_fail = false;
  int driver_version = 13000;
  int device_count = 1;
  int sm = 90;  // Compute capability, times 10.
  int multiprocessors = 132;
  int64_t memory_bytes = int64_t{8} << 30;  // Over all devices.
  uint64_t seed = 1;                        // Orders blocks and threads.
  // Whether MakeImage also has ptxas assemble the module for sm_80 and sm_90,
  // and fails on a spill or a needless stack frame.
  bool assemble = true;
};

struct CudaDoubleCounters {
  bool initialized = false;  // Whether cuInit was called.
  // Work that ran, directly or inside a graph.
  int64_t kernels_run = 0;
  int64_t gemms_run = 0;
  int64_t attentions_run = 0;
  int64_t convolutions_run = 0;
  // Kernels launched on a stream that was not capturing.
  int64_t launches = 0;
  int64_t graph_launches = 0;
  int64_t graph_instantiations = 0;
  int64_t node_updates = 0;
  int64_t synchronizations = 0;
  int64_t allocations = 0;
  int64_t calls = 0;  // Of any function of the driver or a library.
  // What exists now.
  int64_t live_graphs = 0;  // Executable ones.
  int64_t live_bytes = 0;   // Of device memory.
  int64_t loaded_modules = 0;
};

class CudaDouble : public CudaPlatform {
 public:
  virtual CudaDoubleCounters counters() const = 0;
  // The fault of a kernel or library call, or else the first broken rule of
  // the API, in words; empty if all is well. A fault is sticky: every later
  // call fails, and cuGetErrorString gives this text.
  virtual std::string error() const = 0;
  // Replaces CudaDoubleOptions::memory_bytes.
  virtual void SetMemoryLimit(int64_t bytes) = 0;
};

// Up to eight doubles can serve calls at once. Each is safe to use from several
// threads.
std::shared_ptr<CudaDouble> MakeCudaDouble(
    const CudaDoubleOptions& options = {});

}  // namespace sirocco
