// The ways to run attention on a GPU, in the order in which they are tried.
#pragma once

#include <cstdint>

#include "kernels/cuda/contraction.h"

namespace sirocco::cuda_contraction {

enum AttentionOperand : uint8_t { kQuery, kKey, kValue, kBias };

// Matrix units, for brief work on many query rows in half precision.
MethodFamily UnitAttentionMethods;
// cuDNN, for many query rows in half precision.
MethodFamily CudnnMethods;
// Tiles in shared memory, for many query rows and a static head size that fits.
MethodFamily TiledAttentionMethods;
// Streams the keys and values past a few query rows. It serves any sizes.
MethodFamily DecodeMethods;

// Whether cuDNN has kernels for the dtypes and, at the hints, the head sizes.
bool SuitsCudnn(const Kernel& kernel);
// Whether it would also do the whole kernel, with no generated grid.
bool IsOneCudnnCall(const Kernel& kernel);

}  // namespace sirocco::cuda_contraction
