#include "kernels/cuda/cuda_kernel.h"

namespace sirocco {

absl::StatusOr<CudaSchedule> ScheduleCudaMatmul(const Kernel& /*kernel*/,
                                                const CudaMachine& /*machine*/,
                                                const std::string& name) {
  return absl::UnimplementedError(name + ": matmul has no GPU schedule");
}

bool CudaMatmulAccepts(const Kernel& /*fused*/,
                       const CudaMachine& /*machine*/) {
  return false;
}

}  // namespace sirocco
