// Has NVIDIA's assembler judge a module.
#pragma once

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "kernels/cuda/cuda_kernel.h"

namespace sirocco::cuda_double {

// Compiles the module to PTX and runs ptxas for sm_80 and sm_90; with dependent
// launch, for sm_90 alone. Fails on a spill, and on a stack frame that
// libdevice's slow paths do not account for. PTX that has passed is remembered
// in the folder `assembled_ptx` beside the test program.
absl::Status Assemble(absl::string_view bitcode, const CudaMachine& machine);

}  // namespace sirocco::cuda_double
