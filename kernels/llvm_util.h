// Owners for what LLVM's C API hands back.
#pragma once

#include <llvm-c/Core.h>
#include <llvm-c/Error.h>

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace sirocco {

// Each frees its argument, which may be null.
std::string TakeMessage(char* message);
std::string TakeBuffer(LLVMMemoryBufferRef buffer);
absl::Status TakeError(LLVMErrorRef error);

absl::string_view NameOf(LLVMValueRef value);
// A flag such as "nounwind", or one with a number such as "align".
LLVMAttributeRef MakeAttribute(LLVMContextRef context, absl::string_view name,
                               uint64_t value = 0);

// While it lives, errors in `context` are kept here. With no such handler, LLVM
// prints them and exits.
class Diagnostics {
 public:
  explicit Diagnostics(LLVMContextRef context);
  Diagnostics(const Diagnostics&) = delete;
  Diagnostics& operator=(const Diagnostics&) = delete;
  ~Diagnostics();

  const std::string& errors() const { return errors_; }

 private:
  LLVMContextRef context_;
  LLVMDiagnosticHandler outer_handler_;
  void* outer_state_;
  std::string errors_;
};

}  // namespace sirocco
