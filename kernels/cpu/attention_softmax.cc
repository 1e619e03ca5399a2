#include "kernels/cpu/attention_softmax.h"

#include <limits>

namespace sirocco {

Value RaisePeak(Value peak, Value score) { return peak.code->Max(score, peak); }

Value SoftmaxShift(Value peak) {
  CodeBuilder& code = *peak.code;
  return code.Select(peak == -std::numeric_limits<double>::infinity(),
                     code.Float(0, peak.dtype, peak.lanes), peak);
}

Value SoftmaxWeight(const MathTarget& math, Value score, Value shift) {
  CodeBuilder& code = *score.code;
  const Value exponent = score - shift;
  const Value zero = code.Float(0, exponent.dtype, exponent.lanes);
  const Value vanishes =
      exponent < (exponent.dtype == DType::kF32 ? -87.0 : -708.0);
  const Value weight = EmitScalarOp(math, ScalarOp::kExp,
                                    {code.Select(vanishes, zero, exponent)});
  return code.Select(vanishes, zero, weight);
}

Value NormalizeRow(Value sum, Value total) {
  CodeBuilder& code = *sum.code;
  return code.Select(code.Splat(total, sum.lanes) == 0.0,
                     code.Float(0, sum.dtype, sum.lanes), sum / total);
}

}  // namespace sirocco
