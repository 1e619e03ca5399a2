#include "kernels/cuda/cuda_kernel.h"

namespace sirocco {

absl::StatusOr<CudaSchedule> ScheduleCudaAttention(
    const Kernel& /*kernel*/, const CudaMachine& /*machine*/,
    const std::string& name) {
  return absl::UnimplementedError(name + ": attention has no GPU schedule");
}

bool CudaAttentionAccepts(const Kernel& /*fused*/,
                          const CudaMachine& /*machine*/) {
  return false;
}

}  // namespace sirocco
