#include "kernels/cpu/cpu_function.h"
#include "kernels/cpu/loop_schedules.h"
#include "kernels/cpu/split_reduction.h"

namespace sirocco {
namespace {

// A page of each inner point's floats, with totals that stay in L1.
constexpr int kPanelColumns = 1024;
constexpr int kPanelBytes = kPanelColumns * Accumulator::kStateBytes;
constexpr int kFewestColumns = 64;

// Emits the reductions of a panel of columns in one row.
class PanelEmitter {
 public:
  PanelEmitter(CpuFunctionBuilder& function, const LoopPass& pass,
               const Point& row, Range columns)
      : function_(function),
        frame_(function.frame()),
        pass_(pass),
        narrow_(pass.axis.Unrolled(1)),
        row_(row),
        columns_(columns),
        body_(function, pass) {}

  void Clear() const {
    Loop(columns_, narrow_.lanes, [&](Value column) {
      Save(body_.Accumulators(narrow_.lanes, /*precise=*/true), column);
    });
  }

  void Accumulate(Range inner_points) {
    LoopInPieces(inner_points, kSumBlock, [&](Range block) {
      pass_.axis.ForEachRun(frame_, row_, columns_, [&](const Point& point) {
        BodyEmitter strip(frame_, point);
        Hoist(strip, frame_.kernel, pass_, frame_.kernel.inner_axes());
        const std::vector<Accumulator> totals = Restore(point);
        body_.SumInnerPoints(strip, block, totals);
        Save(totals, narrow_.Position(frame_, point));
      });
    });
  }

  // Visits each vector of columns, with the reductions set.
  void ForEachResult(absl::FunctionRef<void(BodyEmitter&)> visit) const {
    narrow_.ForEachRun(frame_, row_, columns_, [&](const Point& point) {
      BodyEmitter emitter(frame_, point);
      const std::vector<Accumulator> totals = Restore(point);
      for (size_t i = 0; i < totals.size(); ++i) {
        SetFromVector(emitter, frame_.kernel, pass_.reductions[i],
                      totals[i].Lanes());
      }
      visit(emitter);
    });
  }

 private:
  Value Panel(int64_t reduction) const {
    return frame_.code.Offset(function_.ThreadScratch(DType::kU8),
                              reduction * kPanelBytes);
  }

  void Save(absl::Span<const Accumulator> totals, Value column) const {
    for (size_t i = 0; i < totals.size(); ++i) {
      totals[i].Save(Panel(i), kPanelColumns, column - columns_.begin);
    }
  }

  std::vector<Accumulator> Restore(const Point& point) const {
    std::vector<Accumulator> totals =
        body_.Accumulators(point.lanes, /*precise=*/true);
    for (size_t i = 0; i < totals.size(); ++i) {
      totals[i].Restore(Panel(i), kPanelColumns,
                        narrow_.Position(frame_, point) - columns_.begin);
    }
    return totals;
  }

  CpuFunctionBuilder& function_;
  const KernelFrame& frame_;
  const LoopPass& pass_;
  const VectorAxis narrow_;
  const Point& row_;
  const Range columns_;
  const PassEmitter body_;
};

}  // namespace

CpuSchedule ScheduleColumns(const LoopProblem& problem) {
  const Kernel& kernel = problem.kernel;
  const LoopPass& pass = problem.passes.inner[0];
  const Sweep sweep(kernel, pass.axis, kFewestColumns);
  const SplitReduction split(problem, sweep, pass.axis,
                             TaskGrid{.rows = kernel.InnerCount()},
                             kPanelColumns);

  const auto emit = [&](CpuFunctionBuilder& function) {
    const SplitReduction::Task task = split.TaskOf(function);
    sweep.ForEachRow(
        function, task.outer,
        [&](BodyEmitter& row, Value number, Range columns) {
          LoopInPieces(columns, kPanelColumns, [&](Range panel_columns) {
            PanelEmitter panel(function, pass, row.point(), panel_columns);
            panel.Clear();
            panel.Accumulate(task.inner.rows);
            panel.ForEachResult([&](BodyEmitter& emitter) {
              split.Finish(function, problem.passes, task, number, emitter);
            });
          });
        });
  };
  DefineCpuFunction(problem.module, problem.name, kernel, problem.machine,
                    emit);

  return {split.AddCombiner(problem),
          [split, scratch = pass.reductions.size() * kPanelBytes](
              absl::Span<const int64_t> symbols, int threads) {
            CpuLaunchPlan plan = split.Plan(symbols, threads);
            plan.thread_scratch_bytes = scratch;
            return plan;
          }};
}

}  // namespace sirocco
