#include "kernels/math_widened.h"

#include <cmath>
#include <numbers>

#include "kernels/math_functions.h"
#include "kernels/math_inlined.h"
#include "kernels/math_util.h"

namespace sirocco {
namespace {

using enum ScalarOp;
using std::numbers::pi;
using std::numbers::sqrt2;

Value Sqrt(Value x) { return x.code->Intrinsic("llvm.sqrt", {x}, x.dtype); }
Value IsInfinite(Value x) { return Abs(x) == HUGE_VAL; }
Value Truncate(Value x) {
  return x.code->Intrinsic("llvm.trunc", {x}, x.dtype);
}
Value IsWhole(Value x) { return Truncate(x) == x; }

// The angle of (x, y), which are not negative, and not both 0 or infinite.
Value FirstQuadrantAngle(Value y, Value x) {
  CodeBuilder& code = *x.code;
  // Turning by the nearest multiple of 45 degrees leaves a small tangent.
  const Value flat = y <= x * (sqrt2 - 1);
  const Value steep = x <= y * (sqrt2 - 1);
  const auto pick = [&](const Operand& if_flat, const Operand& if_steep,
                        Value otherwise) {
    return code.Select(flat, if_flat, code.Select(steep, if_steep, otherwise));
  };
  const Value tangent = pick(y, -x, y - x) / pick(x, y, y + x);
  const Value series = Series(tangent * tangent, 10, [](int i) {
    return (i % 2 == 0 ? 1.0 : -1.0) / (2 * i + 1);
  });
  return code.MulAdd(tangent, series, pick(0, pi / 2, ConstantLike(x, pi / 4)));
}

Value Atan2(Value y, Value x) {
  CodeBuilder& code = *x.code;
  // In place of infinity and 0, numbers far outside the range of f32.
  const Value angle =
      FirstQuadrantAngle(AtMost(Abs(y), 1e120), AtMost(Abs(x), 1e120) + 1e-120);
  const Value left = CopySign(ConstantLike(x, 1), x) < 0;
  return CopySign(code.Select(left, -angle + pi, angle), y);
}

Value OtherSide(Value x) { return Sqrt(-(x * x) + 1); }

Value Power(const MathTarget& target, Value x, Value y) {
  CodeBuilder& code = *x.code;
  const Value is_one = (y == 0) | (x == 1) | ((x == -1) & IsInfinite(y));
  const Value size = InlineExp(target, y * InlineLog(target, Abs(x)));
  const Value whole = IsWhole(y);
  const Value power =
      code.Select(whole & ~IsWhole(y * 0.5), CopySign(size, x), size);
  return code.Select(
      is_one, 1, code.Select((x < 0) & (x > -HUGE_VAL) & ~whole, NAN, power));
}

// Exact: a quotient this small cannot round to a whole number, and its product
// with an f32 fits an f64.
Value Fmod(Value x, Value y) {
  const Value quotient = Truncate(x / y);
  const Value rest = x - (quotient * y);
  return OrLibm(CopySign(rest, x), IsNan(rest) | (Abs(quotient) > 0x1p27),
                kFmod, {x, y});
}

Value Erfc(const MathTarget& target, Value x) {
  const Value a = AtMost(Abs(x), 10.5);  // Past this, an f32 result is 0.
  const Value inverse = ConstantLike(x, 1) / (a + 2);
  // A fit of erfc(a) * exp(a * a) * (a + 2), to a relative 4e-9.
  const Value scaled = Polynomial(
      (a - 2) * inverse,
      {1.02158270906, -0.687160691063, 0.279471741855, -0.0364419478845,
       -0.0215054235641, 0.00647716529065, 0.0030618722856, -0.000835952269633,
       -0.000593068444231, 5.09513996825e-05, 7.17016881482e-05});
  const Value tail = InlineExp(target, -(a * a)) * scaled * inverse;
  return x.code->Select(x < 0, -tail + 2, tail);
}

Value Tangent(Value x) {
  CodeBuilder& code = *x.code;
  // pi / 2 in two parts. The first, times a number below 2^20, is exact.
  constexpr double kHigh = 0x1.921fb544p0;
  constexpr double kLow = 0x1.0b4611a626331p-34;
  const auto nearest = [](Value y) { return (y + 0x1.8p52) - 0x1.8p52; };
  const Value a = Abs(x);
  const Value turns = nearest(a * (2 / pi));
  const Value r = a - (turns * kHigh) - (turns * kLow);
  const auto taylor = [&](int lowest_power) {
    return Series(r * r, 7, [&](int i) {
      return (i % 2 == 0 ? 1 : -1) / std::tgamma(2 * i + lowest_power + 1);
    });
  };
  const Value sine = r * taylor(1);
  const Value cosine = taylor(0);
  const Value is_odd = nearest(turns * 0.5) != turns * 0.5;
  const Value y =
      code.Select(is_odd, -cosine, sine) / code.Select(is_odd, sine, cosine);
  return OrLibm(y * CopySign(ConstantLike(x, 1), x), a > 0x1p20, kTan, {x});
}

// Past this, sinh overflows f32.
constexpr double kLargestExponent = 90;

Value Formula(const MathTarget& target, ScalarOp op, Value x, Value y) {
  CodeBuilder& code = *x.code;
  switch (op) {
    case kTan:
      return Tangent(x);
    case kAsin:
      return CopySign(FirstQuadrantAngle(Abs(x), OtherSide(x)), x);
    case kAcos:
      return Atan2(OtherSide(x), x);
    case kAtan:
      return CopySign(FirstQuadrantAngle(Abs(x), ConstantLike(x, 1)), x);
    case kAtan2:
      return Atan2(x, y);
    case kSinh: {
      const Value e = InlineExpm1(target, AtMost(Abs(x), kLargestExponent));
      return CopySign((e + e / (e + 1)) * 0.5, x);
    }
    case kCosh: {
      const Value e = InlineExp(target, Abs(x));
      return (e + ConstantLike(x, 1) / e) * 0.5;
    }
    case kAsinh:
      return CopySign(InlineLog1p(target, Abs(x) + (Sqrt(x * x + 1) - 1)), x);
    case kAcosh:
      return code.Select(x < 1, NAN, InlineLog(target, x + Sqrt(x * x - 1)));
    case kAtanh:
      return InlineLog1p(target, (x + x) / (-x + 1)) * 0.5;
    case kErfc:
      return Erfc(target, x);
    case kFmod:
      return Fmod(x, y);
    case kHypot:
      return code.Select(IsInfinite(x) | IsInfinite(y), HUGE_VAL,
                         Sqrt(x * x + y * y));
    case kPow:
    case kPowI:
      return Power(target, x, y);
    default:
      return {};
  }
}

}  // namespace

Value EmitWidened(const MathTarget& target, ScalarOp op,
                  absl::Span<const Value> operands) {
  CodeBuilder& code = *operands[0].code;
  const Value wide =
      Formula(target, op, code.Convert(operands.front(), DType::kF64),
              code.Convert(operands.back(), DType::kF64));
  return wide ? code.Convert(wide, DType::kF32) : wide;
}

}  // namespace sirocco
