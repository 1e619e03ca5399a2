// The arithmetic of a softmax that meets its scores a block at a time. Weights
// are relative to the greatest score so far, the peak, and what was summed
// before is scaled down whenever the peak rises.
#pragma once

#include <limits>

#include "kernels/code_builder.h"

namespace sirocco {

inline constexpr double kMaskedScore = -std::numeric_limits<double>::infinity();

// The greater of the two. A NaN score is passed over; its weight will be NaN.
Value RaisePeak(Value peak, Value score);
// What to subtract from the scores: the peak, or 0 while all are -inf.
Value SoftmaxShift(Value peak);
// exp(score - shift), with 0 in place of the denormals, which would slow every
// product that they enter.
Value SoftmaxWeight(Value score, Value shift);
// sum / total, or 0 for a row that has no weight at all.
Value NormalizeRow(Value sum, Value total);

}  // namespace sirocco
