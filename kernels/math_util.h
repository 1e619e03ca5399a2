// Small pieces that the files of the math table share.
#pragma once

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

inline Value IsNan(Value x) {
  const Value same = x;
  return x != same;
}

// A constant with the dtype and lanes of `like`.
inline Value ConstantLike(Value like, double value) {
  return like.code->Float(value, like.dtype, like.lanes);
}

}  // namespace sirocco
