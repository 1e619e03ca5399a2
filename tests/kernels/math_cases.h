// Every entry of the math table, for tests to walk.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/math.h"

namespace sirocco {

struct MathCase {
  std::string name;
  std::vector<DType> inputs;
  DType result;
  std::function<Value(const MathTarget&, absl::Span<const Value>)> emit;
  std::function<Scalar(absl::Span<const Scalar>)> reference;
  double ulps = 0;  // From the reference, which is itself rounded.
};

MathCase OpCase(ScalarOp op, DType dtype, bool fast_math = false);
MathCase CastCase(DType from, DType to);
// Each op at each dtype that it accepts, and each cast.
std::vector<MathCase> AllMathCases();

}  // namespace sirocco
