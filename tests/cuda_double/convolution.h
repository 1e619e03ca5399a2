// The double's stand-in for cuDNN's convolution and its gradients.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "runtime/cuda/cuda_platform.h"
#include "tests/cuda_double/driver.h"

namespace sirocco::cuda_double {

absl::StatusOr<std::shared_ptr<CudaPlatform::ConvolutionPlan>>
PlanFakeConvolution(std::shared_ptr<Driver> driver,
                    const CudaConvolution& convolution, int device);

}  // namespace sirocco::cuda_double
