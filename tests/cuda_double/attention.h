// The double's stand-in for cuDNN's attention.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "runtime/cuda/cuda_platform.h"
#include "tests/cuda_double/driver.h"

namespace sirocco::cuda_double {

// Unimplemented for what cuDNN documents that it has no engine for. The causal
// mask is aligned to the top left, and a row that is wholly masked gives 0.
absl::StatusOr<std::shared_ptr<CudaPlatform::AttentionPlan>> PlanFakeAttention(
    std::shared_ptr<Driver> driver, const CudaAttention& attention, int device);

}  // namespace sirocco::cuda_double
