// What the CPU's loop schedules fuse with profit.
#pragma once

#include "compiler/kernel.h"
#include "kernels/cpu/cpu_kernel.h"

namespace sirocco {

// Target::Accepts for a kLoops, kScan or kScatter kernel.
bool CpuLoopsAccepts(const Kernel& kernel, const CpuMachine& machine);

}  // namespace sirocco
