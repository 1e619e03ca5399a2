#include "kernels/cpu/bf16_pairs.h"

#include <llvm-c/Core.h>

#include "kernels/math_util.h"

namespace sirocco {
namespace {

// The least magnitude that rounds to a normal f32 at full precision.
constexpr double kLeastNormal = 0x1p-126 * (1 - 0x1p-25);

Value Flush(Value wide) {
  return wide.code->Select(Abs(wide) < kLeastNormal, wide * 0.0, wide);
}

Value WidenAndFlush(Value bits) {
  CodeBuilder& code = *bits.code;
  return Flush(code.Convert(code.Bitcast(bits, DType::kF32), DType::kF64));
}

// In f64 the product is exact, and the sum has digits enough that rounding it
// twice does no harm.
Value AddProduct(Value a, Value b, Value sum) {
  return sum.code->Convert(
      Flush(WidenAndFlush(a) * WidenAndFlush(b) + WidenAndFlush(sum)),
      DType::kF32);
}

Value Emulate(Value a, Value b, Value sum) {
  CodeBuilder& code = *sum.code;
  a = code.Bitcast(a, DType::kI32);
  b = code.Bitcast(b, DType::kI32);
  return AddProduct(a << 16, b << 16,
                    AddProduct(a & ~0xFFFF, b & ~0xFFFF, sum));
}

Value AsBFloats(Value pairs) {
  CodeBuilder& code = *pairs.code;
  LLVMTypeRef type = LLVMVectorType(
      LLVMBFloatTypeInContext(code.module().context()), 2 * pairs.lanes);
  return {&code, LLVMBuildBitCast(code.builder(), pairs.ref, type, ""),
          DType::kBF16, 2 * pairs.lanes};
}

}  // namespace

Value AddPairProducts(const CpuMachine& machine, Value a, Value b, Value sum) {
  if (machine.isa != CpuMachine::Isa::kAvx512) return Emulate(a, b, sum);
  return sum.code->Intrinsic("llvm.x86.avx512bf16.dpbf16ps.512",
                             {sum, AsBFloats(a), AsBFloats(b)}, DType::kF32);
}

}  // namespace sirocco
