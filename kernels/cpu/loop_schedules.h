// The schedules among which ScheduleCpuLoops and ScheduleCpuScan choose.
#pragma once

#include <string>

#include "kernels/cpu/cpu_kernel.h"
#include "kernels/cpu/loop_cost.h"
#include "kernels/cpu/passes.h"

namespace sirocco {

struct LoopProblem {
  const Kernel& kernel;
  const CpuMachine& machine;
  const std::string& name;
  Module& module;
  Vectorization vectorization;
  Passes passes;
};

// Lanes run along an outer axis, and each run makes all its passes over the
// inner axes in registers. With no inner axes this is the pointwise schedule.
CpuSchedule ScheduleStrips(const LoopProblem& problem);

// Pointwise, in tiles, for operands that lie across the vector axis.
CpuSchedule ScheduleTransposed(const LoopProblem& problem);

// Lanes run along an inner axis, and each row makes its passes in turn.
CpuSchedule ScheduleRows(const LoopProblem& problem);

// One separable pass with lanes along an outer axis. It reads a few long
// stretches of memory at a time, and keeps the totals in scratch.
CpuSchedule ScheduleColumns(const LoopProblem& problem);

}  // namespace sirocco
