#include "kernels/cuda/attention.h"

namespace sirocco {
namespace cuda_contraction {
namespace {

// Keys and values are read again for each tile of rows, and fill the registers
// as it is.
bool OperandsAreCheap(const Kernel& kernel) {
  for (const int index : {kKey, kValue}) {
    const NodeId operand = OperandOf(kernel, index);
    if (CostOf(kernel, operand) > Tuning::kRepeatedCost ||
        LoadsOf(kernel, {operand}).size() > 1) {
      return false;
    }
  }
  const NodeId bias = OperandOf(kernel, kBias);
  return CostOf(kernel, OperandOf(kernel, kQuery)) <= Tuning::kSingleCost &&
         (bias == kNoNode || CostOf(kernel, bias) <= Tuning::kRepeatedCost);
}

}  // namespace
}  // namespace cuda_contraction

absl::StatusOr<CudaSchedule> ScheduleCudaAttention(const Kernel& kernel,
                                                   const CudaMachine& machine,
                                                   const std::string& name) {
  namespace own = cuda_contraction;
  return own::ScheduleMethods(kernel, machine, name,
                              {own::UnitAttentionMethods, own::CudnnMethods,
                               own::TiledAttentionMethods, own::DecodeMethods});
}

bool CudaAttentionAccepts(const Kernel& fused) {
  namespace own = cuda_contraction;
  if (fused.extents[fused.m_axis()].Hint() > own::Tuning::kDecodeRows &&
      own::SuitsCudnn(fused)) {
    return own::IsOneCudnnCall(fused);
  }
  return own::OperandsAreCheap(fused);
}

}  // namespace sirocco
