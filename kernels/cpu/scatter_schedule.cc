// Points may collide, so a task takes them in row-major order. Those of a
// vector run are neighbours both in that order and in memory. Tasks share out
// the destination: by an axis along which nothing collides or, where rows are
// long, by skipping each other's elements.
#include <algorithm>
#include <bit>
#include <optional>

#include "compiler/scatter_axes.h"
#include "kernels/cpu/cpu_function.h"
#include "kernels/cpu/loop_cost.h"
#include "kernels/cpu/loop_nest.h"
#include "kernels/cpu/register_tile.h"

namespace sirocco {
namespace {

// With shorter rows, mispredicted skips cost more than threads gain.
constexpr int64_t kShortestRow = 128;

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

Value IsWanted(const KernelFrame& frame, BodyEmitter& emitter) {
  const NodeId mask = frame.kernel.stores[0].mask;
  return mask == kNoNode ? frame.code.Int(1, DType::kBool) : emitter.Emit(mask);
}

void EmitRun(const KernelFrame& frame, const Store& store,
             BodyEmitter& emitter) {
  CodeBuilder& code = frame.code;
  const Access access = {.mask = emitter.point().mask};
  Value value = emitter.EmitVector(store.value);
  Value address = emitter.Emit(store.address);
  if (store.offset != kNoNode) address = address + emitter.Emit(store.offset);
  When(IsWanted(frame, emitter), [&] {
    const Value element = code.Offset(frame.buffers[store.buffer], address);
    if (store.accumulate) {
      value = EmitAccumulation(frame.math, store.combine,
                               code.Load(element, value.lanes, access), value);
    }
    code.Write(element, value, access);
  });
}

// Keeps a short row of the destination in registers for as long as the points
// combine into it, as those of a bag or a sorted segment do.
class HeldRow {
 public:
  static bool Suits(const Kernel& kernel, const CpuMachine& machine,
                    const VectorAxis& axis) {
    const Store& store = kernel.stores[0];
    const int64_t room = machine.vector_registers / 2 * axis.lanes;
    const auto reads_destination = [&](const Node& node) {
      return node.kind == Node::kLoad && node.buffer == store.buffer;
    };
    return axis.axis >= 0 && store.accumulate && store.offset != kNoNode &&
           axis.extent.constant().value_or(room + 1) <= room &&
           axis.extent != 0 &&
           std::ranges::none_of(kernel.nodes, reads_destination);
  }

  HeldRow(const KernelFrame& frame, const VectorAxis& axis)
      : frame_(frame),
        store_(frame.kernel.stores[0]),
        axis_(axis.axis),
        length_(*axis.extent.constant()),
        lanes_(std::bit_ceil<unsigned>(length_)),
        start_(frame.code.Int(kNowhere)),
        row_(frame.code.Constant(
            Scalar::FromDouble(0, frame.kernel.buffers[store_.buffer].dtype),
            lanes_)) {}

  // `row` is at the first column, and has emitted the store's mask.
  void Combine(BodyEmitter& row, Value start) const {
    Point run = row.point();
    run.vector_axis = axis_;
    run.lanes = lanes_;
    run.mask = Mask();
    const Value value = row.At(run, AxisBit(axis_)).EmitVector(store_.value);
    When(IsWanted(frame_, row), [&] {
      When(start != start_.Get(), [&] {
        Release();
        start_.Set(start);
        row_.Set(frame_.code.Load(Element(), lanes_, {.mask = Mask()}));
      });
      row_.Set(
          EmitAccumulation(frame_.math, store_.combine, row_.Get(), value));
    });
  }

  void Release() const {
    When(start_.Get() != kNowhere,
         [&] { frame_.code.Write(Element(), row_.Get(), {.mask = Mask()}); });
    start_.Set(frame_.code.Int(kNowhere));
  }

 private:
  static constexpr int64_t kNowhere = -1;

  Value Mask() const {
    return length_ == lanes_ ? Value{}
                             : frame_.code.Iota(DType::kI32, lanes_) < length_;
  }

  Value Element() const {
    return frame_.code.Offset(frame_.buffers[store_.buffer], start_.Get());
  }

  const KernelFrame& frame_;
  const Store& store_;
  const int axis_;
  const int length_;
  const int lanes_;
  const Variable start_;
  const Variable row_;
};

// Writes the part of a row that lies in `owned`, or else all of it.
void EmitRow(const KernelFrame& frame, const VectorAxis& axis, Point at,
             std::optional<Range> owned, const std::optional<HeldRow>& held) {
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
    if (held) return held->Combine(row, start);
    axis.ForEachRun(frame, at, {code.Int(0), length}, write);
  };
  if (!owned || ProvablyLess(axis.extent, kShortestRow)) return write_all();
  const Range part = {code.Max(owned->begin - start, 0),
                      code.Min(owned->end - start, length)};
  code.If(part.end - part.begin == length, write_all, [&] {
    Loop(part, 1, [&](Value column) {
      if (held) held->Release();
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
      std::optional<HeldRow> held;
      if (HeldRow::Suits(kernel, machine, axis)) held.emplace(frame, axis);
      AxisGroup(kernel, ~(AxisBit(axis.axis) | AxisBit(apart)))
          .ForAll(frame, origin, [&](const Point& at, Value) {
            EmitRow(frame, axis, at, elements, held);
          });
      if (held) held->Release();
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
