// Shares the inner points of a separable pass among tasks, where there are too
// few outer points to go round. A second phase combines the parts in order.
#pragma once

#include <string>
#include <vector>

#include "kernels/cpu/loop_schedules.h"

namespace sirocco {

class SplitReduction {
 public:
  // `sweep` walks the outer points along `columns`, and `inner` cuts the inner
  // ones. If the sizes rule out a split, no code is spent on one.
  SplitReduction(const LoopProblem& problem, Sweep sweep, VectorAxis columns,
                 TaskGrid inner, int64_t columns_per_task);

  struct Task {
    Value outer;  // The sweep's task.
    Value part;
    TaskGrid::Tile inner;
  };
  Task TaskOf(CpuFunctionBuilder& function) const;

  // Makes the outer stores at the emitter's point, in row number `row`, or
  // leaves its reductions to the second phase.
  void Finish(CpuFunctionBuilder& function, const Passes& passes,
              const Task& task, Value row, BodyEmitter& emitter) const;

  // Emits the second phase, and gives the names of both.
  std::vector<std::string> AddCombiner(const LoopProblem& problem) const;
  CpuLaunchPlan Plan(absl::Span<const int64_t> symbols, int threads) const;

 private:
  Expr Points() const { return sweep_.grid().rows * columns_.PaddedExtent(); }
  Value Partial(CpuFunctionBuilder& function, int index, DType dtype,
                Value part, Value row, const Point& point) const;
  void Combine(CpuFunctionBuilder& function, const Passes& passes, Value row,
               BodyEmitter& emitter) const;
  int64_t OuterTasks(absl::Span<const int64_t> symbols) const;

  Vectorization cost_;
  Sweep sweep_;
  VectorAxis columns_;
  TaskGrid inner_;
  int64_t columns_per_task_;
  int reductions_ = 0;  // 0 if it never splits.
};

}  // namespace sirocco
