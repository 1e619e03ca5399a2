#include "kernels/cuda/ptx.h"

#include <llvm-c/BitReader.h>
#include <llvm-c/Linker.h>

#include <filesystem>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/llvm_pipeline.h"
#include "kernels/llvm_util.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

constexpr char kRemedy[] =
    "install it with `pip install triton` or with the CUDA toolkit";

// Under a place that is given. The last are those of NVIDIA's and Triton's
// wheels.
constexpr const char* kLibdevicePaths[] = {
    "",
    "/libdevice.10.bc",
    "/nvvm/libdevice/libdevice.10.bc",
    "/nvidia/cu13/nvvm/libdevice/libdevice.10.bc",
    "/nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc",
    "/triton/backends/nvidia/lib/libdevice.10.bc"};

// Reflection must fold libdevice's switches before anything else looks at it.
// The code generator adds its own passes over addresses: separate-const-offset,
// straight-line strength reduction and the load and store vectoriser.
constexpr char kPasses[] =
    "nvvm-reflect,always-inline,globaldce,function(nvvm-intr-range,sroa,"
    "early-cse,simplifycfg,instcombine<no-verify-fixpoint>,"
    "infer-address-spaces,loop-mssa(licm),gvn,simplifycfg)";

// The newest architecture whose instructions we use that `sm` can run.
absl::StatusOr<int> PtxArchitecture(int sm) {
  for (const int known : {90, 89, 86, 80}) {
    if (sm >= known) return known;
  }
  return absl::UnimplementedError(
      absl::StrCat("this GPU has compute capability ", sm / 10, ".", sm % 10,
                   "; Sirocco needs 8.0 or later"));
}

std::vector<LLVMValueRef> Functions(LLVMModuleRef module) {
  std::vector<LLVMValueRef> functions;
  for (LLVMValueRef function = LLVMGetFirstFunction(module);
       function != nullptr; function = LLVMGetNextFunction(function)) {
    functions.push_back(function);
  }
  return functions;
}

// The name of a libdevice function that `module` lacks, or nothing.
std::string MissingFunction(const Module& module) {
  for (LLVMValueRef function : Functions(module.get())) {
    if (LLVMIsDeclaration(function) != 0 &&
        absl::StartsWith(NameOf(function), "__nv_")) {
      return std::string(NameOf(function));
    }
  }
  return "";
}

absl::Status BadLibdevice(const std::string& path, absl::string_view cause) {
  return absl::FailedPreconditionError(absl::StrCat(
      "cannot use ", path, " as NVIDIA's libdevice: ", cause, "; ", kRemedy));
}

// What `instruction` asks of __nvvm_reflect, if it calls that.
absl::string_view ReflectedKey(LLVMValueRef instruction) {
  if (LLVMIsACallInst(instruction) == nullptr ||
      NameOf(LLVMGetCalledValue(instruction)) != "__nvvm_reflect") {
    return "";
  }
  LLVMValueRef key = LLVMGetOperand(instruction, 0);
  while (LLVMIsAConstantExpr(key) != nullptr) key = LLVMGetOperand(key, 0);
  if (LLVMIsAGlobalVariable(key) == nullptr) return "";
  size_t size = 0;
  return LLVMGetAsString(LLVMGetInitializer(key), &size);
}

// libdevice asks the whole module whether to flush denormals. Its fast
// functions alone must do so, since fast math is chosen for each operation.
void FlushDenormalsIn(LLVMValueRef function) {
  for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function);
       block != nullptr; block = LLVMGetNextBasicBlock(block)) {
    for (LLVMValueRef call = LLVMGetFirstInstruction(block); call != nullptr;
         call = LLVMGetNextInstruction(call)) {
      if (ReflectedKey(call) == "__CUDA_FTZ") {
        LLVMReplaceAllUsesWith(call, LLVMConstInt(LLVMTypeOf(call), 1, 0));
      }
    }
  }
}

// Reads only the bodies that are called.
absl::Status LinkLibdevice(Module& module, const std::string& path) {
  const std::string needed = MissingFunction(module);
  if (needed.empty()) return absl::OkStatus();
  if (path.empty()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "this kernel calls ", needed,
        ", but NVIDIA's libdevice.10.bc was not found; ", kRemedy));
  }
  LLVMMemoryBufferRef buffer = nullptr;
  char* message = nullptr;
  if (LLVMCreateMemoryBufferWithContentsOfFile(path.c_str(), &buffer,
                                               &message) != 0) {
    return BadLibdevice(path, TakeMessage(message));
  }
  const Diagnostics diagnostics(module.context());
  LLVMModuleRef library = nullptr;
  if (LLVMGetBitcodeModuleInContext2(module.context(), buffer, &library) != 0) {
    LLVMDisposeMemoryBuffer(buffer);
    return BadLibdevice(path, diagnostics.errors());
  }
  LLVMSetTarget(library, LLVMGetTarget(module.get()));
  LLVMSetDataLayout(library, LLVMGetDataLayoutStr(module.get()));
  for (LLVMValueRef function : Functions(library)) {
    if (LLVMGetLinkage(function) == LLVMExternalLinkage &&
        LLVMIsDeclaration(function) == 0) {
      LLVMSetLinkage(function, LLVMLinkOnceODRLinkage);
    }
  }
  if (LLVMLinkModules2(module.get(), library) != 0) {
    return BadLibdevice(path, diagnostics.errors());
  }
  for (LLVMValueRef function : Functions(module.get())) {
    if (LLVMGetLinkage(function) == LLVMLinkOnceODRLinkage) {
      LLVMSetLinkage(function, LLVMInternalLinkage);
    }
    if (absl::StartsWith(NameOf(function), "__nv_fast_")) {
      FlushDenormalsIn(function);
    }
  }
  const std::string missing = MissingFunction(module);
  if (missing.empty()) return absl::OkStatus();
  return BadLibdevice(path, absl::StrCat("it does not define ", missing));
}

}  // namespace

absl::StatusOr<std::string> FindLibdevice(absl::Span<const std::string> paths) {
  std::vector<std::string> places(paths.begin(), paths.end());
  places.insert(places.end(),
                {"/usr/local/cuda", "/opt/cuda", "/usr/lib/cuda"});
  for (const std::string& place : places) {
    if (place.empty()) continue;
    for (const char* rest : kLibdevicePaths) {
      std::error_code error;
      if (std::filesystem::is_regular_file(place + rest, error)) {
        return place + rest;
      }
    }
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "NVIDIA's libdevice.10.bc, which GPU math needs, is in none of ",
      absl::StrJoin(places, ", "), "; ", kRemedy));
}

absl::StatusOr<std::string> CompileToPtx(Module module,
                                         const CudaMachine& machine,
                                         const std::string& libdevice) {
  SIROCCO_ASSIGN_OR_RETURN(const int sm, PtxArchitecture(machine.sm));
  return RunLlvm(
      std::move(module),
      {.triple = "nvptx64-nvidia-cuda",
       .cpu = absl::StrCat("sm_", sm),
       // The first version that takes more than 4 KB of parameters: CUDA 12.1.
       .features = "+ptx81",
       .passes = kPasses,
       .assembly = true,
       .prepare = [&](Module& ready) {
         return LinkLibdevice(ready, libdevice);
       }});
}

}  // namespace sirocco
