#include "symbolic/scalar_ops.h"

#include <array>
#include <cmath>
#include <functional>

namespace sirocco {
namespace {

using Operands = absl::Span<const Scalar>;
using Signature = ScalarOpDef::Signature;
using enum ScalarOp;

constexpr uint8_t kFloats = ScalarOpDef::kFloats;
constexpr uint8_t kIntegers = ScalarOpDef::kIntegers;
constexpr uint8_t kNumbers = kFloats | kIntegers;
constexpr uint8_t kBits = kIntegers | ScalarOpDef::kBools;
constexpr uint8_t kAny = kNumbers | kBits;

Scalar Real(Operands in, double value) {
  return Scalar::FromDouble(value, in[0].dtype());
}
Scalar Whole(Operands in, uint64_t value) {
  return Scalar::FromInt(static_cast<int64_t>(value), in[0].dtype());
}
bool AreFloats(Operands in) { return IsFloat(in[0].dtype()); }

template <double (*Function)(double)>
Scalar Unary(Operands in) {
  return Real(in, Function(in[0].ToDouble()));
}

template <double (*Function)(double, double)>
Scalar Binary(Operands in) {
  return Real(in, Function(in[0].ToDouble(), in[1].ToDouble()));
}

template <typename Function>
Scalar Bitwise(Operands in) {
  return Whole(in, Function()(static_cast<uint64_t>(in[0].ToInt()),
                              static_cast<uint64_t>(in[1].ToInt())));
}

template <typename Function>
Scalar Arithmetic(Operands in) {
  if (!AreFloats(in)) return Bitwise<Function>(in);
  return Real(in, Function()(in[0].ToDouble(), in[1].ToDouble()));
}

template <typename Function>
Scalar Comparison(Operands in) {
  return Scalar::FromBool(AreFloats(in)
                              ? Function()(in[0].ToDouble(), in[1].ToDouble())
                              : Function()(in[0].ToInt(), in[1].ToInt()));
}

template <typename Function>
Scalar Extreme(Operands in) {
  const bool keeps_first =
      std::isnan(in[0].ToDouble()) || Comparison<Function>(in).ToInt() != 0;
  return keeps_first ? in[0] : in[1];
}

Scalar Negate(Operands in) {
  if (AreFloats(in)) return Real(in, -in[0].ToDouble());
  return Whole(in, -static_cast<uint64_t>(in[0].ToInt()));
}

Scalar Absolute(Operands in) {
  return std::signbit(in[0].ToDouble()) ? Negate(in) : in[0];
}

Scalar Not(Operands in) {
  const int64_t value = in[0].ToInt();
  return Whole(in, in[0].dtype() == DType::kBool ? value ^ 1 : ~value);
}

template <bool kLeft>
Scalar Shift(Operands in) {
  const int64_t value = in[0].ToInt();
  const int64_t count = in[1].ToInt();
  if (count < 0 || count >= int64_t{8} * ByteSize(in[0].dtype())) {
    return Whole(in, kLeft ? 0 : value >> 63);
  }
  return Whole(in, kLeft ? value << count : value >> count);
}

// Each step rounds to T, as it does in CPython and PyTorch.
template <typename T>
double DivideReals(ScalarOp op, T a, T b) {
  if (op == kTruncDiv) return std::trunc(a / b);
  const T remainder = std::fmod(a, b);
  if (op == kFmod) return remainder;
  const bool adjusts = remainder != 0 && (remainder < 0) != (b < 0);
  if (op == kMod) return adjusts ? remainder + b : remainder;
  if (b == 0) return a / b;
  const T quotient = (a - remainder) / b - (adjusts ? 1 : 0);
  if (quotient == 0) return std::copysign(T{0}, a / b);
  const T below = std::floor(quotient);
  return quotient - below > T{0.5} ? below + 1 : below;
}

template <ScalarOp kOp>
Scalar Divide(Operands in) {
  if (AreFloats(in)) {
    const double a = in[0].ToDouble();
    const double b = in[1].ToDouble();
    return Real(in, in[0].dtype() == DType::kF64
                        ? DivideReals(kOp, a, b)
                        : DivideReals<float>(kOp, a, b));
  }
  const int64_t a = in[0].ToInt();
  const int64_t b = in[1].ToInt();
  constexpr bool kIsQuotient = kOp == kFloorDiv || kOp == kTruncDiv;
  if (b == 0 || b == -1)
    return kIsQuotient && b != 0 ? Negate(in) : Whole(in, 0);
  const bool adjusts =
      (kOp == kFloorDiv || kOp == kMod) && a % b != 0 && (a < 0) != (b < 0);
  if (kIsQuotient) return Whole(in, a / b - (adjusts ? 1 : 0));
  return Whole(in, a % b + (adjusts ? b : 0));
}

Scalar Power(Operands in) {
  if (AreFloats(in)) return Binary<std::pow>(in);
  uint64_t base = in[0].ToInt();
  int64_t exponent = in[1].ToInt();
  if (exponent < 0) {
    if (in[0].ToInt() != 1 && in[0].ToInt() != -1) return Whole(in, 0);
    exponent &= 1;
  }
  uint64_t result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) {
    if ((exponent & 1) != 0) result *= base;
  }
  return Whole(in, result);
}

Scalar Fma(Operands in) {
  const double a = in[0].ToDouble();
  const double b = in[1].ToDouble();
  const double c = in[2].ToDouble();
  return Real(in, in[0].dtype() == DType::kF64 ? std::fma(a, b, c)
                                               : std::fmaf(a, b, c));
}

Scalar Where(Operands in) { return in[0].ToInt() != 0 ? in[1] : in[2]; }

template <bool (*Function)(double)>
Scalar Classify(Operands in) {
  return Scalar::FromBool(Function(in[0].ToDouble()));
}

Scalar FrexpExponent(Operands in) {
  int exponent = 0;
  if (std::isfinite(in[0].ToDouble())) std::frexp(in[0].ToDouble(), &exponent);
  return Scalar::FromInt(exponent, DType::kI32);
}

bool IsNan(double x) { return std::isnan(x); }
bool IsInf(double x) { return std::isinf(x); }
bool IsFinite(double x) { return std::isfinite(x); }
double Quotient(double a, double b) { return a / b; }
double Rsqrt(double x) { return 1 / std::sqrt(x); }
double Ldexp(double x, double n) { return std::ldexp(x, static_cast<int>(n)); }
double Lgamma(double x) {
  int sign;
  return lgamma_r(x, &sign);
}
double Fraction(double x) {
  double whole;
  return std::modf(x, &whole);
}
double Mantissa(double x) {
  int exponent;
  return std::frexp(x, &exponent);
}

constexpr Signature kSame = Signature::kSame;
constexpr Signature kPredicate = Signature::kPredicate;
constexpr Signature kI32Exponent = Signature::kI32Exponent;

template <double (*Function)(double)>
constexpr ScalarOpDef Math(ScalarOp op, absl::string_view name, int cost) {
  return {op, name, 1, kFloats, kSame, cost, Unary<Function>};
}

constexpr auto kTable = std::to_array<ScalarOpDef>({
    {kAdd, "add", 2, kNumbers, kSame, 1, Arithmetic<std::plus<>>},
    {kSub, "sub", 2, kNumbers, kSame, 1, Arithmetic<std::minus<>>},
    {kMul, "mul", 2, kNumbers, kSame, 1, Arithmetic<std::multiplies<>>},
    {kNeg, "neg", 1, kNumbers, kSame, 1, Negate},
    {kAbs, "abs", 1, kNumbers, kSame, 1, Absolute},
    {kMin, "min", 2, kAny, kSame, 2, Extreme<std::less_equal<>>},
    {kMax, "max", 2, kAny, kSame, 2, Extreme<std::greater_equal<>>},
    {kFloorDiv, "floor_div", 2, kNumbers, kSame, 60, Divide<kFloorDiv>},
    {kTruncDiv, "trunc_div", 2, kNumbers, kSame, 40, Divide<kTruncDiv>},
    {kMod, "mod", 2, kNumbers, kSame, 60, Divide<kMod>},
    {kFmod, "fmod", 2, kNumbers, kSame, 60, Divide<kFmod>},
    {kPow, "pow", 2, kNumbers, kSame, 80, Power},
    {kAnd, "and", 2, kBits, kSame, 1, Bitwise<std::bit_and<>>},
    {kOr, "or", 2, kBits, kSame, 1, Bitwise<std::bit_or<>>},
    {kXor, "xor", 2, kBits, kSame, 1, Bitwise<std::bit_xor<>>},
    {kNot, "not", 1, kBits, kSame, 1, Not},
    {kShiftLeft, "shift_left", 2, kIntegers, kSame, 2, Shift<true>},
    {kShiftRight, "shift_right", 2, kIntegers, kSame, 2, Shift<false>},
    {kEq, "eq", 2, kAny, kPredicate, 1, Comparison<std::equal_to<>>},
    {kNe, "ne", 2, kAny, kPredicate, 1, Comparison<std::not_equal_to<>>},
    {kLt, "lt", 2, kAny, kPredicate, 1, Comparison<std::less<>>},
    {kLe, "le", 2, kAny, kPredicate, 1, Comparison<std::less_equal<>>},
    {kGt, "gt", 2, kAny, kPredicate, 1, Comparison<std::greater<>>},
    {kGe, "ge", 2, kAny, kPredicate, 1, Comparison<std::greater_equal<>>},
    {kWhere, "where", 3, kAny, Signature::kSelect, 1, Where},
    {kIsNan, "isnan", 1, kFloats, kPredicate, 1, Classify<IsNan>},
    {kIsInf, "isinf", 1, kFloats, kPredicate, 1, Classify<IsInf>},
    {kIsFinite, "isfinite", 1, kFloats, kPredicate, 1, Classify<IsFinite>},
    {kDiv, "div", 2, kFloats, kSame, 5, Binary<Quotient>},
    {kFma, "fma", 3, kFloats, kSame, 1, Fma},
    Math<std::sqrt>(kSqrt, "sqrt", 6),
    Math<Rsqrt>(kRsqrt, "rsqrt", 11),
    Math<std::ceil>(kCeil, "ceil", 1),
    Math<std::floor>(kFloor, "floor", 1),
    Math<std::trunc>(kTrunc, "trunc", 1),
    Math<std::nearbyint>(kRound, "round", 1),
    Math<std::exp>(kExp, "exp", 15),
    Math<std::exp2>(kExp2, "exp2", 15),
    Math<std::expm1>(kExpm1, "expm1", 25),
    Math<std::log>(kLog, "log", 20),
    Math<std::log2>(kLog2, "log2", 25),
    Math<std::log10>(kLog10, "log10", 25),
    Math<std::log1p>(kLog1p, "log1p", 25),
    Math<std::sin>(kSin, "sin", 25),
    Math<std::cos>(kCos, "cos", 25),
    Math<std::tan>(kTan, "tan", 60),
    Math<std::asin>(kAsin, "asin", 60),
    Math<std::acos>(kAcos, "acos", 60),
    Math<std::atan>(kAtan, "atan", 60),
    Math<std::sinh>(kSinh, "sinh", 60),
    Math<std::cosh>(kCosh, "cosh", 60),
    Math<std::tanh>(kTanh, "tanh", 25),
    Math<std::asinh>(kAsinh, "asinh", 80),
    Math<std::acosh>(kAcosh, "acosh", 80),
    Math<std::atanh>(kAtanh, "atanh", 80),
    Math<std::erf>(kErf, "erf", 25),
    Math<std::erfc>(kErfc, "erfc", 80),
    Math<Lgamma>(kLgamma, "lgamma", 200),
    Math<std::tgamma>(kGamma, "gamma", 200),
    {kCopySign, "copysign", 2, kFloats, kSame, 2, Binary<std::copysign>},
    {kAtan2, "atan2", 2, kFloats, kSame, 80, Binary<std::atan2>},
    {kHypot, "hypot", 2, kFloats, kSame, 40, Binary<std::hypot>},
    {kRemainder, "remainder", 2, kFloats, kSame, 60, Binary<std::remainder>},
    {kLibmPow, "libm_pow", 2, kFloats, kSame, 200, Binary<std::pow>},
    Math<std::log2>(kLibmLog2, "libm_log2", 100),
    {kPowI, "powi", 2, kFloats, kI32Exponent, 80, Binary<std::pow>},
    {kLdexp, "ldexp", 2, kFloats, kI32Exponent, 40, Binary<Ldexp>},
    Math<Fraction>(kModfFraction, "modf_fraction", 4),
    Math<std::trunc>(kModfWhole, "modf_whole", 1),
    Math<Mantissa>(kFrexpMantissa, "frexp_mantissa", 40),
    {kFrexpExponent, "frexp_exponent", 1, kFloats, Signature::kI32Result, 40,
     FrexpExponent},
});

constexpr bool IsInEnumOrder() {
  for (size_t i = 0; i < kTable.size(); ++i) {
    if (static_cast<size_t>(kTable[i].op) != i) return false;
  }
  return true;
}
static_assert(IsInEnumOrder());

}  // namespace

DType ScalarOpDef::ResultType(DType main) const {
  if (signature == Signature::kPredicate) return DType::kBool;
  return signature == Signature::kI32Result ? DType::kI32 : main;
}

absl::Span<const ScalarOpDef> ScalarOpTable() { return kTable; }

const ScalarOpDef& Def(ScalarOp op) { return kTable[static_cast<int>(op)]; }

std::optional<ScalarOp> CombiningOpNamed(absl::string_view name) {
  using enum ScalarOp;
  for (const ScalarOp op : {kAdd, kMul, kMin, kMax}) {
    if (Def(op).name == name) return op;
  }
  return std::nullopt;
}

Scalar ReductionIdentity(ScalarOp op, DType dtype) {
  if (op == kMin) return Scalar::Highest(dtype);
  if (op == kMax) return Scalar::Lowest(dtype);
  return Scalar::FromInt(op == kMul ? 1 : 0, dtype);
}

}  // namespace sirocco
