// A tile's transposed operands are first turned around into scratch, and the
// body then reads them as it does any contiguous operand.
#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/cpu/cpu_function.h"
#include "kernels/cpu/loop_schedules.h"
#include "kernels/cpu/register_tile.h"
#include "kernels/shuffles.h"

namespace sirocco {
namespace {

constexpr int kMostTileRows = 64;
constexpr int kTileElements = 4096;
constexpr int kTileBytes = kTileElements * sizeof(double);
// Shuffles are cheap within groups of this many lanes.
constexpr int kGroup = 4;

struct TileShape {
  int rows;
  int columns;
};

// Vectors as wide as a line of cache do best with a line of each column, so
// that few rows are written at a time. More columns would not stay in L1.
TileShape ChooseTile(const LoopProblem& problem,
                     absl::Span<const NodeId> loads) {
  constexpr int kMostColumns = 128;
  int rows = kMostTileRows;
  if (problem.machine.vector_bytes >= kCacheLineBytes && !loads.empty()) {
    int bytes = sizeof(float);
    for (const NodeId id : loads) {
      bytes = std::min(bytes, ByteSize(problem.kernel.nodes[id].dtype));
    }
    rows = kCacheLineBytes / bytes;
  }
  return {rows, std::min(kTileElements / rows, kMostColumns)};
}

// Emits one tile. Its rows are along the transposed axis.
class TileEmitter {
 public:
  TileEmitter(const LoopProblem& problem, CpuFunctionBuilder& function,
              absl::Span<const NodeId> loads, const BodyEmitter& band,
              Range rows, Range columns)
      : frame_(function.frame()),
        pass_(problem.passes.outer),
        row_axis_(problem.vectorization.transposed_axis),
        block_columns_(std::max(pass_.axis.lanes, kGroup)),
        tile_columns_(ChooseTile(problem, loads).columns),
        loads_(loads),
        band_(band),
        rows_(rows),
        columns_(columns),
        scratch_(function.ThreadScratch(DType::kU8)) {}

  void Stage() const {
    if (loads_.empty()) return;
    const Value row_end = rows_.end & -kGroup;
    const Value column_end = columns_.end & -block_columns_;
    Loop({columns_.begin, column_end}, block_columns_, [&](Value column) {
      Loop({rows_.begin, row_end}, kGroup, [&](Value row) {
        for (size_t i = 0; i < loads_.size(); ++i) StageBlock(i, row, column);
      });
    });
    if (Mod(frame_.kernel.extents[row_axis_], kGroup) != 0) {
      StageSingly({row_end, rows_.end}, {columns_.begin, column_end});
    }
    if (Mod(pass_.axis.extent, block_columns_) != 0) {
      StageSingly(rows_, {column_end, columns_.end});
    }
  }

  void Compute() const {
    const uint64_t column_axis = AxisBit(pass_.axis.axis);
    Loop(rows_, 1, [&](Value row) {
      BodyEmitter line(frame_, PointAt(row, {}));
      Hoist(line, frame_.kernel, pass_, column_axis);
      pass_.axis.ForEachRun(
          frame_, line.point(), columns_, [&](const Point& at) {
            BodyEmitter run = line.At(at, column_axis);
            for (size_t i = 0; i < loads_.size(); ++i) {
              const Value staged =
                  Staged(i, row, pass_.axis.Position(frame_, at));
              run.Set(loads_[i], frame_.code.Load(staged, at.lanes));
            }
            run.EmitStores(pass_.stores);
            PrefetchNextTile(run);
          });
    });
  }

 private:
  Point PointAt(Value row, Value column) const {
    Point point = band_.point();
    point.axes[row_axis_] = row;
    point.axes[pass_.axis.axis] = column;
    return point;
  }

  // A load at `rows` neighbouring rows of one column.
  Value LoadRows(size_t load, Value row, Value column, int rows) const {
    Point point = PointAt(row, column);
    point.vector_axis = row_axis_;
    point.lanes = rows;
    return band_.At(point, AxisBit(row_axis_) | AxisBit(pass_.axis.axis))
        .EmitVector(loads_[load]);
  }

