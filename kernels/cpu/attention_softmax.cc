#include "kernels/cpu/attention_softmax.h"

#include "kernels/math_inlined.h"

namespace sirocco {

Value RaisePeak(Value peak, Value score) { return peak.code->Max(score, peak); }

Value SoftmaxShift(Value peak) {
  return peak.code->Select(peak == kMaskedScore, 0.0, peak);
}

Value SoftmaxWeight(Value score, Value shift) {
  return InlineExpToOne(score - shift);
}

Value NormalizeRow(Value sum, Value total) {
  CodeBuilder& code = *sum.code;
  // The reciprocal is shared by the whole row.
  const Value scale = code.Float(1, total.dtype) / total;
  return code.Select(code.Splat(total, sum.lanes) == 0.0, 0.0, sum * scale);
}

}  // namespace sirocco
