// Gives a library the arrays of a kernel: where they lie if it can read them
// there, and otherwise through scratch, by generated grids around its call.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/cuda/contraction.h"

namespace sirocco::cuda_contraction {

// The libraries' fast kernels want rows aligned to so many elements.
inline constexpr int kLibraryRowMultiple = 8;

struct StridedArray {
  int buffer = CudaOperand::kScratch;
  DType dtype = DType::kF32;
  Expr offset;                // In elements, as are the strides.
  std::vector<Expr> strides;  // For each of the kernel's axes.

  CudaOperand MemoryAt(Symbols symbols) const;
  // The stride of `axes` taken as one axis, if they step evenly as one.
  std::optional<Expr> MergedStride(const Kernel& kernel,
                                   absl::Span<const int> axes) const;
};

// These give nothing unless the access has an even stride on every axis, and
// none that is negative. A node must be a bare load.
std::optional<StridedArray> LoadedArray(const Kernel& kernel, NodeId node);
std::optional<StridedArray> StoredArray(const Kernel& kernel,
                                        const Store& store);

// The operand of a cast to `dtype`; or else the node itself.
NodeId WithoutCastTo(const Kernel& kernel, NodeId node, DType dtype);

class Staging {
 public:
  // `label` starts the labels of the phases.
  Staging(const Study& study, std::string label);

  // Writes an operand over `axes`, in row-major order, ahead of the call.
  StridedArray StageOperand(NodeId operand, const std::vector<int>& axes);
  // Has the call leave the main node's value as `dtype`, for the epilogue.
  StridedArray StageResult(DType dtype);

  // `call` gives nothing where the library should not be used.
  Method Finish(std::function<std::optional<CudaCommand>(Symbols)> call) &&;

 private:
  StridedArray Reserve(DType dtype, const std::vector<int>& axes);

  const Study& study_;
  std::string label_;
  Method method_;
  std::vector<Expr> runs_;  // By phase.
  int staged_operands_ = 0;
  Expr scratch_units_;
};

}  // namespace sirocco::cuda_contraction
