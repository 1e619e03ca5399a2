#include "kernels/cuda/attention_softmax.h"

#include <cmath>

namespace sirocco::cuda_contraction {

Value Score(LoopFunction& function, Value dot, Value bias, Value m, Value j,
            Value inside) {
  CodeBuilder& code = function.code();
  const Kernel& kernel = function.kernel();
  const Value score =
      bias ? code.MulAdd(dot, kernel.scale, bias) : dot * kernel.scale;
  return code.Select(kernel.causal ? inside & (j <= m) : inside, score,
                     code.Float(-HUGE_VAL, score.dtype));
}

Value KeysEnd(LoopFunction& function, Value first_row, int rows) {
  const Kernel& kernel = function.kernel();
  const Value keys = function.frame().Emit(kernel.extents[kernel.j_axis()]);
  return kernel.causal ? function.code().Min(first_row + rows, keys) : keys;
}

Value Normalize(Value sum, Value total) {
  CodeBuilder& code = *sum.code;
  return code.Select(total == 0, 0, sum * (code.Float(1, total.dtype) / total));
}

RunningSoftmax::RunningSoftmax(LoopFunction& function)
    : function_(&function),
      peak_(function.code().Float(-HUGE_VAL, SumType(function.kernel()))),
      total_(function.code().Float(0, SumType(function.kernel()))) {}

Value RunningSoftmax::Raise(Value score) {
  const Value before = peak();
  peak_.Set(function_->Combine(ScalarOp::kMax, before, score));
  const Value factor = Weight(before);
  total_.Set(total() * factor);
  return factor;
}

// While every score is -inf, the difference from the peak would be NaN.
Value RunningSoftmax::Weight(Value score) const {
  const Value base = function_->code().Select(peak() == -HUGE_VAL, 0, peak());
  return EmitScalarOp(function_->frame().math, ScalarOp::kExp, {score - base});
}

}  // namespace sirocco::cuda_contraction
