// The schedules for kernels that combine over inner axes.
#pragma once

#include "kernels/cuda/variants.h"

namespace sirocco {

// Rows, columns and full reductions, of one pass or several. The order of
// combining is fixed by the sizes, so a call gives the same bits each time.
CudaStrategy ReductionStrategy;
CudaStrategy ScanStrategy;

}  // namespace sirocco
