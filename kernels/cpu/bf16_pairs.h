// The dot product of pairs of bf16 values, as AVX512-BF16 has it.
#pragma once

#include "kernels/cpu/cpu_kernel.h"

namespace sirocco {

// Each f32 lane of `a` and `b` holds the bits of two bf16 values. Adds the
// product of the second ones to `sum`, and then that of the first ones,
// rounding each time. Denormal operands and results count as zero.
Value AddPairProducts(const CpuMachine& machine, Value a, Value b, Value sum);

}  // namespace sirocco
