// What the CPU's attention schedule, ScheduleCpuAttention, fuses with profit.
#pragma once

#include "compiler/kernel.h"
#include "kernels/cpu/cpu_kernel.h"

namespace sirocco {

// Target::Accepts for a kAttention kernel.
bool CpuAttentionAccepts(const Kernel& kernel, const CpuMachine& machine);

}  // namespace sirocco
