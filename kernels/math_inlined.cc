// Each polynomial in f32 is a minimax fit, weighted by the error that it causes
// in the result. Its coefficients were rounded to f32 one at a time, lowest
// first, with the rest fitted again after each. Those in f64 are Taylor series.
#include "kernels/math_inlined.h"

#include <cmath>
#include <cstdint>
#include <numbers>
#include <utility>
#include <vector>

#include "kernels/math_bits.h"
#include "kernels/math_functions.h"
#include "kernels/shuffles.h"

namespace sirocco {
namespace {

using std::numbers::ln2;
using std::numbers::log10e;
using std::numbers::log2e;
using std::numbers::pi;

// Keeps NaN.
Value Clamp(Value x, double low, double high) {
  return AtMost(x.code->Max(ConstantLike(x, low), x), high);
}

Value MinusMultipleOfLn2(Value x, Value n) {
  const Parts parts = PartsOfLn2(x);
  return MulAdd(n, -parts.low, MulAdd(n, -parts.high, x));
}

// x * 2^n by AVX-512's instruction, for a power of two of lanes from 16 up.
Value ScaleNatively(Value x, Value n) {
  CodeBuilder& code = *x.code;
  if (x.lanes == 16) {
    constexpr int kCurrentRounding = 4;
    return code.Intrinsic("llvm.x86.avx512.mask.scalef.ps.512",
                          {x, n, x, code.Int(-1, DType::kI16),
                           code.Int(kCurrentRounding, DType::kI32)},
                          DType::kF32);
  }
  const int half = x.lanes / 2;
  std::vector<Value> halves;
  for (const int first : {0, half}) {
    halves.push_back(
        ScaleNatively(code.Slice(x, first, half), code.Slice(n, first, half)));
  }
  return Concatenate(std::move(halves));
}

// x * 2^n, rounded once. `n` has twice the exponent's bias, and is positive
// with it.
Value Scale(const MathTarget& target, Value x, const Rounded& n) {
  if (target.avx512 && x.lanes >= 16 && !IsDouble(x))
    return ScaleNatively(x, n.whole);
  // 2^n may be out of range where the result is not, so it comes in two halves.
  const int shift = MantissaBits(x);
  const Value first = (n.biased << (shift - 1)) & -(int64_t{1} << shift);
  const Value second = (n.biased << shift) - first;
  return x * FromBits(first) * FromBits(second);
}

// For |r| up to ln(2) / 2.
Value SmallExpm1(Value r) {
  if (IsDouble(r)) {
    const auto coefficient = [](int i) { return 1 / std::tgamma(i + 3); };
    return MulAdd(r * r, Series(r, 12, coefficient), r);
  }
  return MulAdd(r * r,
                Polynomial(r, {0.49999997, 0.166665465, 0.0416674353,
                               0.00836625881, 0.00138706458}),
                r);
}

Value SmallExp(Value r) {
  if (IsDouble(r)) return SmallExpm1(r) + 1;
  return Polynomial(r, {1, 1, 0.499999911, 0.166665211, 0.0416688994,
                        0.00836868305, 0.00137887057});
}

// ln(1 + f) - f + correction, for 1 + f from sqrt(1/2) to sqrt(2).
Value LogarithmTail(Value f, Value correction) {
  if (IsDouble(f)) {
    // ln(1 + f) is 2 atanh(s).
    const Value s = f / (f + 2);
    const Value half_square = f * f * 0.5;
    const Value rest =
        Series(s * s, 10, [](int i) { return 2.0 / (2 * i + 3); });
    const Value tail =
        MulAdd(s, MulAdd(s * s, rest, half_square), -half_square);
    return correction ? tail + correction : tail;
  }
  const Value series = Polynomial(
      f, {-0.499999881, 0.333333224, -0.250016093, 0.20002225, -0.166085988,
          0.141762272, -0.132414043, 0.129423112, -0.0767425373});
  return correction ? MulAdd(f * f, series, correction) : f * f * series;
}

// (ln(x) + correction) * scale, for a correction below x's last place.
Value Logarithm(Value x, double scale, Value correction = {}) {
  CodeBuilder& code = *x.code;
  const auto [exponent, f] = NearOne(x);
  Value tail = LogarithmTail(f, correction);
  const Parts per_f(scale, 24);
  const Parts per_exponent = PartsOfLn2(x, scale);
  if (scale != 1) tail = MulAdd(f, per_f.low, tail * scale);
  if (scale != log2e) tail = MulAdd(exponent, per_exponent.low, tail);
  const Value y =
      MulAdd(exponent, per_exponent.high, MulAdd(f, per_f.high, tail));

  const Value special =
      code.Select(x == 0, -HUGE_VAL, code.Select(x < 0, NAN, x));
  return code.Select((x > 0) & (x < HUGE_VAL), y, special);
}

// a - n * pi / 2, with a small relative error however much cancels.
Value MinusQuarterTurns(const MathTarget& target, Value a, Value n) {
  CodeBuilder& code = *a.code;
  if (target.fma) {
    const Parts first(pi / 2, 24);
    const Parts second(first.low, 24);
    return MulAdd(n, -(second.low + kRestOfHalfPi),
                  MulAdd(n, -second.high, MulAdd(n, -first.high, a)));
  }
  const Parts parts(pi / 2, 33);
  const Value wide = code.Convert(n, DType::kF64);
  return code.Convert(code.Convert(a, DType::kF64) - (wide * parts.high) -
                          (wide * (parts.low + kRestOfHalfPi)),
                      DType::kF32);
}

Value SineOrCosine(const MathTarget& target, ScalarOp op, Value x) {
  const Value a = Abs(x);
  const Rounded n = RoundProduct(a, 2 / pi, 0);
  const Value r = MinusQuarterTurns(target, a, n.whole);
  const Value square = r * r;
  const Value sine = MulAdd(
      square * r,
      Polynomial(square, {-0.166666538, 0.00833209511, -0.0001950554}), r);
  const Value cosine = Polynomial(
      square, {1, -0.5, 0.0416666418, -0.00138871302, 2.44120802e-05});
  const Value y = TurnedBy(n, op == ScalarOp::kCos, sine, cosine);
  return OrLibm(op == ScalarOp::kCos ? y : TimesSignOf(y, x), a > 0x1p17, op,
                {x});
}

}  // namespace

// The lower limits are far below where the result becomes 0, since passing
// through a denormal is slow on some machines, and masks make -inf common.
Value InlineExp(const MathTarget& target, Value x) {
  const Value clamped = IsDouble(x) ? Clamp(x, -1400, 710) : Clamp(x, -176, 89);
  const Rounded n = RoundProduct(clamped, log2e, 2 * ExponentBias(x));
  return Scale(target, SmallExp(MinusMultipleOfLn2(clamped, n.whole)), n);
}

Value InlineExpToOne(Value x) {
  const Rounded n = RoundProduct(x, log2e, ExponentBias(x));
  const Value y = SmallExp(MinusMultipleOfLn2(x, n.whole)) *
                  FromBits(n.biased << MantissaBits(x));
  return x.code->Select(x < (IsDouble(x) ? -708 : -87), 0, y);
}

Value InlineExp2(const MathTarget& target, Value x) {
  const Value clamped =
      IsDouble(x) ? Clamp(x, -2020, 1025) : Clamp(x, -254, 129);
  const Rounded n = RoundProduct(clamped, 1, 2 * ExponentBias(x));
  if (IsDouble(x)) return Scale(target, SmallExp((clamped - n.whole) * ln2), n);
  return Scale(target,
               Polynomial(clamped - n.whole,
                          {1, 0.693147182, 0.240226462, 0.0555035956,
                           0.00961865298, 0.00133909821, 0.000152916153}),
               n);
}

// Computes half of the result, as the greatest 2^n is out of range.
Value InlineExpm1(const MathTarget& /*target*/, Value x) {
  const Value clamped = IsDouble(x) ? Clamp(x, -40, 710) : Clamp(x, -20, 89);
  const Rounded n = RoundProduct(clamped, log2e, ExponentBias(x) - 1);
  const Value scale = FromBits(n.biased << MantissaBits(x));
  const Value half = MulAdd(
      scale, SmallExpm1(MinusMultipleOfLn2(clamped, n.whole)), scale - 0.5);
  return x.code->Select(Abs(x) < std::ldexp(0.25, -MantissaBits(x)), x,
                        half + half);
}

Value InlineLog(const MathTarget& /*target*/, Value x) {
  return Logarithm(x, 1);
}

Value InlineLog2(const MathTarget& /*target*/, Value x) {
  return Logarithm(x, log2e);
}

Value InlineLog10(const MathTarget& /*target*/, Value x) {
  return Logarithm(x, log10e);
}

// Corrects for what rounding 1 + x lost.
Value InlineLog1p(const MathTarget& /*target*/, Value x) {
  const Value sum = x + 1;
  return x.code->Select(sum == 1, x, Logarithm(sum, 1, (x - (sum - 1)) / sum));
}

Value InlineSin(const MathTarget& target, Value x) {
  return SineOrCosine(target, ScalarOp::kSin, x);
}

Value InlineCos(const MathTarget& target, Value x) {
  return SineOrCosine(target, ScalarOp::kCos, x);
}

// e / (e + 2), where e is expm1(2|x|). Errors in a large e hardly matter, so
// one part of ln(2) is enough.
Value InlineTanh(const MathTarget& /*target*/, Value x) {
  const Value a = AtMost(Abs(x), IsDouble(x) ? 20 : 10);
  const Value twice = a + a;
  const Rounded n = RoundProduct(twice, log2e, ExponentBias(x));
  const Value scale = FromBits(n.biased << MantissaBits(x));
  const Value e =
      MulAdd(scale, SmallExpm1(MulAdd(n.whole, -ln2, twice)), scale - 1);
  return TimesSignOf(e / (e + 2), x);
}

// From 1 on, the fourth root of erfc is smooth enough for a short polynomial,
// so there is no exponential and no division.
Value InlineErf(const MathTarget& /*target*/, Value x) {
  const Value a = AtMost(Abs(x), 4);
  const Value inner =
      MulAdd(a,
             Polynomial(a * a, {0.128379121, -0.376123101, 0.112799928,
                                -0.0267042555, 0.00490753958, -0.000558424043}),
             a);
  const Value root = Polynomial(
      a - 1, {0.629769564, -0.415490419, 0.00439575035, 0.0504395142,
              -0.00284168846, -0.00657572877, 0.00201619859, -0.000191256651});
  const Value square = root * root;
  return TimesSignOf(x.code->Select(a < 1, inner, MulAdd(-square, square, 1)),
                     x);
}

}  // namespace sirocco
