// Points may collide, so one task takes them all in row-major order. Those of a
// vector run are neighbours both in that order and in memory.
#include "kernels/cpu/cpu_function.h"
#include "kernels/cpu/loop_cost.h"
#include "kernels/cpu/loop_nest.h"

namespace sirocco {
namespace {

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

}  // namespace

absl::StatusOr<CpuSchedule> ScheduleCpuScatter(const Kernel& kernel,
                                               const CpuMachine& machine,
                                               const std::string& name,
                                               Module& module) {
  const Store& store = kernel.stores[0];
  const Vectorization cost = VectorizeAlong(kernel, machine, RunAxis(kernel));
  const VectorAxis axis =
      VectorAxis::Of(kernel, machine, cost.axis, cost.lanes);
  const uint64_t run_axis = AxisBit(axis.axis);

  const auto emit = [&](CpuFunctionBuilder& function) {
    const KernelFrame& frame = function.frame();
    const Point origin = {.axes = std::vector<Value>(kernel.rank())};
    const Range columns = {frame.code.Int(0), frame.Emit(axis.extent)};
    AxisGroup(kernel, ~run_axis)
        .ForAll(frame, origin, [&](const Point& at, Value) {
          BodyEmitter row(frame, at);
          for (const NodeId id : {store.offset, store.mask}) {
            if (id != kNoNode) row.Emit(id);
          }
          axis.ForEachRun(frame, at, columns, [&](const Point& point) {
            BodyEmitter run = row.At(point, run_axis);
            EmitRun(frame, store, run);
          });
        });
  };
  DefineCpuFunction(module, name, kernel, machine, emit);

  return CpuSchedule{{name}, [cost](absl::Span<const int64_t> symbols, int) {
                       return CpuLaunchPlan{{{.cycles = cost.Cycles(symbols)}}};
                     }};
}

}  // namespace sirocco
