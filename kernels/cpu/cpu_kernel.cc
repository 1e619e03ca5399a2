#include "kernels/cpu/cpu_kernel.h"

#include <unistd.h>

#include <array>
#include <cstddef>
#include <limits>

namespace sirocco {
namespace {

CpuMachine::Isa BestIsa() {
  if (__builtin_cpu_supports("x86-64-v4")) return CpuMachine::Isa::kAvx512;
  if (__builtin_cpu_supports("x86-64-v3")) return CpuMachine::Isa::kAvx2;
  return CpuMachine::Isa::kGeneric;
}

int64_t CacheBytes(int name, int64_t typical) {
  const int64_t bytes = sysconf(name);
  return bytes > 0 ? bytes : typical;
}

int NativeMaskBytes(CpuMachine::Isa isa) {
  if (isa == CpuMachine::Isa::kGeneric) return std::numeric_limits<int>::max();
  return isa == CpuMachine::Isa::kAvx512 ? 1 : 4;
}

constexpr std::array<CodeBuilder::Parameter, 2> kParameters = {
    {{.is_pointer = true}, {}}};

// The pointer at byte `offset` of the function's CpuTaskArguments.
Value Argument(CodeBuilder& code, size_t offset, DType dtype = DType::kI64) {
  return code.LoadPointer(code.parameter(0), offset / sizeof(void*), dtype);
}

Value LoadInteger(CodeBuilder& code, Value array, int index) {
  return code.Load(code.Offset(array, index), 1, {.invariant = true});
}

// Keeps the task's first fault.
void ReportFault(CodeBuilder& code, int fault, Value culprit) {
  const Value slot = Argument(code, offsetof(CpuTaskArguments, fault));
  code.If(code.Load(slot) == 0, [&] {
    code.Write(slot, code.Int(fault + 1));
    code.Write(code.Offset(slot, 1), culprit);
  });
}

}  // namespace

CpuMachine CpuMachine::Detect() {
  CpuMachine machine = For(BestIsa());
  machine.l1_bytes = CacheBytes(_SC_LEVEL1_DCACHE_SIZE, machine.l1_bytes);
  machine.l2_bytes = CacheBytes(_SC_LEVEL2_CACHE_SIZE, machine.l2_bytes);
  // Cores with AMX run the instruction at half the rate of f32 products.
  machine.bf16_pairs = machine.isa == Isa::kAvx512 &&
                       __builtin_cpu_supports("avx512bf16") &&
                       !__builtin_cpu_supports("amx-bf16");
  return machine;
}

CpuMachine CpuMachine::For(Isa isa) {
  if (isa == Isa::kAvx512) {
    return {.isa = isa,
            .vector_bytes = 64,
            .vector_registers = 32,
            .l2_bytes = 1 << 20};
  }
  return {.isa = isa, .vector_bytes = isa == Isa::kAvx2 ? 32 : 16};
}

MathTarget CpuMachine::math() const {
  return {.kind = MathTarget::kCpu,
          .fma = isa >= Isa::kAvx2,
          .f16c = isa >= Isa::kAvx2,
          .avx512 = isa >= Isa::kAvx512};
}

CpuFunctionBuilder::CpuFunctionBuilder(Module& module, const std::string& name,
                                       const Kernel& kernel,
                                       const CpuMachine& machine)
    : code_(module, name, kParameters),
      frame_{.kernel = kernel, .code = code_, .math = machine.math()} {
  code_.set_native_mask_bytes(NativeMaskBytes(machine.isa));
  const Value buffers = Argument(code_, offsetof(CpuTaskArguments, buffers));
  for (size_t i = 0; i < kernel.buffers.size(); ++i) {
    frame_.buffers.push_back(
        code_.LoadPointer(buffers, i, kernel.buffers[i].dtype));
  }
  const Value symbols = Argument(code_, offsetof(CpuTaskArguments, symbols));
  for (size_t i = 0; i < kernel.symbols.size(); ++i) {
    frame_.symbols.push_back(LoadInteger(code_, symbols, i));
  }
  frame_.report_fault = [this](int fault, Value culprit) {
    ReportFault(code_, fault, culprit);
  };
}

Value CpuFunctionBuilder::task() { return code_.parameter(1); }

Value CpuFunctionBuilder::Parameter(int index) {
  return LoadInteger(
      code_, Argument(code_, offsetof(CpuTaskArguments, parameters)), index);
}

Value CpuFunctionBuilder::SharedScratch(DType dtype) {
  return Argument(code_, offsetof(CpuTaskArguments, shared_scratch), dtype);
}

Value CpuFunctionBuilder::ThreadScratch(DType dtype) {
  return Argument(code_, offsetof(CpuTaskArguments, thread_scratch), dtype);
}

}  // namespace sirocco
