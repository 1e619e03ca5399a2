// Matrix products through cuBLASLt.
#pragma once

#include <memory>

#include "kernels/cuda/cuda_kernel.h"
#include "runtime/cuda/context.h"
#include "runtime/cuda/library_plan.h"

namespace sirocco {

inline DType GemmOperandDType(const CudaGemm& gemm, GemmOperand operand) {
  return operand == kGemmA || operand == kGemmB ? gemm.dtype
                                                : gemm.result_dtype;
}

// The library and its handle for one GPU.
struct CublasLt;

// Both need the context to be current.
absl::StatusOr<std::shared_ptr<CublasLt>> OpenCublasLt(
    std::shared_ptr<CudaContext> context);
// Fails if the library has no algorithm for operands with these alignments.
absl::StatusOr<std::shared_ptr<CudaLibraryPlan>> PlanGemm(
    std::shared_ptr<CublasLt> library, const CudaGemm& gemm,
    const PerOperand<int>& alignments);

}  // namespace sirocco
