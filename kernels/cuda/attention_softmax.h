// The softmax of generated attention, taken a few scores at a time.
#pragma once

#include "kernels/cuda/contraction_function.h"

namespace sirocco::cuda_contraction {

// The score of one query and key, which is -inf where the key is not `inside`
// or is masked as causal. `bias` is none if the kernel has none.
Value Score(LoopFunction& function, Value dot, Value bias, Value m, Value j,
            Value inside);

// Where the keys end that the `rows` queries from `first_row` on can see.
Value KeysEnd(LoopFunction& function, Value first_row, int rows);

// `sum` over `total`, but zero for a row that is wholly masked.
Value Normalize(Value sum, Value total);

// One row's greatest score so far, and this thread's total of weights.
class RunningSoftmax {
 public:
  explicit RunningSoftmax(LoopFunction& function);

  // Makes the peak at least `score`, and scales the total to match. Returns the
  // factor, for the caller's own sums.
  Value Raise(Value score);
  // The weight of a score that is at most the peak.
  Value Weight(Value score) const;
  void Add(Value weight) const { total_.Set(total_.Get() + weight); }

  Value peak() const { return peak_.Get(); }
  Value total() const { return total_.Get(); }

 private:
  LoopFunction* function_;
  Variable peak_;
  Variable total_;
};

}  // namespace sirocco::cuda_contraction
