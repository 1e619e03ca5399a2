// Points may collide, so a task takes them in row-major order. Those of a
// vector run are neighbours both in that order and in memory. Tasks share out
// the destination: by an axis along which nothing collides or, where rows are
// long, by skipping each other's elements.
#include <algorithm>
#include <optional>

#include "compiler/scatter_axes.h"
#include "kernels/cpu/cpu_function.h"
#include "kernels/cpu/loop_cost.h"
#include "kernels/cpu/loop_nest.h"
#include "kernels/cpu/register_tile.h"

namespace sirocco {
namespace {

// With shorter rows, mispredicted skips cost more than threads gain.
constexpr int64_t kShortestRow = 256;

// The last axis, if it is contiguous and has one offset and mask, or else -1.
int RunAxis(const Kernel& kernel) {
  const Store& store = kernel.stores[0];
  int axis = kernel.rank() - 1;
  while (axis >= 0 && kernel.extents[axis] == 1) --axis;
  if (axis < 0 || !IsContiguous(store.address, axis)) return -1;
  for (const NodeId id : {store.offset, store.mask}) {
    if (id != kNoNode && (kernel.nodes[id].axes & AxisBit(axis)) != 0)
      return -1;
  }
  return axis;
}

void EmitRun(const KernelFrame& frame, const Store& store,
             BodyEmitter& emitter) {
  CodeBuilder& code = frame.code;
  const Access access = {.mask = emitter.point().mask};
  Value value = emitter.EmitVector(store.value);
  Value address = emitter.Emit(store.address);
  if (store.offset != kNoNode) address = address + emitter.Emit(store.offset);
  const Value wanted = store.mask == kNoNode ? code.Int(1, DType::kBool)
                                             : emitter.Emit(store.mask);
  When(wanted, [&] {
    const Value element = code.Offset(frame.buffers[store.buffer], address);
    if (store.accumulate) {
      value = EmitAccumulation(frame.math, store.combine,
                               code.Load(element, value.lanes, access), value);
    }
    code.Write(element, value, access);
  });
}

// Writes the part of a row that lies in `owned`, or else all of it.
void EmitRow(const KernelFrame& frame, const VectorAxis& axis, Point at,
             std::optional<Range> owned) {
  CodeBuilder& code = frame.code;
  const Store& store = frame.kernel.stores[0];
  if (axis.axis >= 0) at.axes[axis.axis] = code.Int(0);
  BodyEmitter row(frame, at);
  Value start = row.Emit(store.address);
  if (store.offset != kNoNode) start = start + row.Emit(store.offset);
  if (store.mask != kNoNode) row.Emit(store.mask);
  const auto write = [&](const Point& point) {
    BodyEmitter run = row.At(point, AxisBit(axis.axis));
    EmitRun(frame, store, run);
  };
  const Value length = frame.Emit(axis.extent);
  const auto write_all = [&] {
    axis.ForEachRun(frame, at, {code.Int(0), length}, write);
  };
  if (!owned || ProvablyLess(axis.extent, kShortestRow)) return write_all();
  const Range part = {code.Max(owned->begin - start, 0),
                      code.Min(owned->end - start, length)};
  code.If(part.end - part.begin == length, write_all, [&] {
    Loop(part, 1, [&](Value column) {
      at.axes[axis.axis] = column;
      write(at);
    });
  });
}

}  // namespace

absl::StatusOr<CpuSchedule> ScheduleCpuScatter(const Kernel& kernel,
                                               const CpuMachine& machine,
                                               const std::string& name,
                                               Module& module) {
  const Vectorization cost = VectorizeAlong(kernel, machine, RunAxis(kernel));
  const VectorAxis axis =
      VectorAxis::Of(kernel, machine, cost.axis, cost.lanes);

  int apart = axis.extent.Hint() < kShortestRow ? AxisApart(kernel) : -1;
  if (apart == axis.axis) apart = -1;
  // What tasks share out: that axis, or the destination's elements.
  const Expr total = apart < 0 ? kernel.buffers[kernel.stores[0].buffer].size
                               : kernel.extents[apart];

  const auto emit = [&](CpuFunctionBuilder& function) {
    const KernelFrame& frame = function.frame();
    const Value share = function.Parameter(0);
    const Value first = function.task() * share;
    const Range owned = {first,
                         frame.code.Min(first + share, frame.Emit(total))};
    Point origin = {.axes = std::vector<Value>(kernel.rank())};
    const auto emit_rows = [&](std::optional<Range> elements) {
      AxisGroup(kernel, ~(AxisBit(axis.axis) | AxisBit(apart)))
          .ForAll(frame, origin, [&](const Point& at, Value) {
            EmitRow(frame, axis, at, elements);
          });
    };
    if (apart < 0) return emit_rows(owned);
    Loop(owned, 1, [&](Value index) {
      origin.axes[apart] = index;
      emit_rows(std::nullopt);
    });
  };
  DefineCpuFunction(module, name, kernel, machine, emit);

  const auto plan = [cost, apart, total, length = axis.extent](
                        absl::Span<const int64_t> symbols, int threads) {
    const int64_t cycles = cost.Cycles(symbols);
    const int64_t count = std::max<int64_t>(SizeAt(total, symbols), 1);
    int64_t wanted = TasksFor(cycles, threads);
    if (apart < 0) {  // Each task then visits every row.
      const bool is_long = SizeAt(length, symbols) >= kShortestRow;
      wanted = std::min<int64_t>(wanted, is_long ? threads : 1);
    }
    const int64_t share = StepsToCover(count, wanted);
    const int64_t tasks = StepsToCover(count, share);
    return CpuLaunchPlan{
        {{.tasks = tasks, .parameters = {share}, .cycles = cycles}}};
  };
  return CpuSchedule{{name}, plan};
}

}  // namespace sirocco
