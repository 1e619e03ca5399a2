// The math table: code for each ScalarOp and cast, on either kind of target.
#pragma once

#include "kernels/code_builder.h"
#include "symbolic/scalar_ops.h"

namespace sirocco {

struct MathTarget {
  enum Kind : uint8_t { kCpu, kCuda };
  Kind kind = kCpu;
  // What the CPU has.
  bool fma = false;
  bool f16c = false;
  bool avx512 = false;
};

// Operands may mix scalars with vectors of any one length. None is half. No
// operand value can trap. On a GPU, functions are scalar `__nv_*` calls.
Value EmitScalarOp(const MathTarget& target, ScalarOp op,
                   absl::Span<const Value> operands, bool fast_math = false);
// Any dtype to any other. A float outside an integer's range gives what eager
// PyTorch gives on that target, and never poison.
Value EmitCast(const MathTarget& target, Value value, DType dtype);
// What an accumulating store leaves in an element. Both may be half.
Value EmitAccumulation(const MathTarget& target, ScalarOp op, Value element,
                       Value value);
// Combines the lanes of `vector` in a tree, by kAdd, kMul, kMin or kMax.
Value EmitLaneReduce(const MathTarget& target, ScalarOp op, Value vector);

}  // namespace sirocco
