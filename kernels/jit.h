// Turns a module into machine code in this process. Everything here may be
// called from many threads at once.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "kernels/code_builder.h"

struct LLVMOrcOpaqueLLJIT;

namespace sirocco {

using SymbolTable = absl::flat_hash_map<std::string, void*>;

struct JitOptions {
  // LLVM's names, such as "x86-64-v3" and "+avx2,+fma".
  std::string cpu = "x86-64";
  std::string features;
  // What the code may call, beside the functions of kernels/host_symbols.h.
  SymbolTable symbols;

  // This machine's processor, with all of its features.
  static JitOptions ForHost();
};

// Machine code that is not yet loaded, and so holds no address.
struct CpuObject {
  std::string elf;
  std::vector<std::string> exports;
};

// Loaded code. Destroying it frees the code.
class JitCode {
 public:
  static absl::StatusOr<std::unique_ptr<JitCode>> Load(
      const CpuObject& object, const SymbolTable& symbols = {});
  JitCode(const JitCode&) = delete;
  JitCode& operator=(const JitCode&) = delete;
  ~JitCode();

  // The address of a function or variable with external linkage.
  absl::StatusOr<void*> Find(absl::string_view name) const;

 private:
  JitCode() = default;

  LLVMOrcOpaqueLLJIT* jit_ = nullptr;
  SymbolTable exports_;
  std::string link_errors_;
};

// Each sets the module's triple and data layout, and verifies it first.
absl::StatusOr<CpuObject> CompileToObject(Module module,
                                          const JitOptions& options);
absl::StatusOr<std::unique_ptr<JitCode>> CompileForCpu(
    Module module, const JitOptions& options);
absl::StatusOr<std::string> CpuAssembly(Module module,
                                        const JitOptions& options);

}  // namespace sirocco
