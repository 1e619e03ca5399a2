#include "kernels/cpu/loop_nest.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "kernels/cpu/register_tile.h"

namespace sirocco {
namespace {

std::optional<int64_t> ConstantOf(Value value) {
  if (LLVMIsAConstantInt(value.ref) == nullptr) return std::nullopt;
  return LLVMConstIntGetSExtValue(value.ref);
}

Point RunAt(Point point, int axis, Value position, int lanes, Value mask = {}) {
  if (axis < 0) return point;
  point.axes[axis] = position;
  point.vector_axis = axis;
  point.lanes = lanes;
  point.mask = mask;
  return point;
}

// The first `count` lanes, where `count` is below 2^31.
Value FirstLanes(Value count, int lanes) {
  CodeBuilder& code = *count.code;
  return code.Iota(DType::kI32, lanes) < code.Convert(count, DType::kI32);
}

// `step` is a power of two.
Value RoundDown(Value value, int step) { return value & -step; }

// Piece `index` of those of `length` that make up `total`.
Range Piece(Value index, Value length, Value total) {
  const Value begin = index * length;
  return {begin, index.code->Min(begin + length, total)};
}

bool AtMost(const Expr& size, int64_t limit) {
  return size.constant().value_or(limit + 1) <= limit;
}

}  // namespace

int64_t SizeAt(const Expr& size, absl::Span<const int64_t> symbols) {
  // The sizes of tensors that exist cannot overflow.
  return size.Evaluate(symbols).value_or(0);
}

int64_t TasksFor(int64_t cycles, int threads) {
  constexpr int64_t kCyclesPerTask = 2000;
  constexpr int64_t kTasksPerThread = 16;
  const int64_t tasks = cycles / kCyclesPerTask;
  if (threads == 1 || tasks < threads) {
    return std::clamp<int64_t>(tasks, 1, threads);
  }
  return threads * std::min(tasks / threads, kTasksPerThread);
}

void When(Value condition, absl::FunctionRef<void()> then) {
  const std::optional<int64_t> known = ConstantOf(condition);
  if (!known) return condition.code->If(condition, then);
  if (*known != 0) then();
}

void Loop(Range range, int64_t step, absl::FunctionRef<void(Value)> body) {
  const std::optional<int64_t> length = ConstantOf(range.end - range.begin);
  if (!length || *length > step) {
    return range.begin.code->For(range.begin, range.end, step, body);
  }
  if (*length > 0) body(range.begin);
}

void LoopInPieces(Range range, int64_t length,
                  absl::FunctionRef<void(Range)> body) {
  Loop(range, length, [&](Value begin) {
    body({begin, begin.code->Min(begin + length, range.end)});
  });
}

AxisGroup::AxisGroup(const Kernel& kernel, uint64_t axes) {
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    if ((axes & AxisBit(axis)) != 0 && kernel.extents[axis] != 1) {
      members_.push_back({axis, kernel.extents[axis], 1});
    }
  }
}

void AxisGroup::AddStrided(int axis, const Expr& extent, int step) {
  members_.push_back({axis, CeilDiv(extent, step), step});
}

Expr AxisGroup::Count() const {
  Expr count = 1;
  for (const Member& member : members_) count *= member.count;
  return count;
}

bool AxisGroup::ProvablyHasPoints() const {
  return std::ranges::all_of(members_, [](const Member& member) {
    return ProvablyLess(0, member.count);
  });
}

void AxisGroup::ForAll(const KernelFrame& frame, Point point,
                       Visitor visit) const {
  ForAllFrom(0, frame, point, frame.code.Int(0), visit);
}

void AxisGroup::ForAllFrom(size_t level, const KernelFrame& frame, Point& point,
                           Value number, Visitor visit) const {
  if (level == members_.size()) return visit(point, number);
  const Member& member = members_[level];
  const Value count = frame.Emit(member.count);
  Loop({frame.code.Int(0), count}, 1, [&](Value index) {
    point.axes[member.axis] = index * member.step;
    ForAllFrom(level + 1, frame, point, number * count + index, visit);
  });
}

void AxisGroup::For(const KernelFrame& frame, Point point, Range numbers,
                    Visitor visit) const {
  CodeBuilder& code = frame.code;
  if (members_.empty()) return visit(point, code.Int(0));
  const Member& last = members_.back();
  const auto walk_last_axis = [&](Range indices, Value first_number) {
    Loop(indices, 1, [&](Value index) {
      point.axes[last.axis] = index * last.step;
      visit(point, first_number + index);
    });
  };
  if (members_.size() == 1) return walk_last_axis(numbers, code.Int(0));

  // Divides only where the last axis wraps around.
  const Value length = frame.Emit(last.count);
  const Value first_line = code.DivUnsigned(numbers.begin, length);
  const Value last_line = code.DivUnsigned(numbers.end - 1, length);
  Loop({first_line, last_line + 1}, 1, [&](Value line) {
    Value rest = line;
    for (size_t i = members_.size() - 2; i > 0; --i) {
      const Value count = frame.Emit(members_[i].count);
      point.axes[members_[i].axis] =
          code.ModUnsigned(rest, count) * members_[i].step;
      rest = code.DivUnsigned(rest, count);
    }
    point.axes[members_[0].axis] = rest * members_[0].step;
    const Value first = line * length;
    walk_last_axis({code.Max(numbers.begin - first, 0),
                    code.Min(numbers.end - first, length)},
                   first);
  });
}

