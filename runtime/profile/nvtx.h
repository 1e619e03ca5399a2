// Shows kernels to NVIDIA's profilers.
#pragma once

#include <memory>

#include "runtime/profile/profiler.h"

namespace sirocco {

// The ranges do nothing unless such a tool started the process.
std::shared_ptr<const Ranges> MakeNvtxRanges();

}  // namespace sirocco
