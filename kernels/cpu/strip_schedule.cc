#include <algorithm>
#include <bit>

#include "kernels/cpu/cpu_function.h"
#include "kernels/cpu/loop_schedules.h"

namespace sirocco {
namespace {

// All passes go at the width of the narrowest.
VectorAxis StripAxis(const Passes& passes) {
  if (passes.inner.empty()) return passes.outer.axis;
  VectorAxis axis =
      std::ranges::min(passes.inner, {}, [](const LoopPass& pass) {
        return pass.axis.wide;
      }).axis;
  axis.masks_leftovers = true;
  return axis;
}

// The fewest columns that are worth a task.
int64_t Granule(const Vectorization& vectorization, const VectorAxis& axis) {
  constexpr double kCycles = 2000;
  constexpr double kMostColumns = 4096;
  const double per_column =
      vectorization.cycles_per_point *
      std::max<int64_t>(vectorization.inner_points.Hint(), 1);
  return std::bit_ceil<uint64_t>(
      std::clamp<double>(kCycles / per_column, axis.wide, kMostColumns));
}

// Where every row reads the same data, such as a depthwise filter, and that is
// too much for L1: how many columns to take down all rows at a time. Or 0.
int64_t BandWidth(const LoopProblem& problem, const VectorAxis& axis) {
  const Kernel& kernel = problem.kernel;
  const uint64_t rows = kernel.outer_axes() & ~AxisBit(axis.axis);
  if (axis.axis < 0 || rows == 0) return 0;
  int64_t column_bytes = 0;
  for (const Node& node : kernel.nodes) {
    if (node.kind == Node::kLoad && (node.axes & rows) == 0 &&
        (node.axes & AxisBit(axis.axis)) != 0 &&
        (node.axes & kernel.inner_axes()) != 0) {
      column_bytes += ByteSize(node.dtype) * kernel.InnerCount().Hint();
    }
  }
  // The rest of L1 is for the rows' own data.
  const int64_t room = problem.machine.l1_bytes / 4;
  if (column_bytes * axis.extent.Hint() <= room) return 0;
  return std::max<int64_t>(room / column_bytes / axis.wide, 1) * axis.wide;
}

void EmitPass(CpuFunctionBuilder& function, const LoopPass& pass,
              const Expr& kept_points, BodyEmitter& strip) {
  const KernelFrame& frame = function.frame();
  const AxisGroup inner(frame.kernel, frame.kernel.inner_axes());
  const bool in_blocks =
      pass.sums_floats && !ProvablyAtMost(inner.Count(), 2 * kSumBlock);
  const int lanes = strip.point().lanes;
  PassEmitter body(function, pass, frame.Emit(kept_points));
  const std::vector<Accumulator> totals = body.Accumulators(lanes, in_blocks);
  body.Enter(strip, [&](const BodyEmitter& outer) {
    if (in_blocks) {
      const Range all = {frame.code.Int(0), frame.Emit(inner.Count())};
      return LoopInPieces(all, kSumBlock, [&](Range block) {
        body.SumInnerPoints(outer, block, totals);
      });
    }
    inner.ForAll(frame, outer.point(), [&](const Point& point, Value number) {
      body.Emit(outer, point, number * lanes, totals);
    });
  });
  for (size_t i = 0; i < totals.size(); ++i) {
    SetFromVector(strip, frame.kernel, pass.reductions[i], totals[i].Lanes());
  }
}

// With one inner point, a pass may overwrite what the outer stores load.
void LoadOverwritten(BodyEmitter& strip, const Kernel& kernel,
                     const LoopPass& outer) {
  for (const NodeId id : outer.nodes) {
    const Node& node = kernel.nodes[id];
    if (node.kind == Node::kLoad && kernel.buffers[node.buffer].stored) {
      strip.Emit(id);
    }
  }
}

}  // namespace

CpuSchedule ScheduleStrips(const LoopProblem& problem) {
  const Kernel& kernel = problem.kernel;
  const Passes& passes = problem.passes;
  const VectorAxis axis = StripAxis(passes);
  const Sweep sweep(kernel, axis, Granule(problem.vectorization, axis));
  const int64_t band = BandWidth(problem, axis);
  const Expr kept_points = kernel.InnerCount() * axis.wide;

  const auto emit = [&](CpuFunctionBuilder& function) {
    const auto emit_row = [&](BodyEmitter& row, Value, Range columns) {
      if (passes.inner.empty())
        Hoist(row, kernel, passes.outer, AxisBit(axis.axis));
      axis.ForEachRun(function.frame(), row.point(), columns,
                      [&](const Point& point) {
                        BodyEmitter strip = row.At(point, AxisBit(axis.axis));
                        LoadOverwritten(strip, kernel, passes.outer);
                        for (const LoopPass& pass : passes.inner) {
                          EmitPass(function, pass, kept_points, strip);
                        }
                        strip.EmitStores(passes.outer.stores);
                      });
    };
    const TaskGrid::Tile tile = sweep.TileOf(function, function.task());
    if (band == 0) return sweep.ForEachRow(function.frame(), tile, emit_row);
    LoopInPieces(tile.columns, band, [&](Range columns) {
      sweep.ForEachRow(function.frame(), {tile.rows, columns}, emit_row);
    });
  };
  DefineCpuFunction(problem.module, problem.name, kernel, problem.machine,
                    emit);

  return {{problem.name},
          [sweep, band, cost = problem.vectorization,
           scratch = kept_points * passes.kept_bytes](
              absl::Span<const int64_t> symbols, int threads) {
            const int64_t cycles = cost.Cycles(symbols);
            int64_t tasks = TasksFor(cycles, threads);
            // A band pays only over many rows.
            if (band > 0) tasks = std::min<int64_t>(tasks, threads);
            return CpuLaunchPlan{
                .phases = {sweep.Plan(symbols, cycles, tasks)},
                .thread_scratch_bytes = SizeAt(scratch, symbols)};
          }};
}

}  // namespace sirocco
