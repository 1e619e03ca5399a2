#include "tests/cuda_double/cpu_module.h"

#include <llvm-c/Target.h>

#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "kernels/llvm_util.h"
#include "symbolic/status.h"
#include "tests/cuda_double/rewriter.h"

namespace sirocco::cuda_double {
namespace {

constexpr unsigned kSharedSpace = 3;
constexpr uint64_t kMaxStaticSharedBytes = 48 << 10;

std::vector<LLVMValueRef> DefinedFunctions(const Module& module) {
  std::vector<LLVMValueRef> functions;
  for (LLVMValueRef function = LLVMGetFirstFunction(module.get()); function;
       function = LLVMGetNextFunction(function)) {
    if (!LLVMIsDeclaration(function)) functions.push_back(function);
  }
  return functions;
}

bool IsKernel(LLVMValueRef function) {
  return LLVMGetFunctionCallConv(function) == LLVMPTXKernelCallConv;
}

// A use in a function that is no kernel counts for every kernel.
bool IsUsedBy(LLVMValueRef value, LLVMValueRef kernel) {
  if (LLVMIsAInstruction(value)) {
    LLVMValueRef function =
        LLVMGetBasicBlockParent(LLVMGetInstructionParent(value));
    return function == kernel || !IsKernel(function);
  }
  for (LLVMUseRef use = LLVMGetFirstUse(value); use;
       use = LLVMGetNextUse(use)) {
    if (IsUsedBy(LLVMGetUser(use), kernel)) return true;
  }
  return false;
}

int IntegerAttribute(LLVMValueRef function, absl::string_view name,
                     int otherwise) {
  LLVMAttributeRef attribute = LLVMGetStringAttributeAtIndex(
      function, LLVMAttributeFunctionIndex, name.data(), name.size());
  if (!attribute) return otherwise;
  unsigned size = 0;
  const char* text = LLVMGetStringAttributeValue(attribute, &size);
  int value = 0;
  return absl::SimpleAtoi(absl::string_view(text, size), &value) ? value : -1;
}

uint64_t SizeOf(const Module& module, LLVMTypeRef type) {
  return LLVMABISizeOfType(LLVMGetModuleDataLayout(module.get()), type);
}

std::vector<LLVMValueRef> SharedGlobals(const Module& module) {
  std::vector<LLVMValueRef> globals;
  for (LLVMValueRef global = LLVMGetFirstGlobal(module.get()); global;
       global = LLVMGetNextGlobal(global)) {
    if (LLVMGetPointerAddressSpace(LLVMTypeOf(global)) == kSharedSpace) {
      globals.push_back(global);
    }
  }
  return globals;
}

SharedArray DescribeArray(const Module& module, LLVMValueRef global) {
  return {SizeOf(module, LLVMGlobalGetValueType(global)),
          std::max(LLVMGetAlignment(global), 1U)};
}

absl::StatusOr<CpuKernel> DescribeKernel(const Module& module,
                                         LLVMValueRef function) {
  CpuKernel kernel = {
      .name = std::string(NameOf(function)),
      .required_threads = IntegerAttribute(function, "nvvm.reqntid", 0),
      .max_threads = IntegerAttribute(function, "nvvm.maxntid", 1024)};
  for (unsigned i = 0; i < LLVMCountParams(function); ++i) {
    const int bytes = SizeOf(module, LLVMTypeOf(LLVMGetParam(function, i)));
    if (bytes > 8) {
      return absl::UnimplementedError(
          absl::StrCat(kernel.name, " has a parameter of over 8 bytes"));
    }
    kernel.parameter_bytes.push_back(bytes);
  }
  uint64_t shared_bytes = 0;
  for (LLVMValueRef global : SharedGlobals(module)) {
    SharedArray array = DescribeArray(module, global);
    if (!IsUsedBy(global, function)) array.bytes = 0;
    shared_bytes += array.bytes;
    kernel.shared.arrays.push_back(array);
  }
  if (shared_bytes > kMaxStaticSharedBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat(kernel.name, " has ", shared_bytes,
                     " bytes of static shared memory; the limit is 48 KB"));
  }
  return kernel;
}

// Each array becomes the constant address that SharedMemory knows it by.
void ReplaceSharedGlobals(const Module& module) {
  LLVMTypeRef i64 = LLVMInt64TypeInContext(module.context());
  size_t index = 0;
  for (LLVMValueRef global : SharedGlobals(module)) {
    const uint64_t address =
        SharedMemory::AddressOf(index++, DescribeArray(module, global));
    LLVMReplaceAllUsesWith(
        global,
        LLVMConstIntToPtr(LLVMConstInt(i64, address, 0), LLVMTypeOf(global)));
    LLVMDeleteGlobal(global);
  }
}

// Time goes into the hooks, so optimising the code around them would not pay.
void MakeUnoptimisedHostFunction(const Module& module, LLVMValueRef function) {
  LLVMSetFunctionCallConv(function, LLVMCCallConv);
  constexpr absl::string_view kInline = "alwaysinline";
  LLVMRemoveEnumAttributeAtIndex(
      function, LLVMAttributeFunctionIndex,
      LLVMGetEnumAttributeKindForName(kInline.data(), kInline.size()));
  for (const char* name : {"noinline", "optnone"}) {
    LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                            MakeAttribute(module.context(), name));
  }
}

