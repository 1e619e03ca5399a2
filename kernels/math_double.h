// More f64 functions as inlined vector code for the CPU. Each is within 3 ulp,
// and leaves the lanes that it cannot serve that well to libm.
#pragma once

#include "kernels/math.h"

namespace sirocco {

// Gives none if there is no formula for `op`.
Value EmitDouble(const MathTarget& target, ScalarOp op,
                 absl::Span<const Value> operands);

// Exact. Quotients past `limit` go to libm: 2^52 with FMA, and without it as
// many bits as the operands leave free.
Value Fmod(Value x, Value y, double limit);
// x^y, given |x|^y.
Value SignedPower(Value size, Value x, Value y);

}  // namespace sirocco
