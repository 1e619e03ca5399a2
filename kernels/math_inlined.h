// f32 functions as inlined vector code for the CPU. A result depends on the
// argument and on whether the machine has FMA, never on the lane or the width.
// Each is right on NaN, infinities, signed zeros and denormals, and sin, cos,
// erf and tanh never pass 1. All but sin, cos and erf also take f64.
#pragma once

#include "kernels/math.h"

namespace sirocco {

// Within 1.25 ulp.
Value InlineExp(const MathTarget& target, Value x);
Value InlineExp2(const MathTarget& target, Value x);
// InlineExp for x <= 0, but 0 where that comes near the denormals.
Value InlineExpToOne(Value x);
// Within 2 ulp with FMA, and 2.25 without.
Value InlineExpm1(const MathTarget& target, Value x);
Value InlineLog(const MathTarget& target, Value x);
Value InlineLog2(const MathTarget& target, Value x);
Value InlineLog10(const MathTarget& target, Value x);
Value InlineLog1p(const MathTarget& target, Value x);
Value InlineSin(const MathTarget& target, Value x);
Value InlineCos(const MathTarget& target, Value x);
Value InlineErf(const MathTarget& target, Value x);
// Within 2.75 ulp.
Value InlineTanh(const MathTarget& target, Value x);

}  // namespace sirocco
