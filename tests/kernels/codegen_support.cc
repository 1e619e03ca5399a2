#include "tests/kernels/codegen_support.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "gtest/gtest.h"
#include "kernels/cuda/ptx.h"
#include "tests/support/guarded_memory.h"

namespace sirocco {

const std::vector<TestCpu>& TestCpus() {
  static const std::vector<TestCpu> kCpus = {
      {"x86-64", {}, 4, 16, true},
      {"x86-64-v3",
       {.fma = true, .f16c = true},
       8,
       4,
       __builtin_cpu_supports("x86-64-v3") != 0},
      {"x86-64-v4",
       {.fma = true, .f16c = true, .avx512 = true},
       16,
       1,
       __builtin_cpu_supports("x86-64-v4") != 0},
  };
  return kCpus;
}

std::unique_ptr<JitCode> CompileOrFail(Module module,
                                       const JitOptions& options) {
  auto code = CompileForCpu(std::move(module), options);
  EXPECT_TRUE(code.ok()) << code.status();
  return code.ok() ? *std::move(code) : nullptr;
}

std::string PtxOrFail(Module module, int sm) {
  const auto ptx = CompileToPtx(std::move(module), {.sm = sm},
                                std::getenv("SIROCCO_TEST_LIBDEVICE"));
  EXPECT_TRUE(ptx.ok()) << ptx.status();
  return ptx.value_or("");
}

void AddMap(Module& module, const std::string& name,
            absl::Span<const DType> inputs, int lanes, const MapBody& body) {
  CodeBuilder code(module, name, {{.is_pointer = true}, {}});
  code.For(code.Int(0), code.parameter(1), lanes, [&](Value i) {
    std::vector<Value> operands;
    const auto next_array = [&](DType dtype) {
      return code.Offset(
          code.LoadPointer(code.parameter(0), operands.size(), dtype), i);
    };
    for (const DType dtype : inputs) {
      operands.push_back(code.Load(next_array(dtype), lanes));
    }
    const Value result = code.Splat(body(operands), lanes);
    code.Write(next_array(result.dtype), result);
  });
}

void AddGpuMap(Module& module, const std::string& name,
               absl::Span<const DType> inputs, int lanes, const MapBody& body) {
  const std::vector<CodeBuilder::Parameter> parameters(
      inputs.size() + 1, {.is_pointer = true, .address_space = 1});
  CodeBuilder code(module, name, parameters);
  LLVMSetFunctionCallConv(code.function(), LLVMPTXKernelCallConv);
  std::vector<Value> operands;
  for (const DType dtype : inputs) {
    operands.push_back(code.Load(
        CodeBuilder::PointerAs(code.parameter(operands.size()), dtype), lanes));
  }
  code.Write(code.parameter(operands.size()), body(operands));
}

double UlpError(double actual, double exact, DType dtype) {
  const double rounded = Scalar::FromDouble(exact, dtype).ToDouble();
  if (std::isnan(exact) || std::isnan(actual)) {
    return std::isnan(exact) == std::isnan(actual) ? 0 : HUGE_VAL;
  }
  if (std::signbit(actual) != std::signbit(exact)) return HUGE_VAL;
  if (std::isinf(rounded) || exact == 0) {
    return actual == rounded ? 0 : HUGE_VAL;
  }
  const bool single = dtype == DType::kF32;
  const int exponent = std::max(std::ilogb(exact), single ? -126 : -1022);
  return std::ldexp(std::abs(actual - exact), (single ? 23 : 52) - exponent);
}

GuardedMemory::GuardedMemory()
    : begin_(reinterpret_cast<uint8_t*>(
          MapGuarded(kBytes, GuardedEnd::kFront, 1))) {}

GuardedMemory::~GuardedMemory() {
  UnmapGuarded(reinterpret_cast<std::byte*>(begin_), kBytes);
}

}  // namespace sirocco
