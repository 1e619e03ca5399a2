#include "kernels/cpu/loop_schedules.h"
#include "kernels/cpu/split_reduction.h"

namespace sirocco {
namespace {

// A row is made of lines along the vector axis.
AxisGroup LinesOf(const Kernel& kernel, int vector_axis) {
  return {kernel, kernel.inner_axes() & ~AxisBit(vector_axis)};
}

Expr KeptPoints(const Kernel& kernel, const VectorAxis& axis) {
  return LinesOf(kernel, axis.axis).Count() * axis.PaddedExtent();
}

// Emits one pass over a part of one row.
class RowPass {
 public:
  RowPass(CpuFunctionBuilder& function, const Pass& pass,
          const TaskGrid::Tile& part)
      : frame_(function.frame()),
        pass_(pass),
        axis_(pass.axis),
        part_(part),
        lines_(LinesOf(frame_.kernel, axis_.axis)),
        long_lines_(pass.sums_floats &&
                    !ProvablyAtMost(axis_.extent, 2 * kSumBlock * axis_.wide)),
        body_(function, pass, KeptPoints(frame_.kernel, axis_)),
        totals_(body_.Accumulators(axis_.lanes,
                                   long_lines_ || lines_.Count() != 1)) {}

  void Emit(BodyEmitter& row) {
    body_.Enter(row, [&](const BodyEmitter& outer) {
      lines_.For(frame_, outer.point(), part_.rows,
                 [&](const Point& point, Value number) {
                   BodyEmitter line =
                       outer.At(point, frame_.kernel.inner_axes());
                   EmitLine(line, number);
                 });
    });
    for (size_t i = 0; i < totals_.size(); ++i) {
      row.Set(pass_.reductions[i], totals_[i].Total());
    }
  }

 private:
  void EmitLine(BodyEmitter& line, Value number) const {
    Hoist(line, frame_.kernel, pass_, AxisBit(axis_.axis));
    const Value first_kept = number * frame_.Emit(axis_.PaddedExtent());
    const auto emit = [&](const Point& point,
                          absl::Span<const Accumulator> totals) {
      body_.Emit(line, point, first_kept + point.axes[axis_.axis], totals);
    };
    const auto sum_wide_runs = [&](Range range) {
      body_.SumBlock(
          axis_.wide, totals_, [&](absl::Span<const Accumulator> block) {
            axis_.ForEachWideRun(line.point(), range, [&](const Point& point) {
              emit(point, block);
            });
          });
    };
    const Range wide_part = axis_.WidePart(frame_, part_.columns);
    if (long_lines_) {
      LoopInPieces(wide_part, kSumBlock * axis_.wide, sum_wide_runs);
    } else if (!ProvablyLess(axis_.extent, axis_.wide)) {
      sum_wide_runs(wide_part);
    }
    axis_.ForEachLeftover(frame_, line.point(), part_.columns,
                          [&](const Point& point) { emit(point, totals_); });
  }

  const KernelFrame& frame_;
  const Pass& pass_;
  const VectorAxis& axis_;
  const TaskGrid::Tile& part_;
  const AxisGroup lines_;
  const bool long_lines_;
  PassEmitter body_;
  const std::vector<Accumulator> totals_;
};

}  // namespace

CpuSchedule ScheduleRows(const LoopProblem& problem) {
  const Kernel& kernel = problem.kernel;
  const Passes& passes = problem.passes;
  const VectorAxis& axis = passes.outer.axis;
  const Sweep sweep(kernel, VectorAxis(), 1);
  const TaskGrid inner = {LinesOf(kernel, axis.axis).Count(), axis.extent,
                          kMaxVectorsInFlight * axis.lanes};
  const SplitReduction split(problem, sweep, VectorAxis(), inner, 1);

  CpuFunctionBuilder function(problem.module, problem.name, kernel,
                              problem.machine);
  const SplitReduction::Task task = split.TaskOf(function);
  sweep.ForEachRow(function, task.outer,
                   [&](BodyEmitter& row, Value number, Range) {
                     for (const Pass& pass : passes.inner) {
                       RowPass(function, pass, task.inner).Emit(row);
                     }
                     split.Finish(function, passes, task, number, row);
                   });

  return {split.AddCombiner(problem),
          [split, scratch = KeptPoints(kernel, axis) * passes.kept_bytes](
              absl::Span<const int64_t> symbols, int threads) {
            CpuLaunchPlan plan = split.Plan(symbols, threads);
            plan.thread_scratch_bytes = SizeAt(scratch, symbols);
            return plan;
          }};
}

}  // namespace sirocco
