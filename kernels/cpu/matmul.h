// What the CPU's matmul schedule, ScheduleCpuMatmul, fuses with profit.
#pragma once

#include "compiler/kernel.h"
#include "kernels/cpu/cpu_kernel.h"

namespace sirocco {

// Target::Accepts for a kMatmul kernel.
bool CpuMatmulAccepts(const Kernel& kernel, const CpuMachine& machine);

}  // namespace sirocco
