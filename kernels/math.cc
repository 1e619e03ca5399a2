#include "kernels/math.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "kernels/math_functions.h"
#include "kernels/math_util.h"

namespace sirocco {
namespace {

using enum ScalarOp;

// The greatest powers that are multiplied out. Eager PyTorch stops at a cube.
constexpr int kPrecisePowerLimit = 3;
constexpr int kFastPowerLimit = 32;

bool Accepts(const ScalarOpDef& def, absl::Span<const Value> operands) {
  if (static_cast<int>(operands.size()) != def.arity) return false;
  const DType dtype = operands[def.main_operand()].dtype;
  if (IsFloat(dtype)) {
    return !IsHalf(dtype) && (def.accepts & ScalarOpDef::kFloats) != 0;
  }
  return (def.accepts & (IsInteger(dtype) ? ScalarOpDef::kIntegers
                                          : ScalarOpDef::kBools)) != 0;
}

// The value of a constant whose lanes are all one whole number.
std::optional<double> WholeConstant(Value value) {
  LLVMValueRef first = value.ref;
  if (LLVMIsConstant(first) == 0) return std::nullopt;
  if (value.lanes > 1) {
    first = LLVMGetAggregateElement(value.ref, 0);
    const Value lane = {value.code, first, value.dtype};
    if (value.code->Splat(lane, value.lanes).ref != value.ref) {
      return std::nullopt;
    }
  }
  if (LLVMIsAConstantInt(first) != nullptr) {
    return IsSignedInteger(value.dtype)
               ? static_cast<double>(LLVMConstIntGetSExtValue(first))
               : static_cast<double>(LLVMConstIntGetZExtValue(first));
  }
  if (LLVMIsAConstantFP(first) == nullptr) return std::nullopt;
  LLVMBool inexact = 0;
  const double number = LLVMConstRealGetDouble(first, &inexact);
  return number == std::trunc(number) ? std::optional(number) : std::nullopt;
}

Value MultiplyOut(Value base, int exponent) {
  if (exponent < 0) return ConstantLike(base, 1) / MultiplyOut(base, -exponent);
  if (exponent == 0) return ConstantLike(base, 1);
  if (exponent == 1) return base;
  const Value root = MultiplyOut(base, exponent / 2);
  return exponent % 2 == 0 ? root * root : root * root * base;
}

// Whether floor division differs from truncation, given C's remainder.
Value SignsDiffer(Value remainder, Value divisor) {
  return (remainder != 0) & ((remainder < 0) ^ (divisor < 0));
}

Value IntegerDivide(ScalarOp op, Value a, Value b) {
  CodeBuilder& code = *a.code;
  const Value by_zero = b == 0;
  const Value negates =
      IsSignedInteger(b.dtype) ? b == -1 : code.Int(0, DType::kBool);
  const Value divisor = code.Select(by_zero | negates, 1, b);
  const Value truncated = a / divisor;
  const Value remainder = a - (truncated * divisor);
  if (op == kFmod) return remainder;
  const Value inexact = SignsDiffer(remainder, b);
  if (op == kMod) return code.Select(inexact, remainder + b, remainder);
  const Value quotient =
      op == kFloorDiv ? truncated - code.Convert(inexact, a.dtype) : truncated;
  return code.Select(by_zero, 0, code.Select(negates, -a, quotient));
}

Value IntegerPower(Value base, Value exponent) {
  CodeBuilder& code = *base.code;
  const std::optional<double> whole = WholeConstant(exponent);
  if (whole && *whole >= 0 && *whole <= kFastPowerLimit) {
    return MultiplyOut(base, static_cast<int>(*whole));
  }
  // A negative exponent matters only by its parity.
  const Value negative = exponent < 0;
  const Variable result(ConstantLike(base, 1));
  const Variable square(base);
  const Variable bits(code.Select(negative, exponent & 1, exponent));
  code.While([&] { return code.AnyLane(bits.Get() != 0); },
             [&] {
               const Value factor = square.Get();
               result.Set(result.Get() *
                          code.Select((bits.Get() & 1) != 0, factor, 1));
               square.Set(factor * factor);
               bits.Set(bits.Get() >> 1);
             });
  return code.Select(negative & (base != 1) & (base != -1), 0, result.Get());
}

Value Shift(ScalarOp op, Value a, Value count) {
  CodeBuilder& code = *a.code;
  const int width = 8 * ByteSize(a.dtype);
  const Value in_range = code.LessUnsigned(count, width);
  const Value clamped = code.Select(in_range, count, width - 1);
  if (op == kShiftRight && IsSignedInteger(a.dtype)) return a >> clamped;
  return code.Select(in_range, op == kShiftLeft ? a << clamped : a >> clamped,
                     0);
}

// Of two equal values, such as 0 and -0, the first.
Value Extreme(ScalarOp op, Value a, Value b) {
  CodeBuilder& code = *a.code;
  const Value unless_b_is_nan = op == kMin ? code.Min(b, a) : code.Max(b, a);
  return IsFloat(a.dtype) ? code.Select(IsNan(b), b, unless_b_is_nan)
                          : unless_b_is_nan;
}

Value Round(const char* intrinsic, Value x) {
  return x.code->Intrinsic(intrinsic, {x}, x.dtype);
}

// Goes by the exact remainder, so 1 // 0.1 is 9.
Value FloatFloorDivide(const MathTarget& target, Value a, Value b) {
  CodeBuilder& code = *a.code;
  const Value remainder = EmitMathFunction(target, kFmod, {a, b});
  const Value truncated = (a - remainder) / b;
  const Value nearly_whole =
      code.Select(SignsDiffer(remainder, b), truncated - 1, truncated);
  const Value below = Round("llvm.floor", nearly_whole);
  const Value whole = code.Select(nearly_whole - below > 0.5, below + 1, below);
  const Value quotient = a / b;
  const Value zero = CopySign(ConstantLike(a, 0), quotient);
  return code.Select(b == 0, quotient,
                     code.Select(nearly_whole == 0, zero, whole));
}

Value FloatPower(const MathTarget& target, ScalarOp op, Value base,
                 Value exponent, bool fast_math) {
  const std::optional<double> whole = WholeConstant(exponent);
  if (!whole) return EmitMathFunction(target, op, {base, exponent}, fast_math);
  const bool small = fast_math ? std::abs(*whole) <= kFastPowerLimit
                               : *whole >= 1 - kPrecisePowerLimit &&
                                     *whole <= kPrecisePowerLimit;
  // The fast function gives NaN for any negative base.
  return small ? MultiplyOut(base, static_cast<int>(*whole))
               : EmitMathFunction(target, op, {base, exponent});
}

// The ops whose code depends on fast math or on a library.
Value EmitFloatOp(const MathTarget& target, ScalarOp op,
                  absl::Span<const Value> in, bool fast_math) {
  const Value x = in[0];
  CodeBuilder& code = *x.code;
  const bool approximate =
      fast_math && target.kind == MathTarget::kCuda && x.dtype == DType::kF32;
  const LLVMFastMathFlags flags =
      approximate ? LLVMFastMathApproxFunc : LLVMFastMathNone;
  switch (op) {
    case kDiv:
      return approximate ? EmitMathFunction(target, op, in, true) : x / in[1];
    case kSqrt:
      return Relax(code.Intrinsic("llvm.sqrt", {x}, x.dtype), flags);
    case kRsqrt:
      return Relax(
          ConstantLike(x, 1) / EmitFloatOp(target, kSqrt, in, fast_math),
          flags);
    case kFloorDiv:
      return FloatFloorDivide(target, x, in[1]);
    case kTruncDiv:
      return Truncate(x / in[1]);
    case kMod: {
      const Value remainder = EmitMathFunction(target, kFmod, in);
      return code.Select(SignsDiffer(remainder, in[1]), remainder + in[1],
                         remainder);
    }
    case kPow:
    case kPowI:
      return FloatPower(target, op, x, in[1], fast_math);
    default:
      return EmitMathFunction(target, op, in, fast_math);
  }
}

// The ops that are a few instructions on every target. Gives none for others.
Value EmitPlainOp(ScalarOp op, absl::Span<const Value> in, bool fast_math) {
  const Value x = in[0];
  CodeBuilder& code = *x.code;
  const LLVMFastMathFlags flags =
      fast_math ? LLVMFastMathAllowContract : LLVMFastMathNone;
  switch (op) {
    case kAdd:
      return Relax(x + in[1], flags);
    case kSub:
      return Relax(x - in[1], flags);
    case kMul:
      return Relax(x * in[1], flags);
    case kNeg:
      return -x;
    case kAbs:
      return IsFloat(x.dtype) ? Abs(x) : code.Select(x < 0, -x, x);
    case kMin:
    case kMax:
      return Extreme(op, x, in[1]);
    case kAnd:
      return x & in[1];
    case kOr:
      return x | in[1];
    case kXor:
      return x ^ in[1];
    case kNot:
      return ~x;
    case kShiftLeft:
    case kShiftRight:
      return Shift(op, x, in[1]);
    case kEq:
      return x == in[1];
    case kNe:
      return x != in[1];
    case kLt:
      return x < in[1];
    case kLe:
      return x <= in[1];
    case kGt:
      return x > in[1];
    case kGe:
      return x >= in[1];
    case kWhere:
      return code.Select(x, in[1], in[2]);
    case kIsNan:
      return IsNan(x);
    case kIsInf:
      return IsInfinite(x);
    case kIsFinite:
      return Abs(x) < HUGE_VAL;
    case kFma:
      return code.Intrinsic("llvm.fma", in, x.dtype);
    case kCeil:
      return Round("llvm.ceil", x);
    case kFloor:
      return Round("llvm.floor", x);
    case kTrunc:
    case kModfWhole:
      return Truncate(x);
    case kRound:
      return Round("llvm.roundeven", x);
    case kCopySign:
      return CopySign(x, in[1]);
    case kModfFraction:
      return CopySign(code.Select(IsInfinite(x), 0, x - Truncate(x)), x);
    default:
      return {};
  }
}

}  // namespace

Value EmitScalarOp(const MathTarget& target, ScalarOp op,
                   absl::Span<const Value> operands, bool fast_math) {
  CodeBuilder& code = *operands[0].code;
  const ScalarOpDef& def = Def(op);
  if (!Accepts(def, operands)) {
    const DType dtype = operands.back().dtype;
    return code.Fail(absl::StrCat(def.name, " does not take ", operands.size(),
                                  " operands of ", Name(dtype)),
                     def.ResultType(dtype));
  }
  int lanes = 1;
  for (const Value& operand : operands) lanes = std::max(lanes, operand.lanes);
  absl::InlinedVector<Value, 3> in;
  for (const Value& operand : operands)
    in.push_back(code.Splat(operand, lanes));

  if (const Value plain = EmitPlainOp(op, in, fast_math)) return plain;
  if (IsFloat(in[0].dtype)) return EmitFloatOp(target, op, in, fast_math);
  return op == kPow ? IntegerPower(in[0], in[1])
                    : IntegerDivide(op, in[0], in[1]);
}

Value EmitAccumulation(const MathTarget& target, ScalarOp op, Value element,
                       Value value) {
  const DType dtype = ComputeType(element.dtype);
  const Value result = EmitScalarOp(
      target, CombiningOpOn(dtype, op),
      {EmitCast(target, element, dtype), EmitCast(target, value, dtype)});
  return EmitCast(target, result, element.dtype);
}

Value EmitLaneReduce(const MathTarget& target, ScalarOp op, Value vector) {
  if (vector.lanes == 1) return vector;
  CodeBuilder& code = *vector.code;
  const int half = vector.lanes / 2;
  const Value folded = EmitLaneReduce(
      target, op,
      EmitScalarOp(
          target, op,
          {code.Slice(vector, 0, half), code.Slice(vector, half, half)}));
  if (vector.lanes % 2 == 0) return folded;
  return EmitScalarOp(target, op, {folded, code.Lane(vector, 2 * half)});
}

}  // namespace sirocco
