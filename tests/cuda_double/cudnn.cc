#include "tests/cuda_double/cudnn.h"

#include "symbolic/status.h"

namespace sirocco::cuda_double {

absl::Status LastError(const Driver& driver) {
  return absl::InternalError(driver.last_message());
}

absl::Status EnterCudnn(Driver& driver, const char* function, int device) {
  if (driver.Enter(function, Driver::Needs::kContext)) return LastError(driver);
  if (driver.CurrentDevice() == device) return absl::OkStatus();
  driver.Breach(CUDA_ERROR_INVALID_CONTEXT,
                "the device's context is not current");
  return LastError(driver);
}

absl::Status BeginCudnnPlan(Driver& driver, const char* function, int device,
                            bool shapes_agree) {
  const CudaDoubleOptions& options = driver.options();
  if (!options.has_cudnn) return absl::UnimplementedError("cuDNN is missing");
  SIROCCO_RETURN_IF_ERROR(EnterCudnn(driver, function, device));
  if (driver.CheckAllowedDuringCapture()) return LastError(driver);
  if (!shapes_agree) {
    driver.Breach(CUDA_ERROR_INVALID_VALUE, "the shapes disagree");
    return LastError(driver);
  }
  return options.libraries_refuse
             ? absl::UnimplementedError(
                   "cuDNN has no engine: the double is set to refuse")
             : absl::OkStatus();
}

}  // namespace sirocco::cuda_double
