#include "kernels/cuda/contraction_function.h"

#include <algorithm>
#include <numeric>

namespace sirocco::cuda_contraction {
namespace {

std::vector<Expr> TileExtents(const Kernel& kernel,
                              absl::Span<const TiledAxis> tiled) {
  const absl::Span<const Expr> batch = BatchExtents(kernel);
  std::vector<Expr> extents(batch.begin(), batch.end());
  for (const TiledAxis& part : tiled) {
    extents.push_back(CeilDiv(kernel.extents[part.axis], part.size));
  }
  return extents;
}

std::vector<Expr> RunExtents(const Kernel& kernel, absl::Span<const int> axes,
                             int lanes) {
  std::vector<Expr> extents;
  extents.reserve(axes.size());
  for (const int axis : axes) extents.push_back(kernel.extents[axis]);
  extents.back() = FloorDiv(extents.back(), lanes);
  return extents;
}

}  // namespace

Axes With(Axes axes, std::initializer_list<std::pair<int, Value>> changes) {
  for (const auto& [axis, position] : changes) axes[axis] = position;
  return axes;
}

Expr TileCount(const Kernel& kernel, absl::Span<const TiledAxis> tiled) {
  return Product(TileExtents(kernel, tiled));
}

Axes TileOrigin(LoopFunction& function, Value tile,
                absl::Span<const TiledAxis> tiled) {
  const Kernel& kernel = function.kernel();
  const std::vector<Value> positions =
      function.Split(tile, TileExtents(kernel, tiled));
  Axes axes(kernel.rank());
  std::copy_n(positions.begin(), kernel.m_axis(), axes.begin());
  for (size_t i = 0; i < tiled.size(); ++i) {
    axes[tiled[i].axis] = positions[kernel.m_axis() + i] * tiled[i].size;
  }
  return axes;
}

Value Clamp(LoopFunction& function, Value position, int axis, int64_t tile,
            int lanes) {
  const Expr& extent = function.kernel().extents[axis];
  if (Mod(extent, tile) == Expr(0)) return position;
  return function.code().Min(position, function.frame().Emit(extent - lanes));
}

Value IsInside(LoopFunction& function, Value position, int axis, int64_t tile) {
  return function.Below(position, function.kernel().extents[axis], tile);
}

Value FlatOuter(LoopFunction& function, const Axes& axes) {
  const Kernel& kernel = function.kernel();
  Value flat = axes[0];
  for (int axis = 1; axis < kernel.outer_rank; ++axis) {
    flat = (flat * function.frame().Emit(kernel.extents[axis])) + axes[axis];
  }
  return flat;
}

OperandRun::OperandRun(LoopFunction& function, NodeId operand,
                       const RunForm& form, Axes axes)
    : function_(&function),
      operand_(operand),
      body_(function.frame(), {.axes = std::move(axes),
                               .vector_axis = form.axis,
                               .lanes = form.lanes,
                               .aligned = true}) {
  function.AssumeAlignment(form.assumptions);
  EmitLoads();
}

OperandRun::OperandRun(LoopFunction& function, NodeId operand, Axes axes)
    : function_(&function),
      operand_(operand),
      body_(function.frame(), {std::move(axes)}) {
  EmitLoads();
}

void OperandRun::EmitLoads() {
  for (const NodeId load : LoadsOf(function_->kernel(), {operand_})) {
    body_.Emit(load);
  }
}

Value OperandRun::Get() {
  return EmitCast(function_->frame().math, body_.EmitVector(operand_),
                  SumType(function_->kernel()));
}

// A half is cheaper to select while it is packed.
Value OperandRun::GetIf(Value inside) {
  return EmitCast(function_->frame().math, GetPackedIf(inside),
                  SumType(function_->kernel()));
}

Value OperandRun::GetPackedIf(Value inside) {
  CodeBuilder& code = function_->code();
  const Value run = body_.EmitVector(operand_);
  return code.Select(inside, run, code.Float(0, run.dtype, run.lanes));
}

void LocateLoads(LoopFunction& function, NodeId operand, Axes axes,
                 std::vector<Value>& pointers) {
  BodyEmitter body(function.frame(), {std::move(axes)});
  for (const NodeId id : LoadsOf(function.kernel(), {operand})) {
    const Node& load = function.kernel().nodes[id];
    if (!load.operands.empty()) continue;
    pointers.push_back(function.code().Offset(
        function.frame().buffers[load.buffer], body.Emit(load.expr)));
  }
}

Value AddProducts(Value a, Value b, Value sum) {
  CodeBuilder& code = *sum.code;
  for (int lane = 0; lane < a.lanes; ++lane) {
    sum = code.MulAdd(code.Lane(a, lane), code.Lane(b, lane), sum);
  }
  return sum;
}

// While a thread has an even count of values, it trades half of them with its
// partner, so the shuffles number about as many as the values.
GroupSums::GroupSums(LoopFunction& function, int threads, int stride, int count,
                     std::vector<Value> values)
    : function_(function),
      slots_(threads / count * static_cast<int>(values.size())),
      warps_(std::min(count, std::max(stride * count / kWarpSize, 1))),
      shared_(function.SharedArray(values[0].dtype, int64_t{warps_} * slots_)) {
  CodeBuilder& code = function.code();
  const Value thread = function.ThreadIndex();
  const Value group =
      stride == 1 ? code.DivUnsigned(thread, count) : thread & (stride - 1);
  const Value member = code.DivUnsigned(thread, stride) & (count - 1);
  Value slot = (code.DivUnsigned(member, count / warps_) * slots_) +
               (group * std::ssize(values));
  int duplicates = 0;  // The bits in which threads with equal sums differ.
  for (int distance = std::min(stride * count, kWarpSize) / 2;
       distance >= stride; distance /= 2) {
    if (values.size() % 2 != 0) {
      for (Value& value : values) {
        value = value + function.ShuffleXor(value, distance);
      }
      duplicates |= distance;
      continue;
    }
    const Value is_upper = (thread & distance) != 0;
    const int64_t half = std::ssize(values) / 2;
    for (int64_t i = 0; i < half; ++i) {
      const Value kept = code.Select(is_upper, values[i + half], values[i]);
      const Value given = code.Select(is_upper, values[i], values[i + half]);
      values[i] = kept + function.ShuffleXor(given, distance);
    }
    values.resize(half);
    slot = slot + code.Select(is_upper, function.Index(half), 0);
  }
  code.If((thread & duplicates) == 0, [&] {
    const Value first = code.Offset(shared_, slot);
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      code.Write(code.Offset(first, i), values[i]);
    }
  });
}

