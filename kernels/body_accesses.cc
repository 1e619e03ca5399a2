// The part of BodyEmitter that loads and stores.
#include <algorithm>
#include <optional>
#include <vector>

#include "kernels/body_emitter.h"

namespace sirocco {
namespace {

constexpr int kWidestGpuAccess = 16;

// Adds expressions such that `node` is a sum of multiples of them.
void CollectSteps(const Kernel& kernel, NodeId id, std::vector<Expr>& steps) {
  const auto as_expr = [&](NodeId operand) -> std::optional<Expr> {
    const Node& node = kernel.nodes[operand];
    if (node.kind == Node::kConstant) return node.constant.ToInt();
    if (node.kind == Node::kIndex) return node.expr;
    return std::nullopt;
  };
  const Node& node = kernel.nodes[id];
  std::optional<Expr> step = as_expr(id);
  if (node.kind == Node::kCompute && node.op == ScalarOp::kAdd) {
    CollectSteps(kernel, node.operands[0], steps);
    CollectSteps(kernel, node.operands[1], steps);
    return;
  }
  if (node.kind == Node::kCompute && node.op == ScalarOp::kMul) {
    step = as_expr(node.operands[1]);
    if (!step) step = as_expr(node.operands[0]);
  }
  steps.push_back(step.value_or(1));
}

// The stride of an uneven `address` within each aligned run of lanes: 0 for the
// scale of a group of weights, and 1 for a row that wraps around.
std::optional<Expr> StrideWithinRun(const Kernel& kernel, const Expr& address,
                                    const Point& point) {
  const int axis = point.vector_axis;
  const int lanes = point.lanes;
  if (!point.aligned || address.Stride(axis)) return std::nullopt;
  std::vector<Expr> axes(kernel.rank());
  for (int id = 0; id < kernel.rank(); ++id) axes[id] = kernel.Axis(id);
  axes[axis] = axes[axis] * lanes + Expr::Axis(kernel.rank(), lanes);
  return address.SubstituteAxes(axes).Stride(kernel.rank());
}

Value LoadReversed(Value pointer, int lanes, const Access& access) {
  CodeBuilder& code = *pointer.code;
  const Value run = code.Load(code.Offset(pointer, 1 - lanes), lanes, access);
  std::vector<int> picks(lanes);
  for (int i = 0; i < lanes; ++i) picks[i] = lanes - 1 - i;
  return code.Shuffle(run, run, picks);
}

// The two runs overlap by one element, so as to end at the last lane's.
Value LoadEveryOther(Value pointer, int lanes, const Access& access) {
  CodeBuilder& code = *pointer.code;
  const Value low = code.Load(pointer, lanes, access);
  const Value high = code.Load(code.Offset(pointer, lanes - 1), lanes, access);
  std::vector<int> picks(lanes);
  for (int i = 0; i < lanes; ++i)
    picks[i] = 2 * i < lanes ? 2 * i : (2 * i) + 1;
  return code.Shuffle(low, high, picks);
}

Value MaskOfPiece(Value mask, int first, int count) {
  return mask ? mask.code->Slice(mask, first, count) : mask;
}

}  // namespace

// Lane 0 of a vector mask is on, so a uniform access needs none.
Value BodyEmitter::ScalarMask() const {
  return point_.mask.lanes == 1 ? point_.mask : Value{};
}

bool BodyEmitter::IsUniform(const Place& place) {
  const bool shared =
      (place.address.axes() & VectorAxisBit()) == 0 ||
      StrideWithinRun(frame_->kernel, place.address, point_) == Expr(0);
  return shared && (place.offset == kNoNode || Emit(place.offset).lanes == 1);
}

bool BodyEmitter::HasEvenStride(const Place& place) {
  return VectorAxisBit() != 0 &&
         place.address.Stride(point_.vector_axis).has_value() &&
         (place.offset == kNoNode || Emit(place.offset).lanes == 1);
}

bool BodyEmitter::IsContiguous(const Place& place) {
  if (HasEvenStride(place)) {
    return place.address.Stride(point_.vector_axis) == Expr(1);
  }
  return VectorAxisBit() != 0 && place.offset == kNoNode &&
         !frame_->run_alignment &&
         StrideWithinRun(frame_->kernel, place.address, point_) == Expr(1);
}

// The constant goes last and apart, where it folds into the instruction even if
// the rest is 32 bits wide.
Value BodyEmitter::FirstPointer(const Place& place) {
  CodeBuilder& code = frame_->code;
  const int64_t constant = std::max<int64_t>(place.address.offset(), 0);
  Value pointer = frame_->buffers[place.buffer];
  if (place.offset != kNoNode) {
    pointer = code.Offset(pointer, Emit(place.offset));
  }
  pointer = code.Offset(pointer, Emit(place.address - constant));
  return constant == 0 ? pointer : code.Offset(pointer, constant);
}

Value BodyEmitter::LanePointers(const Place& place) {
  CodeBuilder& code = frame_->code;
  if (HasEvenStride(place)) {
    const Value stride = Emit(*place.address.Stride(point_.vector_axis));
    return code.Offset(FirstPointer(place),
                       code.Iota(stride.dtype, point_.lanes) * stride);
  }
  Value pointers =
      code.Offset(frame_->buffers[place.buffer], EmitLanes(place.address));
  if (place.offset != kNoNode) {
    pointers = code.Offset(pointers, Emit(place.offset));
  }
  return code.Splat(pointers, point_.lanes);
}

// How many lanes of a contiguous run one access may cover.
int BodyEmitter::PieceLanes(const Place& place) const {
  if (!frame_->run_alignment) return point_.lanes;
  // If both address and address + step are aligned, so is any multiple of step.
  std::vector<Expr> steps = {0};
  if (place.offset != kNoNode) {
    CollectSteps(frame_->kernel, place.offset, steps);
  }
  int bytes = kWidestGpuAccess;
  for (const Expr& step : steps) {
    bytes =
        std::min(bytes, frame_->run_alignment(
                            place.buffer, place.address + step, point_.lanes));
  }
  const int lanes =
      std::max(1, bytes / ByteSize(frame_->buffers[place.buffer].dtype));
  return std::min(lanes, point_.lanes & -point_.lanes);
}

// With no mask. Scalar addresses beat a gather, which would take its own apart.
Value BodyEmitter::LoadStrided(const Place& place, const Access& access) {
  CodeBuilder& code = frame_->code;
  const Value first = FirstPointer(place);
  const Expr stride = *place.address.Stride(point_.vector_axis);
  if (!frame_->run_alignment) {
    if (stride == -1) return LoadReversed(first, point_.lanes, access);
    if (stride == 2) return LoadEveryOther(first, point_.lanes, access);
  }
  std::vector<Value> lanes(point_.lanes);
  for (int i = 0; i < point_.lanes; ++i) {
    lanes[i] = code.Load(code.Offset(first, Emit(stride * i)), 1, access);
  }
  return code.FromLanes(lanes);
}

void BodyEmitter::StoreStrided(const Place& place, Value run) {
  CodeBuilder& code = frame_->code;
  const Value first = FirstPointer(place);
  const Expr stride = *place.address.Stride(point_.vector_axis);
  for (int i = 0; i < point_.lanes; ++i) {
    code.Write(code.Offset(first, Emit(stride * i)), code.Lane(run, i));
  }
}

Value BodyEmitter::EmitLoad(const Node& node) {
  CodeBuilder& code = frame_->code;
  const Place place = {node.buffer, node.expr,
                       node.operands.empty() ? kNoNode : node.operands[0]};
  const bool invariant =
      frame_->invariant_loads && !frame_->kernel.buffers[node.buffer].stored;
  if (IsUniform(place)) {
    return code.Load(FirstPointer(place), 1,
                     {.mask = ScalarMask(), .invariant = invariant});
  }
  if (!IsContiguous(place)) {
    if (!point_.mask && HasEvenStride(place)) {
      return LoadStrided(place, {.invariant = invariant});
    }
    return code.Load(LanePointers(place), point_.lanes,
                     {.mask = point_.mask, .invariant = invariant});
  }
  const Value pointer = FirstPointer(place);
  const int piece = PieceLanes(place);
  const int alignment =
      frame_->run_alignment ? piece * ByteSize(node.dtype) : 0;
  std::vector<Value> lanes;
  for (int first = 0; first < point_.lanes; first += piece) {
    const Value part = code.Load(
        first == 0 ? pointer : code.Offset(pointer, first), piece,
        {MaskOfPiece(point_.mask, first, piece), alignment, invariant});
    if (piece == point_.lanes) return part;
    for (int i = 0; i < piece; ++i) lanes.push_back(code.Lane(part, i));
  }
  return code.FromLanes(lanes);
}

void BodyEmitter::EmitStore(const Store& store) {
  CodeBuilder& code = frame_->code;
  const Place place = {store.buffer, store.address, store.offset};
  const Value value = Emit(store.value);
  const Value condition = store.mask == kNoNode ? Value{} : Emit(store.mask);
  const bool uniform =
      IsUniform(place) && value.lanes == 1 && condition.lanes == 1;
  Value mask = uniform ? ScalarMask() : point_.mask;
  if (condition) mask = mask ? mask & condition : condition;
  if (uniform) {
    code.Write(FirstPointer(place), value, {.mask = mask});
    return;
  }
  const Value run = code.Splat(value, point_.lanes);
  if (!IsContiguous(place)) {
    if (!mask && HasEvenStride(place)) {
      StoreStrided(place, run);
    } else {
      code.Write(LanePointers(place), run, {.mask = mask});
    }
    return;
  }
  const Value pointer = FirstPointer(place);
  const int piece = PieceLanes(place);
  const int alignment = frame_->run_alignment ? piece * ByteSize(run.dtype) : 0;
  for (int first = 0; first < point_.lanes; first += piece) {
    code.Write(first == 0 ? pointer : code.Offset(pointer, first),
               code.Slice(run, first, piece),
               {MaskOfPiece(mask, first, piece), alignment});
  }
}

}  // namespace sirocco
