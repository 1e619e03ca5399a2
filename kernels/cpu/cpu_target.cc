#include "kernels/cpu/cpu_target.h"

#include "kernels/cpu/attention.h"
#include "kernels/cpu/loops.h"
#include "kernels/cpu/matmul.h"

namespace sirocco {

bool CpuTarget::Accepts(const Kernel& fused) const {
  switch (fused.kind) {
    case Kernel::kMatmul:
      return CpuMatmulAccepts(fused, machine_);
    case Kernel::kAttention:
      return CpuAttentionAccepts(fused, machine_);
    default:
      return CpuLoopsAccepts(fused, machine_);
  }
}

int CpuTarget::PanelWidth(const Kernel& matmul) const {
  return CpuPanelWidth(matmul, machine_);
}

absl::StatusOr<CpuSchedule> ScheduleCpu(const Kernel& kernel,
                                        const CpuMachine& machine,
                                        const std::string& name,
                                        Module& module) {
  switch (kernel.kind) {
    case Kernel::kLoops:
      return ScheduleCpuLoops(kernel, machine, name, module);
    case Kernel::kScan:
      return ScheduleCpuScan(kernel, machine, name, module);
    case Kernel::kScatter:
      return ScheduleCpuScatter(kernel, machine, name, module);
    case Kernel::kMatmul:
      return ScheduleCpuMatmul(kernel, machine, name, module);
    case Kernel::kAttention:
      return ScheduleCpuAttention(kernel, machine, name, module);
  }
  return absl::InternalError("the kernel is of no known kind");
}

}  // namespace sirocco
