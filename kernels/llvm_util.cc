#include "kernels/llvm_util.h"

#include "absl/strings/str_cat.h"

namespace sirocco {
namespace {

void KeepError(LLVMDiagnosticInfoRef info, void* errors) {
  if (LLVMGetDiagInfoSeverity(info) != LLVMDSError) return;
  auto* text = static_cast<std::string*>(errors);
  absl::StrAppend(text, text->empty() ? "" : "; ",
                  TakeMessage(LLVMGetDiagInfoDescription(info)));
}

}  // namespace

std::string TakeMessage(char* message) {
  if (message == nullptr) return "";
  std::string text = message;
  LLVMDisposeMessage(message);
  return text;
}

std::string TakeBuffer(LLVMMemoryBufferRef buffer) {
  if (buffer == nullptr) return "";
  std::string bytes(LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer));
  LLVMDisposeMemoryBuffer(buffer);
  return bytes;
}

absl::Status TakeError(LLVMErrorRef error) {
  if (error == nullptr) return absl::OkStatus();
  char* message = LLVMGetErrorMessage(error);
  absl::Status status = absl::InternalError(absl::StrCat("LLVM: ", message));
  LLVMDisposeErrorMessage(message);
  return status;
}

absl::string_view NameOf(LLVMValueRef value) {
  size_t size = 0;
  const char* name = LLVMGetValueName2(value, &size);
  return {name, size};
}

LLVMAttributeRef MakeAttribute(LLVMContextRef context, absl::string_view name,
                               uint64_t value) {
  return LLVMCreateEnumAttribute(
      context, LLVMGetEnumAttributeKindForName(name.data(), name.size()),
      value);
}

Diagnostics::Diagnostics(LLVMContextRef context)
    : context_(context),
      outer_handler_(LLVMContextGetDiagnosticHandler(context)),
      outer_state_(LLVMContextGetDiagnosticContext(context)) {
  LLVMContextSetDiagnosticHandler(context_, KeepError, &errors_);
}

Diagnostics::~Diagnostics() {
  LLVMContextSetDiagnosticHandler(context_, outer_handler_, outer_state_);
}

}  // namespace sirocco
