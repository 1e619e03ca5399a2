// The part of CodeBuilder that computes: constants, operators and lanes.
#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/code_builder.h"

namespace sirocco {
namespace {

// The half types are only bits here.
bool IsReal(DType dtype) { return IsFloat(dtype) && !IsHalf(dtype); }

int BitSize(DType dtype) {
  return dtype == DType::kBool ? 1 : 8 * ByteSize(dtype);
}

Value With(Value like, LLVMValueRef ref) {
  like.ref = ref;
  return like;
}

Value Resolve(CodeBuilder& code, const Operand& operand, DType dtype) {
  return operand.value ? operand.value
                       : code.Constant(operand.number.Cast(dtype));
}

// Both sides, at one width.
std::pair<Value, Value> Match(Value a, const Operand& b) {
  CodeBuilder& code = *a.code;
  const Value right = Resolve(code, b, a.dtype);
  const int lanes = std::max(a.lanes, right.lanes);
  const Value wide = code.Splat(a, lanes);
  const Value other = code.Splat(right, lanes);
  // LLVM would fold such constants unchecked.
  if (LLVMTypeOf(wide.ref) != LLVMTypeOf(other.ref)) {
    code.Fail(absl::StrCat("an operation mixes ", a.lanes, " x ", Name(a.dtype),
                           " with ", right.lanes, " x ", Name(right.dtype)),
              a.dtype);
    return {wide, wide};
  }
  return {wide, other};
}

template <typename T>
T ByDType(DType dtype, T for_signed, T for_unsigned, T for_real) {
  if (IsReal(dtype)) return for_real;
  return IsSignedInteger(dtype) ? for_signed : for_unsigned;
}

Value Binary(LLVMOpcode opcode, Value a, const Operand& b) {
  const auto [left, right] = Match(a, b);
  return With(
      left, LLVMBuildBinOp(a.code->builder(), opcode, left.ref, right.ref, ""));
}

Value Compare(Value a, const Operand& b, LLVMIntPredicate for_signed,
              LLVMIntPredicate for_unsigned, LLVMRealPredicate for_real) {
  const auto [left, right] = Match(a, b);
  LLVMBuilderRef builder = a.code->builder();
  const LLVMIntPredicate for_integer =
      IsSignedInteger(a.dtype) ? for_signed : for_unsigned;
  LLVMValueRef result =
      IsReal(a.dtype)
          ? LLVMBuildFCmp(builder, for_real, left.ref, right.ref, "")
          : LLVMBuildICmp(builder, for_integer, left.ref, right.ref, "");
  return {a.code, result, DType::kBool, left.lanes};
}

}  // namespace

Value operator+(Value a, const Operand& b) {
  return Binary(IsReal(a.dtype) ? LLVMFAdd : LLVMAdd, a, b);
}
Value operator-(Value a, const Operand& b) {
  return Binary(IsReal(a.dtype) ? LLVMFSub : LLVMSub, a, b);
}
Value operator*(Value a, const Operand& b) {
  return Binary(IsReal(a.dtype) ? LLVMFMul : LLVMMul, a, b);
}
Value operator/(Value a, const Operand& b) {
  return Binary(ByDType(a.dtype, LLVMSDiv, LLVMUDiv, LLVMFDiv), a, b);
}
Value operator%(Value a, const Operand& b) {
  return Binary(ByDType(a.dtype, LLVMSRem, LLVMURem, LLVMFRem), a, b);
}
Value operator&(Value a, const Operand& b) { return Binary(LLVMAnd, a, b); }
Value operator|(Value a, const Operand& b) { return Binary(LLVMOr, a, b); }
Value operator^(Value a, const Operand& b) { return Binary(LLVMXor, a, b); }
Value operator<<(Value a, const Operand& b) { return Binary(LLVMShl, a, b); }
Value operator>>(Value a, const Operand& b) {
  return Binary(IsSignedInteger(a.dtype) ? LLVMAShr : LLVMLShr, a, b);
}
Value operator==(Value a, const Operand& b) {
  return Compare(a, b, LLVMIntEQ, LLVMIntEQ, LLVMRealOEQ);
}
Value operator!=(Value a, const Operand& b) {
  return Compare(a, b, LLVMIntNE, LLVMIntNE, LLVMRealUNE);
}
Value operator<(Value a, const Operand& b) {
  return Compare(a, b, LLVMIntSLT, LLVMIntULT, LLVMRealOLT);
}
Value operator<=(Value a, const Operand& b) {
  return Compare(a, b, LLVMIntSLE, LLVMIntULE, LLVMRealOLE);
}
Value operator>(Value a, const Operand& b) {
  return Compare(a, b, LLVMIntSGT, LLVMIntUGT, LLVMRealOGT);
}
Value operator>=(Value a, const Operand& b) {
  return Compare(a, b, LLVMIntSGE, LLVMIntUGE, LLVMRealOGE);
}
Value operator-(Value a) {
  LLVMBuilderRef builder = a.code->builder();
  return With(a, IsReal(a.dtype) ? LLVMBuildFNeg(builder, a.ref, "")
                                 : LLVMBuildNeg(builder, a.ref, ""));
}
Value operator~(Value a) {
  return With(a, LLVMBuildNot(a.code->builder(), a.ref, ""));
}

Value CodeBuilder::Constant(Scalar value, int lanes) {
  const DType dtype = value.dtype();
  // Through the bits, so that -0 and every NaN stay as they are.
  LLVMValueRef bits =
      LLVMConstInt(LLVMIntTypeInContext(module_.context(), BitSize(dtype)),
                   value.Bits(), /*SignExtend=*/0);
  return Splat({this, LLVMConstBitCast(bits, Type(dtype)), dtype}, lanes);
}

Value CodeBuilder::Int(int64_t value, DType dtype, int lanes) {
  return Constant(Scalar::FromInt(value, dtype), lanes);
}

Value CodeBuilder::Float(double value, DType dtype, int lanes) {
  return Constant(Scalar::FromDouble(value, dtype), lanes);
}

Value CodeBuilder::Iota(DType dtype, int lanes) {
  std::vector<Value> scalars(lanes);
  for (int i = 0; i < lanes; ++i) scalars[i] = Int(i, dtype);
  return FromLanes(scalars);
}

Value CodeBuilder::Convert(Value value, DType dtype) {
  if (value.dtype == dtype) return value;
  if (dtype == DType::kBool) return value != 0;
  LLVMTypeRef type = Type(dtype, value.lanes);
  const LLVMOpcode opcode = LLVMGetCastOpcode(
      value.ref, IsSignedInteger(value.dtype), type, IsSignedInteger(dtype));
  return {this, LLVMBuildCast(builder_, opcode, value.ref, type, ""), dtype,
          value.lanes};
}

Value CodeBuilder::Bitcast(Value value, DType dtype) {
  const int lanes =
      std::max(1, value.lanes * BitSize(value.dtype) / BitSize(dtype));
  return {this, LLVMBuildBitCast(builder_, value.ref, Type(dtype, lanes), ""),
          dtype, lanes};
}

Value CodeBuilder::Select(Value condition, const Operand& a, const Operand& b) {
  const DType dtype = b.value ? b.value.dtype : a.number.dtype();
  const auto [left, right] =
      Match(Splat(Resolve(*this, a, dtype), condition.lanes), b);
  return With(
      left, LLVMBuildSelect(builder_, condition.ref, left.ref, right.ref, ""));
}

Value CodeBuilder::Min(Value a, const Operand& b) {
  const auto [left, right] = Match(a, b);
  return Select(left < right, left, right);
}

Value CodeBuilder::Max(Value a, const Operand& b) {
  const auto [left, right] = Match(a, b);
  return Select(left > right, left, right);
}

Value CodeBuilder::MulAdd(Value a, const Operand& b, const Operand& c) {
  if (!IsReal(a.dtype)) return a * b + c;
  const Value addend = Resolve(*this, c, a.dtype);
  const auto [left, right] = Match(Splat(a, addend.lanes), b);
  return Intrinsic("llvm.fmuladd", {left, right, Splat(addend, left.lanes)},
                   a.dtype);
}

Value CodeBuilder::DivUnsigned(Value a, const Operand& b) {
  return Binary(LLVMUDiv, a, b);
}

Value CodeBuilder::ModUnsigned(Value a, const Operand& b) {
  return Binary(LLVMURem, a, b);
}

Value CodeBuilder::ShiftRightUnsigned(Value a, const Operand& b) {
  return Binary(LLVMLShr, a, b);
}

Value CodeBuilder::LessUnsigned(Value a, const Operand& b) {
  return Compare(a, b, LLVMIntULT, LLVMIntULT, LLVMRealOLT);
}

Value CodeBuilder::Freeze(Value value) {
  return With(value, LLVMBuildFreeze(builder_, value.ref, ""));
}

Value CodeBuilder::Splat(Value scalar, int lanes) {
  if (scalar.lanes > 1 || lanes == 1) return scalar;
  LLVMValueRef poison =
      LLVMGetPoison(LLVMVectorType(LLVMTypeOf(scalar.ref), lanes));
  LLVMValueRef first = LLVMBuildInsertElement(
      builder_, poison, scalar.ref, LLVMConstNull(Type(DType::kI64)), "");
  return {this,
          LLVMBuildShuffleVector(builder_, first, poison,
                                 LLVMConstNull(Type(DType::kI32, lanes)), ""),
          scalar.dtype, lanes};
}

Value CodeBuilder::Lane(Value vector, int lane) {
  if (vector.lanes == 1) return vector;
  return {this,
          LLVMBuildExtractElement(builder_, vector.ref, Int(lane).ref, ""),
          vector.dtype};
}

Value CodeBuilder::FromLanes(absl::Span<const Value> scalars) {
  const int lanes = static_cast<int>(scalars.size());
  if (lanes == 1) return scalars[0];
  LLVMValueRef vector =
      LLVMGetPoison(LLVMVectorType(LLVMTypeOf(scalars[0].ref), lanes));
  for (int i = 0; i < lanes; ++i) {
    vector = LLVMBuildInsertElement(builder_, vector, scalars[i].ref,
                                    Int(i).ref, "");
  }
  return {this, vector, scalars[0].dtype, lanes};
}

Value CodeBuilder::Shuffle(Value a, Value b, absl::Span<const int> lanes) {
  std::vector<Value> picks;
  picks.reserve(lanes.size());
  if (lanes.size() == 1 || a.lanes == 1 || a.lanes != b.lanes) {
    for (const int lane : lanes) {
      picks.push_back(lane < a.lanes ? Lane(a, lane) : Lane(b, lane - a.lanes));
    }
    return FromLanes(picks);
  }
  for (const int lane : lanes) picks.push_back(Int(lane, DType::kI32));
  const Value indices = FromLanes(picks);
  return {this, LLVMBuildShuffleVector(builder_, a.ref, b.ref, indices.ref, ""),
          a.dtype, indices.lanes};
}

Value CodeBuilder::Slice(Value vector, int first, int count) {
  if (vector.lanes == 1 || vector.lanes == count) return vector;
  std::vector<int> lanes(count);
  std::iota(lanes.begin(), lanes.end(), first);
  return Shuffle(vector, vector, lanes);
}

Value CodeBuilder::AnyLane(Value mask) {
  if (mask.lanes == 1) return mask;
  return Intrinsic("llvm.vector.reduce.or", {mask}, DType::kBool);
}

}  // namespace sirocco
