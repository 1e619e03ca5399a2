// The part of CodeBuilder that touches memory.
//
// LLVM expands a masked access that the machine lacks into a branch per lane,
// which is slow to compile and to run, so those are spelled out here. Accesses
// to a GPU's address spaces are always plain loads and stores.
#include <algorithm>

#include "kernels/code_builder.h"
#include "kernels/llvm_util.h"

namespace sirocco {
namespace {

constexpr int kPageBytes = 4096;
constexpr int kStackAlignment = 64;

DType InMemory(DType dtype) {
  return dtype == DType::kBool ? DType::kU8 : dtype;
}

int Alignment(Value pointer, const Access& access) {
  return access.alignment > 0 ? access.alignment : ByteSize(pointer.dtype);
}

bool OnGpu(Value pointer) {
  LLVMTypeRef type = LLVMTypeOf(pointer.ref);
  if (pointer.lanes > 1) type = LLVMGetElementType(type);
  return LLVMGetPointerAddressSpace(type) != 0;
}

bool IsConstant(Value value) { return LLVMIsConstant(value.ref) != 0; }

Access WithMask(Access access, Value mask) {
  access.mask = mask;
  return access;
}

bool IsAllOn(Value mask) {
  return !mask || mask.ref == LLVMConstAllOnes(LLVMTypeOf(mask.ref));
}

Value AllLanes(Value mask) {
  return mask.code->Intrinsic("llvm.vector.reduce.and", {mask}, DType::kBool);
}

void SetPointerAlignment(Value call, int argument, int bytes) {
  LLVMAddCallSiteAttribute(
      call.ref, argument + 1,
      MakeAttribute(call.code->module().context(), "align", bytes));
}

void MarkInvariant(Value load) {
  constexpr absl::string_view kKind = "invariant.load";
  LLVMContextRef context = load.code->module().context();
  LLVMSetMetadata(
      load.ref, LLVMGetMDKindIDInContext(context, kKind.data(), kKind.size()),
      LLVMMetadataAsValue(context, LLVMMDNodeInContext2(context, nullptr, 0)));
}

Value LanePointer(Value pointer, int lane) {
  CodeBuilder& code = *pointer.code;
  return pointer.lanes > 1 ? code.Lane(pointer, lane)
                           : code.Offset(pointer, lane);
}

Access LaneAccess(const Access& access, int lane) {
  return {
      .mask = access.mask ? access.mask.code->Lane(access.mask, lane) : Value{},
      .invariant = access.invariant};
}

Value LoadEachLane(Value pointer, int lanes, const Access& access) {
  CodeBuilder& code = *pointer.code;
  std::vector<Value> scalars(lanes);
  for (int i = 0; i < lanes; ++i) {
    scalars[i] = code.Load(LanePointer(pointer, i), 1, LaneAccess(access, i));
  }
  return code.FromLanes(scalars);
}

void WriteEachLane(Value pointer, Value value, const Access& access) {
  CodeBuilder& code = *pointer.code;
  for (int i = 0; i < value.lanes; ++i) {
    code.Write(LanePointer(pointer, i), code.Lane(value, i),
               LaneAccess(access, i));
  }
}

// A loop over the lanes that are on, of which there are at most 64.
void CopyLanes(Value mask, Value from, Value to) {
  CodeBuilder& code = *mask.code;
  LLVMValueRef packed = LLVMBuildBitCast(
      code.builder(), mask.ref,
      LLVMIntTypeInContext(code.module().context(), mask.lanes), "");
  const Variable left(
      {&code, LLVMBuildZExtOrBitCast(code.builder(), packed,
                                     code.Type(DType::kI64), "")});
  code.While([&] { return left.Get() != 0; },
             [&] {
               const Value bits = left.Get();
               const Value lane = code.Intrinsic(
                   "llvm.cttz", {bits, code.Int(1, DType::kBool)}, DType::kI64);
               code.Write(code.Offset(to, lane),
                          code.Load(code.Offset(from, lane)));
               left.Set(bits & (bits - 1));
             });
}

// A run that lies in one page, of which some lane is on, can be read whole.
Value LoadWithinPage(Value pointer, int lanes, const Access& access) {
  CodeBuilder& code = *pointer.code;
  const Value address = {&code, LLVMBuildPtrToInt(code.builder(), pointer.ref,
                                                  code.Type(DType::kI64), "")};
  const Value in_one_page = (address & (kPageBytes - 1)) <=
                            kPageBytes - (lanes * ByteSize(pointer.dtype));
  const Variable source(pointer);
  code.If(~(in_one_page & code.AnyLane(access.mask)), [&] {
    const Value copy = code.StackArray(pointer.dtype, lanes);
    CopyLanes(access.mask, pointer, copy);
    source.Set(copy);
  });
  const Value whole = code.Load(source.Get(), lanes);
  // Or LLVM could reason from the size of the object.
  LLVMSetVolatile(whole.ref, 1);
  return code.Select(access.mask, whole, 0);
}

// The same mask, of which LLVM knows nothing. With AVX-512, LLVM 22 joins a
// truncation to a masked store, and if it then finds that only one lane is on,
// it stores that lane at its width before the truncation.
Value Hidden(Value mask) {
  if (mask.lanes > 64) return mask;
  LLVMBuilderRef builder = mask.code->builder();
  LLVMContextRef context = mask.code->module().context();
  LLVMTypeRef bits = LLVMIntTypeInContext(context, mask.lanes);
  LLVMTypeRef word = LLVMInt64TypeInContext(context);
  LLVMTypeRef identity = LLVMFunctionType(word, &word, 1, 0);
  constexpr absl::string_view kSameRegister = "=r,0";
  LLVMValueRef nothing =
      LLVMGetInlineAsm(identity, "", 0, kSameRegister.data(),
                       kSameRegister.size(), 0, 0, LLVMInlineAsmDialectATT, 0);
  LLVMValueRef held = LLVMBuildZExtOrBitCast(
      builder, LLVMBuildBitCast(builder, mask.ref, bits, ""), word, "");
  held = LLVMBuildCall2(builder, identity, nothing, &held, 1, "");
  mask.ref = LLVMBuildBitCast(builder,
                              LLVMBuildTruncOrBitCast(builder, held, bits, ""),
                              LLVMTypeOf(mask.ref), "");
  return mask;
}

}  // namespace

Value CodeBuilder::Offset(Value pointer, const Operand& elements) {
  Value index = elements.value ? elements.value : Int(elements.number.ToInt());
  if (!IsSignedInteger(index.dtype)) index = Convert(index, DType::kI32);
  return {this,
          LLVMBuildGEP2(builder_, Type(InMemory(pointer.dtype)), pointer.ref,
                        &index.ref, 1, ""),
          pointer.dtype, std::max(pointer.lanes, index.lanes)};
}

Value CodeBuilder::PointerAs(Value pointer, DType dtype) {
  pointer.dtype = dtype;
  return pointer;
}

Value CodeBuilder::LoadPointer(Value table, int index, DType dtype) {
  const Value entry = Offset(PointerAs(table, DType::kI64), index);
  return {this, LLVMBuildLoad2(builder_, LLVMTypeOf(table.ref), entry.ref, ""),
          dtype};
}

Value CodeBuilder::StackArray(DType dtype, int64_t count) {
  const Value array =
      Allocate(LLVMArrayType2(Type(InMemory(dtype)), count), dtype);
  LLVMSetAlignment(array.ref, kStackAlignment);
  return array;
}

bool CodeBuilder::HasNativeMask(DType dtype) const {
  return ByteSize(dtype) >= native_mask_bytes_;
}

Value CodeBuilder::Load(Value pointer, int lanes, const Access& access) {
  if (pointer.dtype == DType::kBool) {
    return Load(PointerAs(pointer, DType::kU8), lanes, access) != 0;
  }
  lanes = std::max({lanes, pointer.lanes, access.mask.lanes});
  const bool all_on = IsAllOn(access.mask);
  if (!all_on && access.mask.lanes == 1) {
    const Variable result(Int(0, pointer.dtype, lanes));
    If(access.mask,
       [&] { result.Set(Load(pointer, lanes, WithMask(access, {}))); });
    return result.Get();
  }
  if (!all_on || pointer.lanes > 1) {
    return LoadMasked(
        pointer, lanes,
        all_on ? WithMask(access, Int(1, DType::kBool, lanes)) : access);
  }
  const Value value = {
      this,
      LLVMBuildLoad2(builder_, Type(pointer.dtype, lanes), pointer.ref, ""),
      pointer.dtype, lanes};
  LLVMSetAlignment(value.ref, Alignment(pointer, access));
  if (access.invariant) MarkInvariant(value);
  return value;
}

Value CodeBuilder::LoadMasked(Value pointer, int lanes, const Access& access) {
  const Value zero = Int(0, pointer.dtype, lanes);
  const bool gathers = pointer.lanes > 1;
  if (OnGpu(pointer)) {
    if (gathers || access.alignment <= ByteSize(pointer.dtype)) {
      return LoadEachLane(pointer, lanes, access);
    }
    const Variable result(zero);
    If(
        AllLanes(access.mask),
        [&] { result.Set(Load(pointer, lanes, WithMask(access, {}))); },
        [&] { result.Set(LoadEachLane(pointer, lanes, access)); });
    return result.Get();
  }
  if (!IsConstant(access.mask)) {
    // Only AVX-512, which masks bytes, has gathers that LLVM will use.
    if (gathers && !HasNativeMask(DType::kU8)) {
      const Value spare = StackArray(pointer.dtype, 1);
      Write(spare, Int(0, pointer.dtype));
      return Load(Select(access.mask, pointer, spare));
    }
    if (!HasNativeMask(pointer.dtype) && lanes <= 64) {
      return LoadWithinPage(pointer, lanes, access);
    }
  }
  const Value value =
      Intrinsic(gathers ? "llvm.masked.gather" : "llvm.masked.load",
                {pointer, access.mask, zero}, pointer.dtype,
                {LLVMTypeOf(zero.ref), LLVMTypeOf(pointer.ref)});
  SetPointerAlignment(value, 0, Alignment(pointer, access));
  return value;
}

void CodeBuilder::Write(Value pointer, Value value, const Access& access) {
  if (value.dtype == DType::kBool) {
    Write(PointerAs(pointer, DType::kU8), Convert(value, DType::kU8), access);
    return;
  }
  pointer.dtype = value.dtype;
  value = Splat(value, std::max(pointer.lanes, access.mask.lanes));
  const bool all_on = IsAllOn(access.mask);
  if (!all_on && access.mask.lanes == 1) {
    If(access.mask, [&] { Write(pointer, value, WithMask(access, {})); });
  } else if (!all_on || pointer.lanes > 1) {
    WriteMasked(
        pointer, value,
        all_on ? WithMask(access, Int(1, DType::kBool, value.lanes)) : access);
  } else {
    LLVMSetAlignment(LLVMBuildStore(builder_, value.ref, pointer.ref),
                     Alignment(pointer, access));
  }
}

void CodeBuilder::WriteMasked(Value pointer, Value value,
                              const Access& access) {
  const bool scatters = pointer.lanes > 1;
  const auto write_whole = [&] { Write(pointer, value, WithMask(access, {})); };
  if (OnGpu(pointer)) {
    const auto write_lanes = [&] { WriteEachLane(pointer, value, access); };
    if (scatters || access.alignment <= ByteSize(pointer.dtype)) {
      write_lanes();
    } else {
      If(AllLanes(access.mask), write_whole, write_lanes);
    }
    return;
  }
  if (!IsConstant(access.mask)) {
    if (scatters && !HasNativeMask(DType::kU8)) {
      Write(Select(access.mask, pointer, StackArray(value.dtype, 1)), value);
      return;
    }
    if (!HasNativeMask(value.dtype) && value.lanes <= 64) {
      If(AllLanes(access.mask), write_whole, [&] {
        const Value copy = StackArray(value.dtype, value.lanes);
        Write(copy, value);
        CopyLanes(access.mask, copy, pointer);
      });
      return;
    }
  }
  const bool may_truncate = !scatters && HasNativeMask(DType::kU8) &&
                            ByteSize(value.dtype) < 8 &&
                            value.dtype != DType::kF32;
  const Value call = Intrinsic(
      scatters ? "llvm.masked.scatter" : "llvm.masked.store",
      {value, pointer, may_truncate ? Hidden(access.mask) : access.mask},
      value.dtype, {LLVMTypeOf(value.ref), LLVMTypeOf(pointer.ref)});
  SetPointerAlignment(call, 1, Alignment(pointer, access));
}

}  // namespace sirocco
