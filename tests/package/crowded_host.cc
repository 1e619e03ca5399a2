// A host that uses its own shared LLVM, protobuf and Abseil before and after
// Sirocco compiles and runs a graph.
#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>
#include <google/protobuf/struct.pb.h>
#include <llvm-c/Core.h>
#include <llvm-c/ExecutionEngine.h>
#include <llvm-c/Support.h>
#include <sirocco/c_api.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

void Expect(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "failed: %s\n", what);
  std::exit(1);
}

void Check(sirocco_status* status) {
  Expect(status == nullptr, sirocco_status_message(status));
}

// Compiles and calls a function that returns `value`.
int ThroughOwnLlvm(int value) {
  unsigned major = 0;
  LLVMGetVersion(&major, nullptr, nullptr);
  Expect(major == 19, "the host reaches its own LLVM");
  LLVMContextRef context = LLVMContextCreate();
  LLVMModuleRef module = LLVMModuleCreateWithNameInContext("host", context);
  LLVMTypeRef i32 = LLVMInt32TypeInContext(context);
  LLVMValueRef function =
      LLVMAddFunction(module, "f", LLVMFunctionType(i32, nullptr, 0, 0));
  LLVMBuilderRef builder = LLVMCreateBuilderInContext(context);
  LLVMPositionBuilderAtEnd(
      builder, LLVMAppendBasicBlockInContext(context, function, ""));
  LLVMBuildRet(builder, LLVMConstInt(i32, value, 0));
  LLVMDisposeBuilder(builder);
  LLVMExecutionEngineRef engine = nullptr;
  char* error = nullptr;
  Expect(LLVMCreateMCJITCompilerForModule(&engine, module, nullptr, 0,
                                          &error) == 0,
         "the host's LLVM compiles");
  const int result =
      reinterpret_cast<int (*)()>(LLVMGetFunctionAddress(engine, "f"))();
  LLVMDisposeExecutionEngine(engine);
  LLVMContextDispose(context);
  return result;
}

void UseOwnLibraries(int value) {
  google::protobuf::Value message;
  message.set_number_value(ThroughOwnLlvm(value));
  absl::flat_hash_map<std::string, std::string> store;
  store[absl::StrCat("key", value)] = message.SerializeAsString();
  message.Clear();
  Expect(message.ParseFromString(store["key" + std::to_string(value)]) &&
             message.number_value() == value,
         "a value passes through the host's libraries");
}

// Compiles x * x, and calls it.
void UseSirocco() {
  constexpr DLDataType kF32 = {kDLFloat, 32, 1};
  constexpr DLDevice kCpu = {kDLCPU, 0};
  sirocco_runtime* runtime = nullptr;
  Check(sirocco_runtime_new(nullptr, &runtime));
  sirocco_builder* builder = nullptr;
  Check(sirocco_builder_new("square", false, &builder));
  const sirocco_tensor_type type = {kF32, kCpu, 1, {{3}}, {{1}}};
  sirocco_argument x = {.kind = SIROCCO_ARGUMENT_TENSOR};
  Check(sirocco_builder_add_input(builder, "x", &type, -1, &x.tensor));
  const std::array operands = {x, x};
  const sirocco_tensor* results = nullptr;
  size_t count = 0;
  Check(sirocco_builder_call(builder, "mul", {operands.data(), 2}, &results,
                             &count));
  x.tensor = results[0];
  sirocco_program* program = nullptr;
  Check(sirocco_compile(runtime, builder, {&x, 1}, &program));

  std::array<float, 3> input = {1, -2, 3};
  alignas(64) std::array<float, 3> output = {};
  int64_t size = 3;
  int64_t stride = 1;
  const sirocco_value argument = {
      .is_tensor = true,
      .tensor = {input.data(), kCpu, 1, kF32, &size, &stride}};
  const sirocco_host host = {
      .context = output.data(),
      .allocate = [](void* memory, sirocco_value* value) -> sirocco_status* {
        value->owner = value->tensor.data = memory;
        return nullptr;
      },
      .release = [](void*, void*) {},
      .deliver = [](void*, const sirocco_value*, size_t) -> sirocco_status* {
        return nullptr;
      }};
  Check(sirocco_program_run(program, &argument, 1, &host));
  Expect(output == std::array<float, 3>{1, 4, 9}, "Sirocco squares");
  sirocco_program_free(program);
  sirocco_builder_free(builder);
  sirocco_runtime_free(runtime);
}

}  // namespace

int main() {
  // Two LLVMs that share a registry of options or targets abort here.
  const std::array options = {"host", "-x86-asm-syntax=intel"};
  LLVMParseCommandLineOptions(options.size(), options.data(), "");
  LLVMInitializeNativeTarget();
  LLVMInitializeNativeAsmPrinter();
  for (const int value : {7, 8}) {
    UseOwnLibraries(value);
    UseSirocco();
  }
  UseOwnLibraries(9);
}
