// The ways to run a matmul on a GPU, in the order in which they are tried.
#pragma once

#include "kernels/cuda/contraction.h"

namespace sirocco::cuda_contraction {

// cuDNN, for a kernel that says that it is a convolution.
MethodFamily ConvolutionMethods;
// A few rows, or a few columns, against an operand that is streamed once.
MethodFamily MatvecMethods;
// Matrix units, for brief products of halves that are contiguous along k.
MethodFamily UnitMatmulMethods;
// cuBLASLt, unless the product is small.
MethodFamily GemmMethods;
// Tiles in shared memory, for any sizes.
MethodFamily TiledMatmulMethods;

// Whether generated tiles beat the library.
bool IsSmallProduct(int64_t outer_points, int64_t depth);
bool SuitsMatrixUnits(const Kernel& kernel, const CudaMachine& machine);
// Whether the library does the whole kernel, with no generated grid.
bool IsOneGemm(const Kernel& kernel);

}  // namespace sirocco::cuda_contraction
