#include "kernels/cuda/contraction_staging.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/contraction_function.h"

namespace sirocco::cuda_contraction {
namespace {

// Each array in scratch takes whole units, so all are as aligned as it is.
constexpr int kUnitBytes = 256;

std::optional<StridedArray> ArrayAt(const Kernel& kernel, int buffer,
                                    DType dtype, const Expr& address) {
  StridedArray array = {buffer, dtype, address, {}};
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    const std::optional<Expr> stride = address.Stride(axis);
    if (!stride || stride->Hint() < 0) return std::nullopt;
    array.strides.push_back(*stride);
    array.offset = array.offset - *stride * kernel.Axis(axis);
  }
  return array;
}

Value PointerInto(LoopFunction& function, const StridedArray& array,
                  const Axes& axes) {
  Expr address = array.offset;
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    address += array.strides[axis] * function.kernel().Axis(axis);
  }
  return function.code().Offset(
      function.Scratch(array.dtype),
      BodyEmitter(function.frame(), {axes}).Emit(address));
}

Access RunOf(const StridedArray& array, const RunForm& form) {
  return {.alignment =
              std::min(form.lanes * ByteSize(array.dtype), kWidestAccessBytes)};
}

}  // namespace

CudaOperand StridedArray::MemoryAt(Symbols symbols) const {
  return {buffer, SizeAt(offset, symbols) * ByteSize(dtype)};
}

std::optional<Expr> StridedArray::MergedStride(
    const Kernel& kernel, absl::Span<const int> axes) const {
  std::optional<Expr> span;  // Of the axes after this one.
  Expr stride;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (kernel.extents[*axis] == 1) continue;
    if (!span) stride = strides[*axis];
    if (span && strides[*axis] != *span) return std::nullopt;
    span = strides[*axis] * kernel.extents[*axis];
  }
  return stride;
}

std::optional<StridedArray> LoadedArray(const Kernel& kernel, NodeId node) {
  const Node& load = kernel.nodes[node];
  if (load.kind != Node::kLoad || !load.operands.empty()) return std::nullopt;
  return ArrayAt(kernel, load.buffer, load.dtype, load.expr);
}

std::optional<StridedArray> StoredArray(const Kernel& kernel,
                                        const Store& store) {
  return ArrayAt(kernel, store.buffer, kernel.nodes[store.value].dtype,
                 store.address);
}

NodeId WithoutCastTo(const Kernel& kernel, NodeId node, DType dtype) {
  const Node& cast = kernel.nodes[node];
  return cast.kind == Node::kCast && cast.dtype == dtype ? cast.operands[0]
                                                         : node;
}

Staging::Staging(const Study& study, std::string label)
    : study_(study), label_(std::move(label)) {}

StridedArray Staging::Reserve(DType dtype, const std::vector<int>& axes) {
  const Kernel& kernel = *study_.kernel;
  const int per_unit = kUnitBytes / ByteSize(dtype);
  StridedArray array = {.dtype = dtype,
                        .offset = scratch_units_ * per_unit,
                        .strides = std::vector<Expr>(kernel.rank())};
  array.strides[axes.back()] = 1;
  Expr size = CeilDiv(kernel.extents[axes.back()], kLibraryRowMultiple) *
              kLibraryRowMultiple;
  for (auto axis = axes.rbegin() + 1; axis != axes.rend(); ++axis) {
    array.strides[*axis] = size;
    size *= kernel.extents[*axis];
  }
  scratch_units_ += CeilDiv(size, per_unit);
  return array;
}

StridedArray Staging::StageOperand(NodeId operand,
                                   const std::vector<int>& axes) {
  StridedArray array = Reserve(study_.kernel->nodes[operand].dtype, axes);
  const RunForm form = OperandForm(study_, operand, axes.back());
  const auto emit = [=](LoopFunction& function) {
    function.AssumeAlignment(form.assumptions);
    ForThisThreadsRun(function, axes, form.lanes, [&](const Axes& point) {
      BodyEmitter body(function.frame(), {point, form.axis, form.lanes});
      function.code().Write(PointerInto(function, array, point),
                            body.EmitVector(operand), RunOf(array, form));
    });
  };
  method_.forms.push_back(form);
  method_.phases.push_back(
      {.label = absl::StrCat(label_, "_operand", staged_operands_++),
       .emit = emit});
  runs_.push_back(RunCount(*study_.kernel, axes, form.lanes));
  return array;
}

StridedArray Staging::StageResult(DType dtype) {
  const std::vector<int> axes = OuterAxes(*study_.kernel);
  StridedArray array = Reserve(dtype, axes);
  const RunForm form = EpilogueForm(study_, WidestLanes(dtype));
  const auto emit = [=](LoopFunction& function) {
    function.AssumeAlignment(form.assumptions);
    ForThisThreadsRun(function, axes, form.lanes, [&](const Axes& point) {
      const Value run = function.code().Load(
          PointerInto(function, array, point), form.lanes, RunOf(array, form));
      BodyEmitter body(function.frame(), {point, form.axis, form.lanes});
      EmitEpilogue(
          function, body,
          EmitCast(function.frame().math, run, SumType(function.kernel())));
    });
  };
  method_.forms.push_back(form);
  method_.phases.push_back({.label = label_ + "_epilogue", .emit = emit});
  runs_.push_back(RunCount(*study_.kernel, axes, form.lanes));
  return array;
}

Method Staging::Finish(
    std::function<std::optional<CudaCommand>(Symbols)> call) && {
  method_.plan =
      [call = std::move(call), runs = runs_, before = staged_operands_,
       units = scratch_units_](
          const CudaLaunchFacts& facts) -> std::optional<CudaLaunchPlan> {
    if (!facts.use_libraries) return std::nullopt;
    const std::optional<CudaCommand> command = call(facts.symbols);
    if (!command) return std::nullopt;
    CudaLaunchPlan plan = {.scratch_bytes =
                               SizeAt(units, facts.symbols) * kUnitBytes};
    for (const Expr& count : runs) {
      plan.commands.emplace_back(GridFor(SizeAt(count, facts.symbols)));
    }
    plan.commands.insert(plan.commands.begin() + before, *command);
    return plan;
  };
  return std::move(method_);
}

}  // namespace sirocco::cuda_contraction
