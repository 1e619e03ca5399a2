// The functions of the math table that no single instruction computes.
#pragma once

#include "kernels/math.h"

namespace sirocco {

// As EmitScalarOp, for the float ops that libm and libdevice have. Operands
// have one length.
Value EmitMathFunction(const MathTarget& target, ScalarOp op,
                       absl::Span<const Value> operands,
                       bool fast_math = false);

// `y`, but in the lanes that are `rare`, what the CPU's libm gives for `op`.
Value OrLibm(Value y, Value rare, ScalarOp op,
             absl::Span<const Value> operands);

// Lets LLVM use an approximate instruction for `result`, or contract it.
Value Relax(Value result, LLVMFastMathFlags flags);

}  // namespace sirocco
