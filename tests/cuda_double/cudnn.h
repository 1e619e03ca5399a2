// The rules that all of the double's stand-ins for cuDNN enforce. The caller
// holds the driver's mutex.
#pragma once

#include "absl/status/status.h"
#include "tests/cuda_double/driver.h"

namespace sirocco::cuda_double {

absl::Status LastError(const Driver& driver);
// The device's context must be current.
absl::Status EnterCudnn(Driver& driver, const char* function, int device);
// Unimplemented if the double has no cuDNN, or is set to refuse.
absl::Status BeginCudnnPlan(Driver& driver, const char* function, int device,
                            bool shapes_agree);

}  // namespace sirocco::cuda_double