std::string EntryName(absl::string_view kernel) {
  return absl::StrCat(kernel, ".entry");
}

// Adds what CpuKernel::entry points to.
void AddEntry(Module& module, LLVMValueRef kernel) {
  CodeBuilder code(module, EntryName(NameOf(kernel)), {{.is_pointer = true}});
  std::vector<LLVMValueRef> arguments(LLVMCountParams(kernel));
  for (int i = 0; i < std::ssize(arguments); ++i) {
    arguments[i] =
        LLVMBuildLoad2(code.builder(), LLVMTypeOf(LLVMGetParam(kernel, i)),
                       code.Offset(code.parameter(0), i).ref, "");
  }
  LLVMBuildCall2(code.builder(), LLVMGlobalGetValueType(kernel), kernel,
                 arguments.data(), arguments.size(), "");
}

}  // namespace

absl::StatusOr<CpuModule> CompileGpuModule(Module module) {
  SIROCCO_RETURN_IF_ERROR(module.Verify());
  const std::vector<LLVMValueRef> functions = DefinedFunctions(module);
  CpuModule result;
  for (LLVMValueRef function : functions) {
    if (!IsKernel(function)) continue;
    SIROCCO_ASSIGN_OR_RETURN(result.kernels.emplace_back(),
                             DescribeKernel(module, function));
    AddEntry(module, function);
  }
  ReplaceSharedGlobals(module);
  SIROCCO_ASSIGN_OR_RETURN(Rewritten rewritten, Rewrite(module, functions));
  for (LLVMValueRef function : DefinedFunctions(module)) {
    MakeUnoptimisedHostFunction(module, function);
  }

  JitOptions options = JitOptions::ForHost();
  // These round to bf16 as a GPU does not: they flush denormals.
  options.features += ",-avx512bf16,-avxneconvert";
  options.symbols = std::move(rewritten.symbols);
  SIROCCO_ASSIGN_OR_RETURN(result.code,
                           CompileForCpu(std::move(module), options));
  for (CpuKernel& kernel : result.kernels) {
    SIROCCO_ASSIGN_OR_RETURN(void* entry,
                             result.code->Find(EntryName(kernel.name)));
    kernel.entry = reinterpret_cast<decltype(kernel.entry)>(entry);
    kernel.shared.word_bytes = rewritten.shared_word_bytes;
  }
  return result;
}

}  // namespace sirocco::cuda_double
