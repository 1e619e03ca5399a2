// Lets a kernel whose machine code exists be scheduled without being emitted.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "kernels/cpu/cpu_kernel.h"

namespace sirocco {

// Says that the function has been compiled before.
void DeclareCpuFunction(Module& module, const std::string& name);

// Adds a CpuFunction to `module`, unless it was declared. So `emit` must decide
// nothing that the schedule's plan depends on.
void DefineCpuFunction(Module& module, const std::string& name,
                       const Kernel& kernel, const CpuMachine& machine,
                       absl::FunctionRef<void(CpuFunctionBuilder&)> emit);

}  // namespace sirocco