  // The processor does not follow so many short stretches of results.
  void PrefetchNextTile(BodyEmitter& run) const {
    CodeBuilder& code = frame_.code;
    for (const Store& store : pass_.stores) {
      if (!IsContiguous(store.address, pass_.axis.axis)) continue;
      const Value first =
          code.Offset(frame_.buffers[store.buffer], run.Emit(store.address));
      const int line = kCacheLineBytes / ByteSize(first.dtype);
      for (int at = 0; at < run.point().lanes; at += line) {
        EmitPrefetch(code.Offset(first, tile_columns_ + at), 1,
                     /*to_write=*/true);
      }
    }
  }

  Value Staged(size_t load, Value row, Value column) const {
    CodeBuilder& code = frame_.code;
    const Value tile = CodeBuilder::PointerAs(
        code.Offset(scratch_, static_cast<int64_t>(load) * kTileBytes),
        frame_.kernel.nodes[loads_[load]].dtype);
    return code.Offset(
        tile, (row - rows_.begin) * tile_columns_ + (column - columns_.begin));
  }

  void StageBlock(size_t load, Value row, Value column) const {
    std::vector<Value> vectors(kGroup);
    for (int i = 0; i < kGroup; ++i) {
      std::vector<Value> groups;
      for (int at = i; at < block_columns_; at += kGroup) {
        groups.push_back(LoadRows(load, row, column + at, kGroup));
      }
      vectors[i] = Concatenate(std::move(groups));
    }
    vectors = TransposePieces(std::move(vectors));
    const Value first = Staged(load, row, column);
    for (int i = 0; i < kGroup; ++i) {
      frame_.code.Write(frame_.code.Offset(first, i * tile_columns_),
                        vectors[i]);
    }
  }

  void StageSingly(Range rows, Range columns) const {
    Loop(rows, 1, [&](Value row) {
      Loop(columns, 1, [&](Value column) {
        for (size_t i = 0; i < loads_.size(); ++i) {
          frame_.code.Write(Staged(i, row, column),
                            LoadRows(i, row, column, 1));
        }
      });
    });
  }

  const KernelFrame& frame_;
  const LoopPass& pass_;
  const int row_axis_;
  const int block_columns_;
  const int tile_columns_;
  const absl::Span<const NodeId> loads_;
  const BodyEmitter& band_;
  const Range rows_;
  const Range columns_;
  const Value scratch_;
};

}  // namespace

CpuSchedule ScheduleTransposed(const LoopProblem& problem) {
  const Kernel& kernel = problem.kernel;
  const LoopPass& pass = problem.passes.outer;
  const int row_axis = problem.vectorization.transposed_axis;
  std::vector<NodeId> loads;
  for (const NodeId id : pass.nodes) {
    if (IsTransposed(kernel, kernel.nodes[id], problem.vectorization))
      loads.push_back(id);
  }
  const auto [tile_rows, tile_columns] = ChooseTile(problem, loads);
  AxisGroup bands(kernel, ~(AxisBit(row_axis) | AxisBit(pass.axis.axis)));
  bands.AddStrided(row_axis, kernel.extents[row_axis], tile_rows);
  const Sweep sweep(bands, pass.axis, tile_columns);

  const auto emit = [&](CpuFunctionBuilder& function) {
    const Value row_count = function.frame().Emit(kernel.extents[row_axis]);
    sweep.ForEachRow(
        function, function.task(),
        [&](BodyEmitter& band, Value, Range band_columns) {
          for (const NodeId id : loads) {
            for (const NodeId offset : kernel.nodes[id].operands)
              band.Emit(offset);
          }
          const Value top = band.point().axes[row_axis];
          const Range rows = {top,
                              function.code().Min(top + tile_rows, row_count)};
          LoopInPieces(band_columns, tile_columns, [&](Range columns) {
            const TileEmitter tile(problem, function, loads, band, rows,
                                   columns);
            tile.Stage();
            tile.Compute();
          });
        });
  };
  DefineCpuFunction(problem.module, problem.name, kernel, problem.machine,
                    emit);

  return {
      {problem.name},
      [sweep, cost = problem.vectorization,
       scratch = static_cast<int64_t>(loads.size()) * kTileBytes](
          absl::Span<const int64_t> symbols, int threads) {
        const int64_t cycles = cost.Cycles(symbols);
        return CpuLaunchPlan{
            .phases = {sweep.Plan(symbols, cycles, TasksFor(cycles, threads))},
            .thread_scratch_bytes = scratch};
      }};
}

}  // namespace sirocco
