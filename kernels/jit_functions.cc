#include "kernels/jit_functions.h"

#include <llvm-c/Core.h>
#include <llvm-c/Object.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "kernels/llvm_util.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

// Each address counts from the start of the code's section.
std::vector<JitFunction> ListFunctions(LLVMBinaryRef binary) {
  LLVMSymbolIteratorRef symbol = LLVMObjectFileCopySymbolIterator(binary);
  LLVMSectionIteratorRef section = LLVMObjectFileCopySectionIterator(binary);
  const absl::Cleanup dispose = [&] {
    LLVMDisposeSectionIterator(section);
    LLVMDisposeSymbolIterator(symbol);
  };
  std::vector<JitFunction> functions;
  for (; LLVMObjectFileIsSymbolIteratorAtEnd(binary, symbol) == 0;
       LLVMMoveToNextSymbol(symbol)) {
    if (LLVMGetSymbolSize(symbol) == 0) continue;
    LLVMMoveToContainingSection(section, symbol);
    const absl::string_view home = LLVMGetSectionName(section);
    if (home != ".text" && home != ".ltext") continue;
    functions.push_back({LLVMGetSymbolName(symbol),
                         LLVMGetSymbolAddress(symbol),
                         LLVMGetSymbolSize(symbol)});
  }
  return functions;
}

}  // namespace

absl::StatusOr<std::vector<JitFunction>> FunctionsOf(const CpuObject& object,
                                                     const JitCode& code) {
  LLVMMemoryBufferRef buffer = LLVMCreateMemoryBufferWithMemoryRange(
      object.elf.data(), object.elf.size(), "kernels", 0);
  const absl::Cleanup free_buffer = [&] { LLVMDisposeMemoryBuffer(buffer); };
  char* error = nullptr;
  LLVMBinaryRef binary = LLVMCreateBinary(buffer, nullptr, &error);
  if (binary == nullptr) return absl::InternalError(TakeMessage(error));
  const absl::Cleanup free_binary = [&] { LLVMDisposeBinary(binary); };

  std::vector<JitFunction> functions = ListFunctions(binary);
  const auto exported = std::ranges::find_first_of(functions, object.exports,
                                                   {}, &JitFunction::name);
  if (exported == functions.end()) return std::vector<JitFunction>();
  SIROCCO_ASSIGN_OR_RETURN(void* address, code.Find(exported->name));
  const auto base = reinterpret_cast<uintptr_t>(address) - exported->address;
  for (JitFunction& function : functions) function.address += base;
  return functions;
}

}  // namespace sirocco
