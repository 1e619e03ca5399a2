#include "kernels/cuda/matmul.h"

#include <algorithm>

namespace sirocco {
namespace cuda_contraction {
namespace {

// Each warp evaluates the thin operand anew, for a few columns at a time.
bool MatvecPrologueIsCheap(const Kernel& kernel, bool rows_are_thin) {
  const int cost = CostOf(kernel, OperandOf(kernel, rows_are_thin ? 0 : 1));
  const double products = static_cast<double>(kernel.OuterCount().Hint()) *
                          static_cast<double>(kernel.InnerCount().Hint());
  return cost <= Tuning::kRepeatedCost ||
         cost * products <= Tuning::kLaunchInstructions;
}

}  // namespace

bool IsSmallProduct(int64_t outer_points, int64_t depth) {
  return depth <= Tuning::kOuterProductDepth ||
         (depth <= Tuning::kShallowDepth &&
          static_cast<double>(outer_points) * static_cast<double>(depth) <=
              Tuning::kSmallProducts);
}

}  // namespace cuda_contraction

absl::StatusOr<CudaSchedule> ScheduleCudaMatmul(const Kernel& kernel,
                                                const CudaMachine& machine,
                                                const std::string& name) {
  namespace own = cuda_contraction;
  if (kernel.convolution) {
    return own::ScheduleMethods(
        kernel, machine, name,
        {own::ConvolutionMethods, own::TiledMatmulMethods});
  }
  return own::ScheduleMethods(kernel, machine, name,
                              {own::MatvecMethods, own::UnitMatmulMethods,
                               own::GemmMethods, own::TiledMatmulMethods});
}

// What the library cannot do is better left to fuse with the next kernel.
bool CudaMatmulAccepts(const Kernel& fused, const CudaMachine& machine) {
  namespace own = cuda_contraction;
  const int64_t m = fused.extents[fused.m_axis()].Hint();
  const int64_t n = fused.extents[fused.n_axis()].Hint();
  const int dearest = std::max(own::CostOf(fused, own::OperandOf(fused, 0)),
                               own::CostOf(fused, own::OperandOf(fused, 1)));
  if (dearest > own::Tuning::kSingleCost) return false;
  if (std::min(m, n) <= own::Tuning::kMatvecRows) {
    return own::MatvecPrologueIsCheap(fused, m <= n);
  }
  if (own::IsSmallProduct(fused.OuterCount().Hint(),
                          fused.InnerCount().Hint())) {
    return dearest <= own::Tuning::kRepeatedCost;
  }
  return own::SuitsMatrixUnits(fused, machine) || own::IsOneGemm(fused);
}

}  // namespace sirocco
