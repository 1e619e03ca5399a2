#include "kernels/jit.h"

#include <llvm-c/LLJIT.h>
#include <llvm-c/Orc.h>
#include <llvm-c/TargetMachine.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/host_symbols.h"
#include "kernels/llvm_pipeline.h"
#include "kernels/llvm_util.h"
#include "kernels/loop_counters.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

constexpr char kTriple[] = "x86_64-unknown-linux-gnu";

// Schedules vectorise and unroll by themselves, so this only tidies up.
constexpr char kPasses[] =
    "always-inline,function(sroa,early-cse,simplifycfg,"
    "instcombine<no-verify-fixpoint>,loop-mssa(licm),simplifycfg)";

LlvmPipeline CpuPipeline(const JitOptions& options, bool assembly) {
  return {.triple = kTriple,
          .cpu = options.cpu,
          .features = options.features,
          .passes = kPasses,
          .assembly = assembly,
          .keeps_machine = true,
          .finish = HideLoopCounters};
}

std::vector<std::string> Exports(const Module& module) {
  std::vector<std::string> names;
  const auto add = [&](LLVMValueRef global) {
    if (LLVMIsDeclaration(global) == 0 &&
        LLVMGetLinkage(global) == LLVMExternalLinkage) {
      names.emplace_back(NameOf(global));
    }
  };
  for (LLVMValueRef function = LLVMGetFirstFunction(module.get());
       function != nullptr; function = LLVMGetNextFunction(function)) {
    add(function);
  }
  for (LLVMValueRef variable = LLVMGetFirstGlobal(module.get());
       variable != nullptr; variable = LLVMGetNextGlobal(variable)) {
    add(variable);
  }
  return names;
}

// Failing on an unknown name keeps the linker from searching the process.
LLVMErrorRef DefineImports(LLVMOrcDefinitionGeneratorRef /*generator*/,
                           void* symbols, LLVMOrcLookupStateRef* /*state*/,
                           LLVMOrcLookupKind /*kind*/,
                           LLVMOrcJITDylibRef library,
                           LLVMOrcJITDylibLookupFlags /*flags*/,
                           LLVMOrcCLookupSet wanted, size_t count) {
  const auto& extras = *static_cast<const SymbolTable*>(symbols);
  std::vector<LLVMOrcCSymbolMapPair> found;
  for (const auto& element : absl::MakeSpan(wanted, count)) {
    const char* name = LLVMOrcSymbolStringPoolEntryStr(element.Name);
    const auto extra = extras.find(name);
    void* address =
        extra != extras.end() ? extra->second : FindHostSymbol(name);
    if (address == nullptr) {
      return LLVMCreateStringError(
          absl::StrCat("generated code needs the unknown symbol ", name)
              .c_str());
    }
    found.push_back({element.Name,
                     {reinterpret_cast<LLVMOrcExecutorAddress>(address),
                      {LLVMJITSymbolGenericFlagsExported, 0}}});
  }
  for (const auto& pair : found) LLVMOrcRetainSymbolStringPoolEntry(pair.Name);
  LLVMOrcMaterializationUnitRef unit =
      LLVMOrcAbsoluteSymbols(found.data(), found.size());
  LLVMErrorRef error = LLVMOrcJITDylibDefine(library, unit);
  if (error != nullptr) LLVMOrcDisposeMaterializationUnit(unit);
  return error;
}

void KeepLinkError(void* errors, LLVMErrorRef error) {
  absl::StrAppend(static_cast<std::string*>(errors), TakeError(error).message(),
                  "; ");
}

}  // namespace

JitOptions JitOptions::ForHost() {
  return {.cpu = TakeMessage(LLVMGetHostCPUName()),
          .features = TakeMessage(LLVMGetHostCPUFeatures())};
}

absl::StatusOr<std::unique_ptr<JitCode>> JitCode::Load(
    const CpuObject& object, const SymbolTable& symbols) {
  // It only links, so it is spared from finding out what this CPU has.
  SIROCCO_ASSIGN_OR_RETURN(LLVMTargetMachineRef machine,
                           CreateMachine({.triple = kTriple}));
  LLVMOrcLLJITBuilderRef builder = LLVMOrcCreateLLJITBuilder();
  LLVMOrcLLJITBuilderSetJITTargetMachineBuilder(
      builder, LLVMOrcJITTargetMachineBuilderCreateFromTargetMachine(machine));
  std::unique_ptr<JitCode> code(new JitCode);
  SIROCCO_RETURN_IF_ERROR(TakeError(LLVMOrcCreateLLJIT(&code->jit_, builder)));
  LLVMOrcExecutionSessionSetErrorReporter(
      LLVMOrcLLJITGetExecutionSession(code->jit_), KeepLinkError,
      &code->link_errors_);
  LLVMOrcJITDylibRef library = LLVMOrcLLJITGetMainJITDylib(code->jit_);
  // All linking happens below, so `symbols` lives long enough.
  LLVMOrcJITDylibAddGenerator(
      library, LLVMOrcCreateCustomCAPIDefinitionGenerator(
                   DefineImports, const_cast<SymbolTable*>(&symbols), nullptr));
  SIROCCO_RETURN_IF_ERROR(TakeError(LLVMOrcLLJITAddObjectFile(
      code->jit_, library,
      LLVMCreateMemoryBufferWithMemoryRangeCopy(
          object.elf.data(), object.elf.size(), "kernels"))));
  for (const std::string& name : object.exports) {
    LLVMOrcExecutorAddress address = 0;
    const absl::Status status =
        TakeError(LLVMOrcLLJITLookup(code->jit_, &address, name.c_str()));
    if (!status.ok()) {
      return absl::InternalError(
          absl::StrCat(code->link_errors_, status.message()));
    }
    code->exports_[name] = reinterpret_cast<void*>(address);
  }
  return code;
}

JitCode::~JitCode() {
  if (jit_ != nullptr) TakeError(LLVMOrcDisposeLLJIT(jit_)).IgnoreError();
}

absl::StatusOr<void*> JitCode::Find(absl::string_view name) const {
  const auto found = exports_.find(name);
  if (found == exports_.end()) {
    return absl::InternalError(
        absl::StrCat("the compiled module does not define ", name));
  }
  return found->second;
}

absl::StatusOr<CpuObject> CompileToObject(Module module,
                                          const JitOptions& options) {
  CpuObject object = {.exports = Exports(module)};
  SIROCCO_ASSIGN_OR_RETURN(
      object.elf,
      RunLlvm(std::move(module), CpuPipeline(options, /*assembly=*/false)));
  return object;
}

absl::StatusOr<std::unique_ptr<JitCode>> CompileForCpu(
    Module module, const JitOptions& options) {
  SIROCCO_ASSIGN_OR_RETURN(const CpuObject object,
                           CompileToObject(std::move(module), options));
  return JitCode::Load(object, options.symbols);
}

absl::StatusOr<std::string> CpuAssembly(Module module,
                                        const JitOptions& options) {
  return RunLlvm(std::move(module), CpuPipeline(options, /*assembly=*/true));
}

}  // namespace sirocco
