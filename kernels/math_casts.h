// The casts of the math table that need to know where a value comes from.
#pragma once

#include "compiler/kernel.h"
#include "kernels/math.h"

namespace sirocco {

// EmitCast for the kCast node `cast`, given its operand's value.
Value EmitCastNode(const MathTarget& target, const Kernel& kernel,
                   const Node& cast, Value operand);

}  // namespace sirocco
