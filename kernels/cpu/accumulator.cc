#include "kernels/cpu/accumulator.h"

#include <algorithm>

namespace sirocco {
namespace {

DType Widened(DType dtype) {
  return dtype == DType::kF32 ? DType::kF64 : dtype;
}

}  // namespace

Accumulator::Accumulator(const KernelFrame& frame, const Node& node, int lanes,
                         bool precise)
    : frame_(&frame), op_(node.op), dtype_(node.dtype), lanes_(lanes) {
  precise = precise && op_ == ScalarOp::kAdd;
  state_dtype_ = precise ? Widened(dtype_) : dtype_;
  const Value identity =
      frame.code.Constant(ReductionIdentity(op_, state_dtype_), lanes);
  state_.emplace_back(identity);
  if (precise && dtype_ == DType::kF64) state_.emplace_back(identity);
}

void Accumulator::Add(Value value, Value mask) const {
  CodeBuilder& code = frame_->code;
  if (mask) {
    value =
        code.Select(mask, value, code.Constant(ReductionIdentity(op_, dtype_)));
  }
  value = code.Convert(ToOwnWidth(value), state_dtype_);
  if (state_.size() > 1) return AddCompensated(value);
  state_[0].Set(Combine(state_[0].Get(), value));
}

Value Accumulator::Lanes() const {
  return frame_->code.Convert(state_[0].Get(), dtype_);
}

Value Accumulator::Total() const {
  // Eager adds this few terms in order, and one more step gives its very bits.
  constexpr int kMostInOrder = 4;
  CodeBuilder& code = frame_->code;
  const Value lanes = state_[0].Get();
  if (lanes_ > kMostInOrder || op_ != ScalarOp::kAdd || !IsFloat(dtype_)) {
    return code.Convert(EmitLaneReduce(frame_->math, op_, lanes), dtype_);
  }
  Value total = code.Lane(lanes, 0);
  for (int i = 1; i < lanes_; ++i) total = total + code.Lane(lanes, i);
  return code.Convert(total, dtype_);
}

void Accumulator::Save(Value memory, int capacity, Value position) const {
  for (size_t i = 0; i < state_.size(); ++i) {
    frame_->code.Write(StatePointer(memory, capacity, position, i),
                       state_[i].Get());
  }
}

void Accumulator::Restore(Value memory, int capacity, Value position) const {
  for (size_t i = 0; i < state_.size(); ++i) {
    state_[i].Set(
        frame_->code.Load(StatePointer(memory, capacity, position, i), lanes_));
  }
}

Value Accumulator::Combine(Value total, Value value) const {
  CodeBuilder& code = frame_->code;
  if (!IsFloat(dtype_) || (op_ != ScalarOp::kMin && op_ != ScalarOp::kMax)) {
    return EmitScalarOp(frame_->math, op_, {total, value});
  }
  // The instruction keeps a NaN total, so only the new value needs a test, and
  // that test is off the chain from one total to the next.
  const Value extreme =
      op_ == ScalarOp::kMin ? code.Min(value, total) : code.Max(value, total);
  // NOLINTNEXTLINE(misc-redundant-expression)
  return code.Select(value != value, value, extreme);
}

Value Accumulator::ToOwnWidth(Value value) const {
  CodeBuilder& code = frame_->code;
  while (value.lanes > lanes_) {
    const int half = value.lanes / 2;
    value = Combine(code.Slice(value, 0, half), code.Slice(value, half, half));
  }
  if (value.lanes == lanes_) return value;
  std::vector<int> picks(lanes_);
  for (int i = 0; i < lanes_; ++i) picks[i] = std::min(i, value.lanes);
  return code.Shuffle(
      value, code.Constant(ReductionIdentity(op_, dtype_), value.lanes), picks);
}

void Accumulator::AddCompensated(Value value) const {
  const Value before = state_[0].Get();
  const Value addend = value - state_[1].Get();
  const Value after = before + addend;
  const Value excess = (after - before) - addend;
  state_[0].Set(after);
  // An infinite sum must not turn into NaN.
  const Value finite =
      EmitScalarOp(frame_->math, ScalarOp::kIsFinite, {excess});
  state_[1].Set(frame_->code.Select(finite, excess, 0));
}

Value Accumulator::StatePointer(Value memory, int capacity, Value position,
                                int part) const {
  return frame_->code.Offset(CodeBuilder::PointerAs(memory, state_dtype_),
                             position + part * capacity);
}

Scanner::Scanner(const KernelFrame& frame, const Node& node, int lanes,
                 bool along_lanes)
    : frame_(&frame),
      op_(node.op),
      identity_(ReductionIdentity(op_, Widened(node.dtype))),
      along_lanes_(along_lanes),
      carry_(frame.code.Constant(identity_, along_lanes ? 1 : lanes)) {}

Value Scanner::Next(Value operand) const {
  CodeBuilder& code = frame_->code;
  const Value before = carry_.Get();
  const auto carried = [&](Value value) {
    return EmitScalarOp(frame_->math, op_, {before, value});
  };
  Value step = code.Convert(operand, identity_.dtype());
  if (along_lanes_) step = Prefixes(step);
  const Value result = carried(step);
  carry_.Set(along_lanes_ ? carried(code.Lane(step, step.lanes - 1)) : result);
  return code.Convert(result, operand.dtype);
}

Value Scanner::Prefixes(Value vector) const {
  CodeBuilder& code = frame_->code;
  const int lanes = vector.lanes;
  std::vector<int> picks(lanes);
  // Zeros that are shifted in make AVX-512's `expand`, which on AMD's cores
  // waits for its destination. So the lanes rotate, and a mask leaves some out.
  for (int shift = 1; shift < lanes; shift *= 2) {
    for (int i = 0; i < lanes; ++i) picks[i] = (i + lanes - shift) % lanes;
    const Value earlier = code.Shuffle(vector, vector, picks);
    vector = code.Select(code.Iota(DType::kI32, lanes) < shift, vector,
                         EmitScalarOp(frame_->math, op_, {earlier, vector}));
  }
  return vector;
}

}  // namespace sirocco