Value GroupSums::Total(Value slot) {
  CodeBuilder& code = function_.code();
  const Value first = code.Offset(shared_, slot);
  std::vector<Value> terms(warps_);
  for (int warp = 0; warp < warps_; ++warp) {
    terms[warp] = code.Load(code.Offset(first, warp * slots_));
  }
  return function_.CombineInTree(ScalarOp::kAdd, std::move(terms));
}

void EmitEpilogue(LoopFunction& function, BodyEmitter& body, Value result) {
  body.Set(MainNode(function.kernel()), result);
  body.EmitStores(function.kernel().stores);
}

Expr RunCount(const Kernel& kernel, absl::Span<const int> axes, int lanes) {
  return Product(RunExtents(kernel, axes, lanes));
}

CudaGrid GridFor(int64_t runs) {
  return {.blocks = {DivideRoundingUp(runs, Tuning::kSmallBlock), 1, 1}};
}

void ForThisThreadsRun(LoopFunction& function, absl::Span<const int> axes,
                       int lanes, absl::FunctionRef<void(const Axes&)> body) {
  const std::vector<Expr> extents = RunExtents(function.kernel(), axes, lanes);
  const Value run =
      (function.BlockIndex() * Tuning::kSmallBlock) + function.ThreadIndex();
  function.code().If(
      function.Below(run, Product(extents), Tuning::kSmallBlock), [&] {
        std::vector<Value> positions = function.Split(run, extents);
        positions.back() = positions.back() * lanes;
        Axes point(function.kernel().rank());
        for (size_t i = 0; i < axes.size(); ++i) point[axes[i]] = positions[i];
        body(point);
      });
}

std::vector<int> OuterAxes(const Kernel& kernel) {
  std::vector<int> axes(kernel.outer_rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

}  // namespace sirocco::cuda_contraction
