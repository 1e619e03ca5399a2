// The schedules for kernels with no inner axes, scatters included.
#pragma once

#include "kernels/cuda/variants.h"

namespace sirocco {

// Threads walk the domain as one flat array.
CudaStrategy PointwiseStrategy;

// Blocks take tiles, and turn transposed operands around in shared memory. Only
// for a kernel of which HasTransposedOperands is true.
CudaStrategy TransposeStrategy;
bool HasTransposedOperands(const Kernel& kernel);

}  // namespace sirocco
