// The parts of ScheduleCpuAttention, and what it fuses with profit.
#pragma once

#include <string>

#include "compiler/kernel.h"
#include "kernels/cpu/cpu_kernel.h"

namespace sirocco {

// Target::Accepts for a kAttention kernel.
bool CpuAttentionAccepts(const Kernel& kernel, const CpuMachine& machine);

// Both take the keys a block at a time, and are right for any sizes.
//
// Register tiles with a query in each lane.
CpuSchedule ScheduleTiledAttention(const Kernel& kernel,
                                   const CpuMachine& machine,
                                   const std::string& name, Module& module);
// Streams the keys and values past a few queries at a time.
CpuSchedule ScheduleThinAttention(const Kernel& kernel,
                                  const CpuMachine& machine,
                                  const std::string& name, Module& module);
// How many that is, at most.
int64_t ThinAttentionRows(const Kernel& kernel);

struct AttentionNodes {
  explicit AttentionNodes(const Kernel& kernel);

  NodeId attend;
  NodeId query;
  NodeId key;
  NodeId value;
  NodeId bias;  // Or kNoNode.
  DType dtype;
};

}  // namespace sirocco
