#include "kernels/cpu/cpu_function.h"

#include <array>

namespace sirocco {

void DeclareCpuFunction(Module& module, const std::string& name) {
  std::array parameters = {LLVMPointerTypeInContext(module.context(), 0),
                           LLVMInt64TypeInContext(module.context())};
  LLVMAddFunction(module.get(), name.c_str(),
                  LLVMFunctionType(LLVMVoidTypeInContext(module.context()),
                                   parameters.data(), parameters.size(),
                                   /*IsVarArg=*/0));
}

void DefineCpuFunction(Module& module, const std::string& name,
                       const Kernel& kernel, const CpuMachine& machine,
                       absl::FunctionRef<void(CpuFunctionBuilder&)> emit) {
  if (LLVMGetNamedFunction(module.get(), name.c_str()) != nullptr) return;
  CpuFunctionBuilder function(module, name, kernel, machine);
  emit(function);
}

}  // namespace sirocco
