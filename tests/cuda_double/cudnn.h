// The double's stand-in for cuDNN.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/cuda/cuda_platform.h"
#include "tests/cuda_double/device_array.h"
#include "tests/cuda_double/driver.h"

namespace sirocco::cuda_double {

struct CudnnProblem {
  using Values = std::vector<std::vector<double>>;  // By operand.

  const char* name;
  bool shapes_agree;
  const char* why_no_engine = nullptr;
  std::vector<DeviceArray> arrays;  // By operand. A call gives the addresses.
  int result;
  std::function<std::vector<double>(const Values&)> compute;
  int64_t CudaDoubleCounters::* counter;
};

// There is no engine where cuDNN documents none. The causal mask is aligned to
// the top left, and a row that is wholly masked gives 0.
CudnnProblem AttentionProblem(const CudaAttention& attention, int sm);
CudnnProblem ConvolutionProblem(const CudaConvolution& convolution);

absl::StatusOr<std::unique_ptr<CudnnGraph>> PlanCudnn(
    std::shared_ptr<Driver> driver, int device, CudnnProblem problem);

}  // namespace sirocco::cuda_double
