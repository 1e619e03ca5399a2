// Compiles a module bound for NVPTX into code that the Engine runs.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/code_builder.h"
#include "kernels/jit.h"
#include "tests/cuda_double/engine.h"

namespace sirocco::cuda_double {

struct CpuModule {
  std::unique_ptr<JitCode> code;
  std::vector<CpuKernel> kernels;
};

// Unimplemented if the module uses a GPU operation that the double lacks.
absl::StatusOr<CpuModule> CompileGpuModule(Module module);

}  // namespace sirocco::cuda_double
