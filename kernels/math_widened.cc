#include "kernels/math_widened.h"

#include <cmath>
#include <numbers>

#include "kernels/math_double.h"
#include "kernels/math_functions.h"
#include "kernels/math_inlined.h"
#include "kernels/math_util.h"

namespace sirocco {
namespace {

using enum ScalarOp;
using std::numbers::pi;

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

// Stirling's series at x + 8, less the logarithms of the steps up to there.
Value LogGamma(const MathTarget& target, Value x) {
  constexpr int kSteps = 8;
  Value product = x;
  for (int step = 1; step < kSteps; ++step) product = product * (x + step);
  const Value z = x + kSteps;
  const Value inverse = ConstantLike(x, 1) / z;
  const Value series =
      Polynomial(inverse * inverse, {1.0 / 12, -1.0 / 360, 1.0 / 1260,
                                     -1.0 / 1680, 1.0 / 1188, -691.0 / 360360});
  const Value y = MulAdd(z - 0.5, InlineLog(target, z), -z) +
                  MulAdd(inverse, series, std::log(2 * pi) / 2) -
                  InlineLog(target, product);
  // Near the roots, too much cancels.
  const Value is_root = (x == 1) | (x == 2);
  const Value usual = (x > 0) & (x < 1e30) & (is_root | (Abs(y) > 1e-5));
  return OrLibm(x.code->Select(is_root, 0, y), ~usual, kLgamma, {x});
}

Value Formula(const MathTarget& target, ScalarOp op, Value x, Value y) {
  switch (op) {
    case kErfc:
      return Erfc(target, x);
    case kLgamma:
      return LogGamma(target, x);
    case kFmod:
      return Fmod(x, y, 0x1p27);
    case kPow:
    case kPowI:
      return SignedPower(InlineExp(target, y * InlineLog(target, Abs(x))), x,
                         y);
    default:
      return EmitDouble(target, op, {x, y});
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
