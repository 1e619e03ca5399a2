#include "kernels/cuda/cuda_kernel.h"

namespace sirocco {

absl::StatusOr<CudaSchedule> ScheduleCuda(const Kernel& kernel,
                                          const CudaMachine& machine,
                                          const std::string& name) {
  switch (kernel.kind) {
    case Kernel::kLoops:
      return ScheduleCudaLoops(kernel, machine, name);
    case Kernel::kScan:
      return ScheduleCudaScan(kernel, machine, name);
    case Kernel::kScatter:
      return ScheduleCudaScatter(kernel, machine, name);
    case Kernel::kMatmul:
      return ScheduleCudaMatmul(kernel, machine, name);
    case Kernel::kAttention:
      return ScheduleCudaAttention(kernel, machine, name);
  }
  return absl::InternalError(name + ": unknown kind of kernel");
}

bool CudaTarget::Accepts(const Kernel& fused) const {
  switch (fused.kind) {
    case Kernel::kMatmul:
      return CudaMatmulAccepts(fused, machine_);
    case Kernel::kAttention:
      return CudaAttentionAccepts(fused);
    default:
      return CudaLoopsAccept(fused);
  }
}

}  // namespace sirocco