VectorAxis VectorAxis::Of(const Kernel& kernel, const CpuMachine& machine,
                          int axis, int lanes) {
  if (axis < 0) return {};
  return {.axis = axis,
          .extent = kernel.extents[axis],
          .lanes = lanes,
          .wide = lanes,
          .free_masks = machine.isa == CpuMachine::Isa::kAvx512};
}

VectorAxis VectorAxis::Unrolled(int vectors) const {
  VectorAxis result = *this;
  while (vectors > 1 && AtMost(extent, lanes * vectors - 1)) vectors /= 2;
  result.wide = lanes * vectors;
  return result;
}

Value VectorAxis::Position(const KernelFrame& frame, const Point& point) const {
  return axis < 0 ? frame.code.Int(0) : point.axes[axis];
}

void VectorAxis::ForEachRun(const KernelFrame& frame, const Point& point,
                            Range range, Visitor visit) const {
  ForEachWideRun(point, WidePart(frame, range), visit);
  ForEachLeftover(frame, point, range, visit);
}

Range VectorAxis::WidePart(const KernelFrame& frame, Range range) const {
  if (AtMost(extent, wide - 1)) return {frame.code.Int(0), frame.code.Int(0)};
  return {range.begin, RoundDown(range.end, wide)};
}

void VectorAxis::ForEachWideRun(const Point& point, Range wide_part,
                                Visitor visit) const {
  Loop(wide_part, wide,
       [&](Value position) { visit(RunAt(point, axis, position, wide)); });
}

void VectorAxis::ForEachLeftover(const KernelFrame& frame, const Point& point,
                                 Range range, Visitor visit) const {
  if (Mod(extent, wide) == 0) return;
  const Value end = frame.Emit(extent);
  const auto visit_masked = [&](Value position) {
    visit(
        RunAt(point, axis, position, lanes, FirstLanes(end - position, lanes)));
  };
  const std::optional<int64_t> tail = Mod(extent, lanes).constant();
  const Value first = RoundDown(end, wide);
  const Value tail_begin = RoundDown(end, lanes);
  When(range.end == end, [&] {
    if (wide > lanes) {
      if (!tail && masks_leftovers) {
        return Loop({first, end}, lanes, visit_masked);
      }
      Loop({first, tail_begin}, lanes,
           [&](Value at) { visit(RunAt(point, axis, at, lanes)); });
    }
    if (!tail || (free_masks && *tail > 0)) {
      When(tail_begin < end, [&] { visit_masked(tail_begin); });
    } else if (*tail > 0) {
      visit(RunAt(point, axis, tail_begin, *tail));
    }
  });
}

int64_t TaskGrid::Plan(absl::Span<const int64_t> symbols, int64_t wanted,
                       std::vector<int64_t>& parameters) const {
  const int64_t row_count = std::max<int64_t>(SizeAt(rows, symbols), 1);
  const int64_t granules =
      std::max<int64_t>(StepsToCover(SizeAt(columns, symbols), granule), 1);
  const int64_t rows_per_task = StepsToCover(row_count, wanted);
  const int64_t per_piece =
      StepsToCover(granules, StepsToCover(wanted, row_count));
  const int64_t pieces = StepsToCover(granules, per_piece);
  parameters.insert(parameters.end(),
                    {rows_per_task, pieces, per_piece * granule});
  return StepsToCover(row_count, rows_per_task) * pieces;
}

TaskGrid::Tile TaskGrid::TileOf(CpuFunctionBuilder& function,
                                int first_parameter, Value task) const {
  CodeBuilder& code = function.code();
  Tile tile = Whole(function.frame());
  Value group = task;
  if (!AtMost(columns, granule)) {
    Value piece = task;
    if (rows != 1) {
      const Value pieces = function.Parameter(first_parameter + 1);
      piece = code.ModUnsigned(task, pieces);
      group = code.DivUnsigned(task, pieces);
    }
    tile.columns =
        Piece(piece, function.Parameter(first_parameter + 2), tile.columns.end);
  }
  if (rows != 1) {
    tile.rows =
        Piece(group, function.Parameter(first_parameter), tile.rows.end);
  }
  return tile;
}

TaskGrid::Tile TaskGrid::Whole(const KernelFrame& frame) const {
  const Value zero = frame.code.Int(0);
  return {{zero, frame.Emit(rows)}, {zero, frame.Emit(columns)}};
}

Sweep::Sweep(const Kernel& kernel, const VectorAxis& columns, int64_t granule)
    : Sweep(AxisGroup(kernel, kernel.outer_axes() & ~AxisBit(columns.axis)),
            columns, granule) {}

Sweep::Sweep(AxisGroup rows, const VectorAxis& columns, int64_t granule)
    : rows_(std::move(rows)), grid_{rows_.Count(), columns.extent, granule} {}

CpuPhase Sweep::Plan(absl::Span<const int64_t> symbols, int64_t cycles,
                     int64_t wanted_tasks) const {
  CpuPhase phase = {.cycles = cycles};
  phase.tasks = grid_.Plan(symbols, wanted_tasks, phase.parameters);
  return phase;
}

void Sweep::ForEachRow(const KernelFrame& frame, const TaskGrid::Tile& tile,
                       Visitor visit) const {
  const Point origin = {.axes = std::vector<Value>(frame.kernel.rank())};
  rows_.For(frame, origin, tile.rows, [&](const Point& point, Value row) {
    BodyEmitter emitter(frame, point);
    visit(emitter, row, tile.columns);
  });
}

}  // namespace sirocco
