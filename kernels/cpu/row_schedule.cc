#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/cpu/cpu_function.h"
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

// Short lines of unknown length are quicker with little unrolling, since what
// is left over goes one vector at a time.
constexpr int kShortLineVectors = 2;

// The most that such a line may have, and be summed as one block.
int64_t ShortLineLength(const VectorAxis& axis) {
  return int64_t{2} * kSumBlock * axis.lanes;
}

VectorAxis ForShortLines(VectorAxis axis) {
  axis.wide = std::min(axis.wide, kShortLineVectors * axis.lanes);
  return axis;
}

// Emits one pass over a part of one row.
class RowPass {
 public:
  // The row is number `slot` of `slots` that keep values at the same time.
  RowPass(CpuFunctionBuilder& function, const LoopPass& pass,
          const TaskGrid::Tile& part, Value slot, Value slots,
          bool is_short = false)
      : frame_(function.frame()),
        pass_(pass),
        axis_(is_short ? ForShortLines(pass.axis) : pass.axis),
        part_(part),
        lines_(LinesOf(frame_.kernel, axis_.axis)),
        long_lines_(pass.sums_floats && !is_short &&
                    !ProvablyAtMost(axis_.extent, 2 * kSumBlock * axis_.wide)),
        first_line_(slot * frame_.Emit(lines_.Count())),
        body_(function, pass,
              slots * frame_.Emit(KeptPoints(frame_.kernel, axis_))),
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
    const Value first_kept =
        (first_line_ + number) * frame_.Emit(axis_.PaddedExtent());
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
  const LoopPass& pass_;
  const VectorAxis axis_;
  const TaskGrid::Tile& part_;
  const AxisGroup lines_;
  const bool long_lines_;
  const Value first_line_;
  PassEmitter body_;
  const std::vector<Accumulator> totals_;
};

// The reductions of a group of rows, from one pass to the next.
class GroupResults {
 public:
  explicit GroupResults(const KernelFrame& frame) : frame_(frame) {}

  void Save(const LoopPass& pass, BodyEmitter& row, Value slot) {
    CodeBuilder& code = frame_.code;
    for (const NodeId id : pass.reductions) {
      const Value result = row.Emit(id);
      const Value array =
          code.StackArray(result.dtype, Passes::kMostRowsAtOnce);
      code.Write(code.Offset(array, slot), result);
      arrays_.emplace_back(id, array);
    }
  }

  void Restore(BodyEmitter& row, Value slot) const {
    for (const auto& [id, array] : arrays_) {
      row.Set(id, frame_.code.Load(frame_.code.Offset(array, slot)));
    }
  }

 private:
  const KernelFrame& frame_;
  std::vector<std::pair<NodeId, Value>> arrays_;
};

void EmitRowByRow(CpuFunctionBuilder& function, const Passes& passes,
                  const Sweep& sweep, const SplitReduction& split) {
  CodeBuilder& code = function.code();
  const SplitReduction::Task task = split.TaskOf(function);
  sweep.ForEachRow(
      function, task.outer, [&](BodyEmitter& row, Value number, Range) {
        for (const LoopPass& pass : passes.inner) {
          RowPass(function, pass, task.inner, code.Int(0), code.Int(1))
              .Emit(row);
        }
        split.Finish(function, passes, task, number, row);
      });
}

void EmitInGroups(CpuFunctionBuilder& function, const Passes& passes,
                  const Sweep& sweep, const TaskGrid& inner, bool is_short) {
  const KernelFrame& frame = function.frame();
  const TaskGrid::Tile tile = sweep.TileOf(function, function.task());
  const TaskGrid::Tile whole_row = inner.Whole(frame);
  const Value slots = frame.Emit(passes.rows_at_once);
  frame.code.For(tile.rows.begin, tile.rows.end, slots, [&](Value first) {
    const Range group = {first, frame.code.Min(first + slots, tile.rows.end)};
    GroupResults results(frame);
    for (const LoopPass& pass : passes.inner) {
      sweep.ForEachRow(
          frame, {group, tile.columns},
          [&](BodyEmitter& row, Value number, Range) {
            const Value slot = number - first;
            results.Restore(row, slot);
            RowPass(function, pass, whole_row, slot, slots, is_short).Emit(row);
            if (&pass != &passes.inner.back())
              return results.Save(pass, row, slot);
            row.EmitStores(passes.outer.stores);
          });
    }
  });
}

}  // namespace

CpuSchedule ScheduleRows(const LoopProblem& problem) {
  const Kernel& kernel = problem.kernel;
  const Passes& passes = problem.passes;
  const VectorAxis& axis = passes.outer.axis;
  const Sweep sweep(kernel, VectorAxis(), 1);
  const TaskGrid inner = {LinesOf(kernel, axis.axis).Count(), axis.extent,
                          kMaxVectorsInFlight * axis.lanes};
  const SplitReduction split(problem, sweep, VectorAxis(), inner, 1);

  const auto emit = [&](CpuFunctionBuilder& function) {
    if (passes.rows_at_once.Hint() <= 1)
      return EmitRowByRow(function, passes, sweep, split);
    const auto in_groups = [&](bool is_short) {
      EmitInGroups(function, passes, sweep, inner, is_short);
    };
    const int64_t length = ShortLineLength(axis);
    if (axis.extent.constant() || axis.extent.Hint() > length)
      return in_groups(false);
    function.code().If(
        function.frame().Emit(axis.extent) <= length, [&] { in_groups(true); },
        [&] { in_groups(false); });
  };
  DefineCpuFunction(problem.module, problem.name, kernel, problem.machine,
                    emit);

  return {split.AddCombiner(problem),
          [split, scratch = KeptPoints(kernel, axis) * passes.rows_at_once *
                            passes.kept_bytes](
              absl::Span<const int64_t> symbols, int threads) {
            CpuLaunchPlan plan = split.Plan(symbols, threads);
            plan.thread_scratch_bytes = SizeAt(scratch, symbols);
            return plan;
          }};
}

}  // namespace sirocco
