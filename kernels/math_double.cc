// The listed coefficients are Chebyshev fits. The other series are Taylor's.
#include "kernels/math_double.h"

#include <cmath>
#include <numbers>

#include "kernels/math_bits.h"
#include "kernels/math_functions.h"
#include "kernels/math_inlined.h"

namespace sirocco {
namespace {

using enum ScalarOp;
using std::numbers::pi;

Value Trigonometric(ScalarOp op, Value x) {
  const Value a = Abs(x);
  const Rounded n = RoundProduct(a, 2 / pi, 0);
  const Parts turn(pi / 2, 33);
  const Value r = MulAdd(n.whole, -(turn.low + kRestOfHalfPi),
                         MulAdd(n.whole, -turn.high, a));
  const Value square = r * r;
  const auto sign = [](int i) { return i % 2 == 0 ? -1 : 1; };
  const Value cosine =
      MulAdd(square,
             Series(square, 8,
                    [&](int i) { return sign(i) / std::tgamma(2 * i + 3); }),
             1);
  // Of sin(r) - r, or of sin(r) - r * cos(r), which leaves less to round.
  const Value rest = Series(square, 8, [&](int i) {
    return sign(i) * (op == kTan ? -2 * i - 2 : 1) / std::tgamma(2 * i + 4);
  });
  Value y;
  if (op == kTan) {
    const Value tangent = MulAdd(square * r, rest / cosine, r);
    y = x.code->Select((n.biased << 63) < 0, ConstantLike(x, -1) / tangent,
                       tangent);
  } else {
    y = TurnedBy(n, op == kCos, MulAdd(square * r, rest, r), cosine);
  }
  // The turns have 86 bits, which a large or nearly whole number of them wears.
  const Value rare = (a > 0x1p20) | (Abs(r) < n.whole * 0x1p-29);
  return OrLibm(op == kCos ? y : TimesSignOf(y, x), rare, op, {x});
}

// The angle of (x, y), which are not negative, and not both 0 or infinite.
Value FirstQuadrantAngle(Value y, Value x) {
  CodeBuilder& code = *x.code;
  // Turning by the nearest multiple of 45 degrees leaves a small tangent.
  const Value flat = y <= x * (std::numbers::sqrt2 - 1);
  const Value steep = x <= y * (std::numbers::sqrt2 - 1);
  const auto pick = [&](const Operand& if_flat, const Operand& if_steep,
                        Value otherwise) {
    return code.Select(flat, if_flat, code.Select(steep, if_steep, otherwise));
  };
  const Value tangent = pick(y, -x, y - x) / pick(x, y, y + x);
  const Value turns = pick(0, 1, ConstantLike(x, 0.5));
  const Value square = tangent * tangent;
  const Value rest = Polynomial(
      square, {-0.3333333333333333, 0.1999999999999548, -0.14285714284657894,
               0.11111111014561013, -0.09090904549884611, 0.07692182535116648,
               -0.06664502215671447, 0.058580687568615106, -0.05085030492810941,
               0.03921955253255129, -0.019162068915902577});
  return MulAdd(turns, pi / 2, tangent) +
         MulAdd(square * tangent, rest, turns * kRestOfHalfPi);
}

// The angle of (x, y), given that of their sizes.
Value InQuadrantOf(Value angle, Value y, Value x) {
  return CopySign(x.code->Select(Bits(x) < 0, -angle + pi, angle), y);
}

// Whether sums and squares of two sizes that add up to `reach` keep all digits.
Value IsModerate(Value reach) {
  return ((reach > 0x1p-450) | (reach == 0)) & (reach < 0x1p500);
}

Value Atan2(Value y, Value x) {
  const Value angle =
      FirstQuadrantAngle(Abs(y), x.code->Select(y == 0, 1, Abs(x)));
  return OrLibm(InQuadrantOf(angle, y, x), ~IsModerate(Abs(x) + Abs(y)), kAtan2,
                {y, x});
}

Value Sqrt(Value x) { return x.code->Intrinsic("llvm.sqrt", {x}, x.dtype); }

// Of a right triangle whose hypotenuse is 1.
Value OtherSide(const MathTarget& target, Value x) {
  return Sqrt(target.fma ? MulAdd(-x, x, 1) : (-x + 1) * (x + 1));
}

Value Hyperbolic(const MathTarget& target, ScalarOp op, Value x) {
  const Value a = Abs(x);
  Value twice;
  if (op == kCosh) {
    const Value e = InlineExp(target, a);
    twice = e + ConstantLike(x, 1) / e;
  } else {
    const Value e = InlineExpm1(target, a);
    twice = CopySign(e + e / (e + 1), x);
  }
  return OrLibm(twice * 0.5, a > 709, op, {x});
}

Value InverseHyperbolic(const MathTarget& target, ScalarOp op, Value x) {
  const Value a = Abs(x);
  if (op == kAtanh) {
    return CopySign(InlineLog1p(target, (a + a) / (-a + 1)) * 0.5, x);
  }
  Value y;
  if (op == kAsinh) {
    const Value excess = a * a / (Sqrt(MulAdd(a, a, 1)) + 1);
    y = CopySign(InlineLog1p(target, a + excess), x);
  } else {
    const Value t = x - 1;
    y = x.code->Select(x < 1, NAN,
                       InlineLog1p(target, t + Sqrt(MulAdd(t, t, t + t))));
  }
  return OrLibm(y, a > 0x1p500, op, {x});
}

Value Erf(const MathTarget& target, Value x) {
  const Value a = AtMost(Abs(x), 6);  // Past this, the result is 1.
  const Value inner = MulAdd(
      a,
      Polynomial(a * a, {0.12837916709551256, -0.37612638903183543,
                         0.11283791670945006, -0.02686617064323777,
                         0.0052239776071164225, -0.0008548325975389692,
                         0.00012055294904839707, -1.492473690741966e-05,
                         1.6447424703317362e-06, -1.6208483801871705e-07,
                         1.3720064546777686e-08, -7.795898827002142e-10}),
      a);
  // erfc(a) * exp(a * a), from 1 on.
  const Value scaled = Polynomial(
      (a - 2) / (a + 2),
      {0.2553956763105057, -0.4271858474139585, 0.24165819424248763,
       -0.07897858101571269, 0.0037328924016564484, 0.006997461739200575,
       -0.0008471431229415333, -0.0009819771114740715, 4.355265359817883e-05,
       0.00017436477257256738, 2.7560352756678313e-05, -2.7640727821912852e-05,
       -1.4166339069117108e-05, 1.859427387429402e-06, 4.146302183268488e-06,
       -2.22812957637235e-07});
  const Value outer = MulAdd(-InlineExp(target, -(a * a)), scaled, 1);
  return TimesSignOf(x.code->Select(a < 1, inner, outer), x);
}

// A number with more digits than an f64: the sum of two. Products need FMA.
struct Pair {
  Value high;
  Value low;
};

// `large` is 0, or has no lower exponent than `small`.
Pair ExactSum(Value large, Value small) {
  const Value sum = large + small;
  return {sum, small - (sum - large)};
}

Pair Product(const Pair& a, const Pair& b) {
  const Value high = a.high * b.high;
  const Value low = MulAdd(a.low, b.high, MulAdd(a.high, b.high, -high));
  return {high, b.low ? MulAdd(a.high, b.low, low) : low};
}

// Of a positive, finite x, to a relative 2^-63.
Pair LongLogarithm(Value x) {
  const auto [exponent, f] = NearOne(x);
  // ln(1 + f) is 2 atanh(s), where s is f / (2 + f).
  const Pair divisor = ExactSum(ConstantLike(x, 2), f);
  const Value inverse = ConstantLike(x, 1) / divisor.high;
  Pair s = {f * inverse};
  s.low =
      MulAdd(-s.high, divisor.low, MulAdd(-s.high, divisor.high, f)) * inverse;
  const Pair square = Product(s, s);
  const Value rest =
      Series(square.high, 11, [](int i) { return 2.0 / (2 * i + 5); });
  Pair factor = ExactSum(ConstantLike(x, 2.0 / 3), square.high * rest);
  factor.low = factor.low + 0x1p-53 / 3;  // What 2.0 / 3 falls short by.
  const Pair tail = Product(Product(square, s), factor);

  const Parts ln2 = PartsOfLn2(x);
  const Pair head = ExactSum(exponent * ln2.high, s.high * 2);
  const Pair sum = ExactSum(head.high, tail.high);
  const Value low = MulAdd(exponent, ln2.low, MulAdd(s.low, 2, tail.low));
  return ExactSum(sum.high, low + head.low + sum.low);
}

// Where the result is a normal number. Only the last sum rounds by much.
Value ExpOfPair(const Pair& x) {
  const Rounded n =
      RoundProduct(x.high, std::numbers::log2e, ExponentBias(x.high));
  const Parts ln2 = PartsOfLn2(x.high);
  const Pair r = ExactSum(MulAdd(n.whole, -ln2.high, x.high),
                          MulAdd(n.whole, -ln2.low, x.low));
  const Pair head = ExactSum(ConstantLike(x.high, 1), r.high);
  const Value rest =
      Series(r.high, 12, [](int i) { return 1 / std::tgamma(i + 3); });
  const Value tail =
      MulAdd(r.high * r.high, rest, MulAdd(r.low, head.high, head.low));
  return (head.high + tail) * FromBits(n.biased << MantissaBits(x.high));
}

// A power that an f64 holds, such as 10^15, comes out exact.
Value Power(Value x, Value y) {
  constexpr double kLargestExponent = 708;
  CodeBuilder& code = *x.code;
  const Pair exponent = Product(LongLogarithm(Abs(x)), {y});
  const Value size = code.Select(x == 0, code.Select(y > 0, 0, Abs(y / x)),
                                 ExpOfPair(exponent));
  const Value usual = (Abs(x) < HUGE_VAL) &
                      ((Abs(exponent.high) < kLargestExponent) | (x == 0));
  return OrLibm(SignedPower(size, x, y), ~usual, kPow, {x, y});
}

}  // namespace

Value Fmod(Value x, Value y, double limit) {
  const Value quotient = Truncate(Abs(x / y));
  const Value rest = MulAdd(-quotient, Abs(y), Abs(x));
  // The quotient may have been rounded up to a whole number.
  const Value size = x.code->Select(rest < 0, rest + Abs(y), rest);
  return OrLibm(CopySign(size, x), IsNan(rest) | (quotient > limit), kFmod,
                {x, y});
}

Value SignedPower(Value size, Value x, Value y) {
  CodeBuilder& code = *x.code;
  const auto is_whole = [](Value z) { return Truncate(z) == z; };
  const Value is_one = (y == 0) | (x == 1) | ((x == -1) & IsInfinite(y));
  const Value whole = is_whole(y);
  const Value power =
      code.Select(whole & ~is_whole(y * 0.5), CopySign(size, x), size);
  return code.Select(
      is_one, 1, code.Select((x < 0) & (x > -HUGE_VAL) & ~whole, NAN, power));
}

Value EmitDouble(const MathTarget& target, ScalarOp op,
                 absl::Span<const Value> operands) {
  const Value x = operands.front();
  const Value y = operands.back();
  switch (op) {
    case kSin:
    case kCos:
    case kTan:
      return Trigonometric(op, x);
    case kAsin:
      return CopySign(FirstQuadrantAngle(Abs(x), OtherSide(target, x)), x);
    case kAcos: {
      const Value side = OtherSide(target, x);
      return InQuadrantOf(FirstQuadrantAngle(side, Abs(x)), side, x);
    }
    case kAtan:
      return CopySign(FirstQuadrantAngle(Abs(x), ConstantLike(x, 1)), x);
    case kAtan2:
      return Atan2(x, y);
    case kSinh:
    case kCosh:
      return Hyperbolic(target, op, x);
    case kAsinh:
    case kAcosh:
    case kAtanh:
      return InverseHyperbolic(target, op, x);
    case kHypot:
      return OrLibm(Sqrt(MulAdd(x, x, y * y)), ~IsModerate(Abs(x) + Abs(y)), op,
                    operands);
    case kFmod:
      return target.fma ? Fmod(x, y, 0x1p52) : Value{};
    case kErf:
      return Erf(target, x);
    case kPow:
      return target.fma ? Power(x, y) : Value{};
    default:
      return {};
  }
}

}  // namespace sirocco
