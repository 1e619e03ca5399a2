#include "kernels/llvm_pipeline.h"

#include <llvm-c/ErrorHandling.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include <map>
#include <mutex>
#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "kernels/headroom.h"
#include "kernels/llvm_util.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

class FatalLlvmError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// LLVM exits if its handler returns. Unwinding runs none of its destructors, so
// whatever it was working on must never be touched again.
[[noreturn]] void ThrowFatalError(const char* reason) {
  throw FatalLlvmError(reason);
}

absl::Status LlvmError(absl::string_view message) {
  return absl::InternalError(absl::StrCat("LLVM: ", message));
}

// Machines that no thread is using, by what they were made from. Making one for
// an x86 CPU is a good part of compiling a small kernel.
class IdleMachines {
 public:
  absl::StatusOr<LLVMTargetMachineRef> Take(const LlvmPipeline& pipeline) {
    {
      const std::scoped_lock lock(mutex_);
      if (auto idle = machines_.extract(KeyOf(pipeline))) return idle.mapped();
    }
    return CreateMachine(pipeline);
  }

  void Put(const LlvmPipeline& pipeline, LLVMTargetMachineRef machine) {
    constexpr size_t kMostIdle = 8;
    const std::scoped_lock lock(mutex_);
    if (pipeline.keeps_machine && machines_.size() < kMostIdle) {
      machines_.emplace(KeyOf(pipeline), machine);
    } else {
      LLVMDisposeTargetMachine(machine);
    }
  }

 private:
  static std::string KeyOf(const LlvmPipeline& pipeline) {
    return absl::StrCat(pipeline.triple, " ", pipeline.cpu, " ",
                        pipeline.features);
  }

  std::mutex mutex_;
  std::multimap<std::string, LLVMTargetMachineRef> machines_;
};

absl::Status RunPasses(Module& module, const std::string& passes,
                       LLVMTargetMachineRef machine) {
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMErrorRef error =
      LLVMRunPasses(module.get(), passes.c_str(), machine, options);
  LLVMDisposePassBuilderOptions(options);
  return TakeError(error);
}

absl::StatusOr<std::string> Compile(Module& module,
                                    const LlvmPipeline& pipeline,
                                    LLVMTargetMachineRef machine) {
  const Diagnostics diagnostics(module.context());
  LLVMSetTarget(module.get(), pipeline.triple.c_str());
  LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(machine);
  LLVMSetModuleDataLayout(module.get(), layout);
  LLVMDisposeTargetData(layout);
  SIROCCO_RETURN_IF_ERROR(module.Verify());
  if (pipeline.prepare) SIROCCO_RETURN_IF_ERROR(pipeline.prepare(module));
  SIROCCO_RETURN_IF_ERROR(RunPasses(module, pipeline.passes, machine));
  if (pipeline.finish) pipeline.finish(module);

  char* message = nullptr;
  LLVMMemoryBufferRef buffer = nullptr;
  const bool failed = LLVMTargetMachineEmitToMemoryBuffer(
                          machine, module.get(),
                          pipeline.assembly ? LLVMAssemblyFile : LLVMObjectFile,
                          &message, &buffer) != 0;
  std::string output = TakeBuffer(buffer);
  if (failed) return LlvmError(TakeMessage(message));
  if (!diagnostics.errors().empty()) return LlvmError(diagnostics.errors());
  return output;
}

void InitializeLlvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeX86AsmParser();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    LLVMInstallFatalErrorHandler(ThrowFatalError);
  });
}

}  // namespace

absl::StatusOr<LLVMTargetMachineRef> CreateMachine(
    const LlvmPipeline& pipeline) {
  InitializeLlvm();
  LLVMTargetRef target = nullptr;
  char* message = nullptr;
  if (LLVMGetTargetFromTriple(pipeline.triple.c_str(), &target, &message) !=
      0) {
    return LlvmError(TakeMessage(message));
  }
  return LLVMCreateTargetMachine(
      target, pipeline.triple.c_str(), pipeline.cpu.c_str(),
      pipeline.features.c_str(), LLVMCodeGenLevelDefault, LLVMRelocPIC,
      LLVMCodeModelSmall);
}

absl::StatusOr<std::string> RunLlvm(Module module,
                                    const LlvmPipeline& pipeline) {
  SIROCCO_RETURN_IF_ERROR(CheckHeadroom());
  static auto* const idle = new IdleMachines;
  try {
    SIROCCO_ASSIGN_OR_RETURN(LLVMTargetMachineRef machine,
                             idle->Take(pipeline));
    absl::StatusOr<std::string> output = Compile(module, pipeline, machine);
    idle->Put(pipeline, machine);
    return output;
  } catch (const FatalLlvmError& error) {
    module.Abandon();
    return LlvmError(error.what());
  }
}

}  // namespace sirocco
