#include <llvm-c/Analysis.h>
#include <llvm-c/BitReader.h>
#include <llvm-c/BitWriter.h>

#include <exception>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/code_builder.h"
#include "kernels/llvm_util.h"

namespace sirocco {

Module::Module(const std::string& name)
    : context_(LLVMContextCreate()),
      module_(LLVMModuleCreateWithNameInContext(name.c_str(), context_)) {}

absl::StatusOr<Module> Module::FromBitcode(absl::string_view bitcode) {
  Module module;
  module.context_ = LLVMContextCreate();
  const Diagnostics diagnostics(module.context_);
  LLVMMemoryBufferRef buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(
      bitcode.data(), bitcode.size(), "bitcode");
  const bool failed =
      LLVMParseBitcodeInContext2(module.context_, buffer, &module.module_) != 0;
  LLVMDisposeMemoryBuffer(buffer);
  if (failed) {
    return absl::InvalidArgumentError(
        absl::StrCat("not LLVM bitcode: ", diagnostics.errors()));
  }
  return module;
}

Module::Module(Module&& other) noexcept
    : context_(std::exchange(other.context_, nullptr)),
      module_(std::exchange(other.module_, nullptr)),
      failure_(std::move(other.failure_)) {}

Module::~Module() {
  // LLVM undoes nothing when an exception passes through it, as bad_alloc may.
  if (std::uncaught_exceptions() > 0) return;
  if (module_ != nullptr) LLVMDisposeModule(module_);
  if (context_ != nullptr) LLVMContextDispose(context_);
}

absl::Status Module::Verify() const {
  if (!failure_.ok()) return failure_;
  char* message = nullptr;
  const bool broken =
      LLVMVerifyModule(module_, LLVMReturnStatusAction, &message) != 0;
  const std::string text = TakeMessage(message);
  if (broken) {
    return absl::InternalError(absl::StrCat("invalid LLVM IR: ", text));
  }
  return absl::OkStatus();
}

std::string Module::ToString() const {
  return TakeMessage(LLVMPrintModuleToString(module_));
}

std::string Module::ToBitcode() const {
  return TakeBuffer(LLVMWriteBitcodeToMemoryBuffer(module_));
}

void Module::Abandon() {
  context_ = nullptr;
  module_ = nullptr;
}

}  // namespace sirocco
