// The rarer f32 functions as inlined vector code for the CPU. They are plain
// formulas in f64, whose spare digits keep each within 1 ulp.
#pragma once

#include "kernels/math.h"

namespace sirocco {

// Gives none if there is no formula for `op`.
Value EmitWidened(const MathTarget& target, ScalarOp op,
                  absl::Span<const Value> operands);

}  // namespace sirocco
