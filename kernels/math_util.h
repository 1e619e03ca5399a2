// Small pieces that the files of the math table share.
#pragma once

#include <cmath>
#include <initializer_list>

#include "kernels/code_builder.h"

namespace sirocco {

inline Value Abs(Value x) {
  return x.code->Intrinsic("llvm.fabs", {x}, x.dtype);
}

inline Value CopySign(Value magnitude, Value sign) {
  CodeBuilder& code = *sign.code;
  return code.Intrinsic("llvm.copysign",
                        {code.Splat(magnitude, sign.lanes), sign}, sign.dtype);
}

inline Value MulAdd(Value a, const Operand& b, const Operand& c) {
  return a.code->MulAdd(a, b, c);
}

inline Value Truncate(Value x) {
  return x.code->Intrinsic("llvm.trunc", {x}, x.dtype);
}

inline Value IsInfinite(Value x) { return Abs(x) == HUGE_VAL; }

inline Value IsNan(Value x) {
  const Value same = x;
  return x != same;
}

// A constant with the dtype and lanes of `like`.
inline Value ConstantLike(Value like, double value) {
  return like.code->Float(value, like.dtype, like.lanes);
}

// Keeps NaN.
inline Value AtMost(Value x, double limit) {
  return x.code->Min(ConstantLike(x, limit), x);
}

// The sum of coefficient(i) * x^i for i below `terms`.
inline Value Series(Value x, int terms,
                    absl::FunctionRef<double(int)> coefficient) {
  Value sum = ConstantLike(x, coefficient(terms - 1));
  for (int i = terms - 2; i >= 0; --i) sum = MulAdd(sum, x, coefficient(i));
  return sum;
}

// Coefficients come lowest first.
inline Value Polynomial(Value x, std::initializer_list<double> coefficients) {
  return Series(x, static_cast<int>(coefficients.size()),
                [&](int i) { return coefficients.begin()[i]; });
}

}  // namespace sirocco
