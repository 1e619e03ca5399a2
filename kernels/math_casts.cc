// The casts of the math table.
#include "kernels/math_casts.h"

#include <algorithm>
#include <cmath>

#include "kernels/math.h"
#include "kernels/math_util.h"

namespace sirocco {
namespace {

bool ConvertsNatively(const MathTarget& target, DType half) {
  return target.kind == MathTarget::kCuda ||
         (half == DType::kF16 && target.f16c);
}

// LLVM's own type for a half, where CodeBuilder has only its bits.
LLVMTypeRef RealType(CodeBuilder& code, DType half, int lanes) {
  LLVMContextRef context = code.module().context();
  LLVMTypeRef type = half == DType::kF16 ? LLVMHalfTypeInContext(context)
                                         : LLVMBFloatTypeInContext(context);
  return lanes == 1 ? type : LLVMVectorType(type, lanes);
}

Value WidenF16InIntegers(Value half) {
  CodeBuilder& code = *half.code;
  const Value bits = code.Convert(half, DType::kI32);
  const Value magnitude = bits & 0x7FFF;
  const Value rebias = code.Select(
      magnitude >= 0x7C00, code.Int(0x70000000, DType::kI32), (127 - 15) << 23);
  const Value denormal = code.Convert(magnitude, DType::kF32) * 0x1p-24;
  const Value wide =
      code.Select(magnitude < 0x400, code.Bitcast(denormal, DType::kI32),
                  (magnitude << 13) + rebias);
  return code.Bitcast(wide | ((bits ^ magnitude) << 16), DType::kF32);
}

Value Widen(const MathTarget& target, Value half) {
  CodeBuilder& code = *half.code;
  if (half.dtype == DType::kBF16 && target.kind == MathTarget::kCuda &&
      half.lanes % 2 == 0) {
    // A register holds a pair, so each half takes one shift or one mask.
    const Value pairs = code.Bitcast(half, DType::kI32);
    std::vector<Value> lanes;
    for (int i = 0; i < pairs.lanes; ++i) {
      lanes.push_back(code.Lane(pairs, i) << 16);
      lanes.push_back(code.Lane(pairs, i) & ~0xFFFF);
    }
    return code.Bitcast(code.FromLanes(lanes), DType::kF32);
  }
  if (half.dtype == DType::kBF16) {
    return code.Bitcast(code.Convert(half, DType::kI32) << 16, DType::kF32);
  }
  if (!ConvertsNatively(target, half.dtype)) return WidenF16InIntegers(half);
  LLVMValueRef real = LLVMBuildBitCast(
      code.builder(), half.ref, RealType(code, half.dtype, half.lanes), "");
  return {&code,
          LLVMBuildFPExt(code.builder(), real,
                         code.Type(DType::kF32, half.lanes), ""),
          DType::kF32, half.lanes};
}

// Drops `count` low bits, rounding to nearest even.
Value RoundOff(Value bits, int count) {
  const Value odd = bits.code->ShiftRightUnsigned(bits, count) & 1;
  return bits.code->ShiftRightUnsigned(bits + ((1 << (count - 1)) - 1) + odd,
                                       count);
}

Value NarrowToF16Bits(Value x) {
  CodeBuilder& code = *x.code;
  const Value magnitude = Abs(x);
  const Value bits = code.Bitcast(magnitude, DType::kI32);
  const Value normal =
      code.Min(RoundOff(bits - ((127 - 15) << 23), 13), 0x7C00);
  // Beside 0.5, a float's last place is that of a denormal half.
  const Value denormal = code.Bitcast(magnitude + 0.5, DType::kI32) & 0x7FF;
  const Value number = code.Select(magnitude < 0x1p-14, denormal, normal);
  const Value sign = (code.Bitcast(x, DType::kI32) >> 16) & 0x8000;
  return code.Select(IsNan(x), 0x7E00, number) | sign;
}

Value FromLowBits(Value bits, DType half) {
  return bits.code->Bitcast(bits.code->Convert(bits, DType::kI16), half);
}

// Not for a NaN with low bits set, which may carry and turn into a number.
Value RoundToBF16Bits(Value x) {
  return RoundOff(x.code->Bitcast(x, DType::kI32), 16);
}

// Whether every NaN of `node` fits in bf16. Arithmetic on a CPU passes on an
// operand's NaN or makes the default one.
bool HasOnlyShortNans(const Kernel& kernel, const Node& node) {
  using enum ScalarOp;
  const auto is_short = [&](NodeId id) {
    const Node& operand = kernel.nodes[id];
    if (operand.kind == Node::kConstant) {
      return !std::isnan(operand.constant.ToDouble());
    }
    if (operand.kind != Node::kCast) return false;
    const DType source = kernel.nodes[operand.operands[0]].dtype;
    return source == DType::kBF16 || !IsFloat(source);
  };
  return node.kind == Node::kCompute && node.dtype == DType::kF32 &&
         (node.op == kAdd || node.op == kSub || node.op == kMul ||
          node.op == kDiv) &&
         std::ranges::all_of(node.operands, is_short);
}

Value Narrow(const MathTarget& target, Value x, DType half) {
  CodeBuilder& code = *x.code;
  if (ConvertsNatively(target, half)) {
    LLVMValueRef real = LLVMBuildFPTrunc(code.builder(), x.ref,
                                         RealType(code, half, x.lanes), "");
    return {
        &code,
        LLVMBuildBitCast(code.builder(), real, code.Type(half, x.lanes), ""),
        half, x.lanes};
  }
  const Value bits = half == DType::kF16
                         ? NarrowToF16Bits(x)
                         : code.Select(IsNan(x), 0x7FC0, RoundToBF16Bits(x));
  return FromLowBits(bits, half);
}

// Out of range, x86 gives the lowest value and a GPU saturates. A GPU turns NaN
// into the lowest value too, except from f32 to i32, where it gives 0.
Value FloatToInteger(const MathTarget& target, Value x, DType dtype) {
  CodeBuilder& code = *x.code;
  // PyTorch reaches u8 through i64, and the other narrow types through i32.
  const DType wide =
      dtype == DType::kI64 || dtype == DType::kU8 ? DType::kI64 : DType::kI32;
  const Value lowest = code.Constant(Scalar::Lowest(wide));
  Value whole;
  if (target.kind == MathTarget::kCpu) {
    whole = code.Select(Abs(x) < std::ldexp(1.0, (8 * ByteSize(wide)) - 1),
                        code.Convert(x, wide), lowest);
  } else {
    whole = code.Intrinsic("llvm.fptosi.sat", {x}, wide,
                           {code.Type(wide, x.lanes), LLVMTypeOf(x.ref)});
    if (x.dtype == DType::kF64 || wide == DType::kI64) {
      whole = code.Select(IsNan(x), lowest, whole);
    }
  }
  return code.Convert(whole, dtype);
}

}  // namespace

Value EmitCast(const MathTarget& target, Value value, DType dtype) {
  if (value.dtype == dtype) return value;
  if (IsHalf(value.dtype)) return EmitCast(target, Widen(target, value), dtype);
  if (IsHalf(dtype)) {
    return Narrow(target, EmitCast(target, value, DType::kF32), dtype);
  }
  if (IsFloat(value.dtype) && IsInteger(dtype)) {
    return FloatToInteger(target, value, dtype);
  }
  return value.code->Convert(value, dtype);
}

Value EmitCastNode(const MathTarget& target, const Kernel& kernel,
                   const Node& cast, Value operand) {
  if (target.kind == MathTarget::kCpu && cast.dtype == DType::kBF16 &&
      HasOnlyShortNans(kernel, kernel.nodes[cast.operands[0]])) {
    return FromLowBits(RoundToBF16Bits(operand), DType::kBF16);
  }
  return EmitCast(target, operand, cast.dtype);
}

}  // namespace sirocco
