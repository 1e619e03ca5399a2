// Takes floats of either width apart, for the CPU's inlined functions.
#pragma once

#include <cmath>
#include <numbers>

#include "kernels/math_util.h"

namespace sirocco {

// These take a float, or an integer of its size.
inline bool IsDouble(Value x) { return ByteSize(x.dtype) == 8; }
inline int MantissaBits(Value x) { return IsDouble(x) ? 52 : 23; }
inline int ExponentBias(Value x) { return IsDouble(x) ? 1023 : 127; }
inline Value Bits(Value x) {
  return x.code->Bitcast(x, IsDouble(x) ? DType::kI64 : DType::kI32);
}
inline Value FromBits(Value bits) {
  return bits.code->Bitcast(bits, IsDouble(bits) ? DType::kF64 : DType::kF32);
}

// For an odd function, given its value at |x|.
inline Value TimesSignOf(Value y, Value x) {
  return FromBits(Bits(y) ^ (Bits(x) & Bits(ConstantLike(x, -0.0))));
}

// A constant cut in two, where `high` has only `bits` significant bits, so that
// its product with a small integer is exact.
struct Parts {
  Parts(double value, int bits) {
    int exponent = 0;
    const double mantissa = std::frexp(value, &exponent);
    high = std::ldexp(std::round(std::ldexp(mantissa, bits)), exponent - bits);
    low = value - high;
  }
  double high;
  double low;
};

// What the f64 nearest to pi / 2 falls short by.
inline constexpr double kRestOfHalfPi = 6.123233995736766e-17;

// Of ln(2) * scale, for any exponent of `x`'s dtype to multiply.
inline Parts PartsOfLn2(Value x, double scale = 1) {
  // What the f64 nearest to ln(2) falls short by.
  constexpr double kRest = 2.3190468138462996e-17;
  Parts parts(scale * std::numbers::ln2, IsDouble(x) ? 40 : 15);
  parts.low += scale * kRest;
  return parts;
}

struct Rounded {
  Value whole;
  Value biased;  // An integer whose low bits hold `whole` plus the bias.
};

inline Rounded RoundProduct(Value x, double factor, int bias) {
  // Adding this rounds a float to an integer, which it leaves in the low bits.
  const double rounder = std::ldexp(1.5, MantissaBits(x)) + bias;
  const Value sum = factor == 1 ? x + rounder : MulAdd(x, factor, rounder);
  return {sum - rounder, Bits(sum)};
}

// A positive number as 2^exponent * (1 + f), with 1 + f from sqrt(1/2) to
// sqrt(2).
struct NearOne {
  explicit NearOne(Value x) {
    CodeBuilder& code = *x.code;
    const int shift = MantissaBits(x);
    const Value denormal = x < std::ldexp(1.0, 1 - ExponentBias(x));
    const Value bits =
        Bits(code.Select(denormal, x * std::ldexp(1.0, shift), x));
    const Value power = (bits - Bits(ConstantLike(x, std::sqrt(0.5)))) >> shift;
    f = FromBits(bits - (power << shift)) - 1;
    exponent = code.Convert(
        code.Convert(code.Select(denormal, power - shift, power), DType::kI32),
        x.dtype);
  }
  Value exponent;
  Value f;
};

// The sine or cosine of r + n * pi / 2, given both of r.
inline Value TurnedBy(const Rounded& n, bool wants_cosine, Value sine,
                      Value cosine) {
  const Value quadrant = wants_cosine ? n.biased + 1 : n.biased;
  const int sign_bit = 8 * ByteSize(sine.dtype) - 1;
  return TimesSignOf(
      sine.code->Select((quadrant << sign_bit) < 0, cosine, sine),
      FromBits(quadrant << (sign_bit - 1)));
}

}  // namespace sirocco
