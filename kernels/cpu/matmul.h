// The parts of ScheduleCpuMatmul, and what it fuses with profit.
#pragma once

#include <string>

#include "compiler/kernel.h"
#include "kernels/cpu/cpu_kernel.h"

namespace sirocco {

// Target::Accepts for a kMatmul kernel.
bool CpuMatmulAccepts(const Kernel& kernel, const CpuMachine& machine);

// Target::PanelWidth.
int CpuPanelWidth(const Kernel& kernel, const CpuMachine& machine);

// Register tiles over cache blocks. Right for any sizes.
CpuSchedule ScheduleTiledMatmul(const Kernel& kernel, const CpuMachine& machine,
                                const std::string& name, Module& module);

// Packs `a` into panels, and broadcasts the rows of `b`, which runs along k.
// Right for any sizes.
CpuSchedule ScheduleBroadcastMatmul(const Kernel& kernel,
                                    const CpuMachine& machine,
                                    const std::string& name, Module& module);
// Whether that beats ScheduleTiledMatmul.
bool PrefersBroadcastMatmul(const Kernel& kernel, const CpuMachine& machine);

// Streams one operand past the few rows of the other, which lie along
// `few_axis`: m or n. Right for any sizes.
CpuSchedule ScheduleThinMatmul(const Kernel& kernel, const CpuMachine& machine,
                               int few_axis, const std::string& name,
                               Module& module);

// Up to this many rows streaming always beats tiles, and up to the second it
// may.
inline constexpr int kThinMatmulRows = 8;
inline constexpr int kMostThinMatmulRows = 12;

}  // namespace sirocco
