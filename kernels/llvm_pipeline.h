// The way from a module to an object file or assembly, for either target.
#pragma once

#include <llvm-c/TargetMachine.h>

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/code_builder.h"

namespace sirocco {

struct LlvmPipeline {
  std::string triple;
  std::string cpu;
  std::string features;
  std::string passes;  // As `opt -passes` takes them.
  bool assembly = false;
  // Whether the next run may use the same machine. A GPU's would only grow.
  bool keeps_machine = false;
  // If set, runs ahead of the passes, once the module has its target.
  std::function<absl::Status(Module&)> prepare;
  // If set, runs after them.
  std::function<void(Module&)> finish;
};

// The caller owns it.
absl::StatusOr<LLVMTargetMachineRef> CreateMachine(
    const LlvmPipeline& pipeline);

// Even an error that LLVM holds to be fatal comes back as a status.
absl::StatusOr<std::string> RunLlvm(Module module,
                                    const LlvmPipeline& pipeline);

}  // namespace sirocco
