// The part of CodeBuilder that gives a function its shape: types, variables,
// calls and control flow.
#include "kernels/code_builder.h"

#include <array>

#include "absl/strings/str_cat.h"
#include "kernels/llvm_util.h"

namespace sirocco {
namespace {

// The function called `name`, which is declared if it is new.
LLVMValueRef Declare(Module& module, const std::string& name,
                     LLVMTypeRef type) {
  LLVMValueRef function = LLVMGetNamedFunction(module.get(), name.c_str());
  if (function != nullptr) return function;
  function = LLVMAddFunction(module.get(), name.c_str(), type);
  LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                          MakeAttribute(module.context(), "nounwind"));
  return function;
}

Value BuildCall(CodeBuilder& code, LLVMValueRef function,
                absl::Span<const Value> arguments, DType result) {
  std::vector<LLVMValueRef> refs;
  refs.reserve(arguments.size());
  for (const Value& argument : arguments) refs.push_back(argument.ref);
  LLVMValueRef call =
      LLVMBuildCall2(code.builder(), LLVMGlobalGetValueType(function), function,
                     refs.data(), refs.size(), "");
  LLVMTypeRef type = LLVMTypeOf(call);
  const bool is_vector = LLVMGetTypeKind(type) == LLVMVectorTypeKind;
  return {&code, call, result,
          is_vector ? static_cast<int>(LLVMGetVectorSize(type)) : 1};
}

void ForbidUnrolling(LLVMContextRef context, LLVMValueRef back_edge) {
  constexpr absl::string_view kHint = "llvm.loop.unroll.disable";
  constexpr absl::string_view kKind = "llvm.loop";
  LLVMMetadataRef hint =
      LLVMMDStringInContext2(context, kHint.data(), kHint.size());
  std::array<LLVMMetadataRef, 2> operands = {
      nullptr, LLVMMDNodeInContext2(context, &hint, 1)};
  LLVMValueRef loop = LLVMMetadataAsValue(
      context, LLVMMDNodeInContext2(context, operands.data(), operands.size()));
  // A loop's node names itself, which makes it distinct.
  LLVMReplaceMDNodeOperandWith(loop, 0, LLVMValueAsMetadata(loop));
  LLVMSetMetadata(back_edge,
                  LLVMGetMDKindIDInContext(context, kKind.data(), kKind.size()),
                  loop);
}

}  // namespace

Variable::Variable(Value initial)
    : slot_(initial.code->Allocate(LLVMTypeOf(initial.ref), initial.dtype)) {
  slot_.lanes = initial.lanes;
  Set(initial);
}

Value Variable::Get() const {
  Value value = slot_;
  value.ref = LLVMBuildLoad2(slot_.code->builder(),
                             LLVMGetAllocatedType(slot_.ref), slot_.ref, "");
  return value;
}

void Variable::Set(Value value) const {
  CodeBuilder& code = *slot_.code;
  LLVMValueRef stored = code.Splat(value, slot_.lanes).ref;
  if (LLVMTypeOf(stored) != LLVMGetAllocatedType(slot_.ref)) {
    code.Fail("a variable was set to a value of another type", value.dtype);
  }
  LLVMBuildStore(code.builder(), stored, slot_.ref);
}

CodeBuilder::CodeBuilder(Module& module, const std::string& name,
                         absl::Span<const Parameter> parameters)
    : module_(module),
      builder_(LLVMCreateBuilderInContext(module.context())),
      parameters_(parameters.begin(), parameters.end()) {
  LLVMContextRef context = module.context();
  std::vector<LLVMTypeRef> types;
  types.reserve(parameters.size());
  for (const Parameter& parameter : parameters) {
    types.push_back(parameter.is_pointer ? LLVMPointerTypeInContext(
                                               context, parameter.address_space)
                                         : Type(parameter.dtype));
  }
  function_ = Declare(module, name,
                      LLVMFunctionType(LLVMVoidTypeInContext(context),
                                       types.data(), types.size(), 0));
  // The entry block holds only stack slots.
  LLVMPositionBuilderAtEnd(builder_, NewBlock());
  LLVMBasicBlockRef body = NewBlock();
  LLVMBuildBr(builder_, body);
  LLVMPositionBuilderAtEnd(builder_, body);
}

CodeBuilder::~CodeBuilder() {
  LLVMBuildRetVoid(builder_);
  LLVMDisposeBuilder(builder_);
}

LLVMTypeRef CodeBuilder::Type(DType dtype, int lanes) const {
  if (lanes > 1) return LLVMVectorType(Type(dtype), lanes);
  LLVMContextRef context = module_.context();
  switch (dtype) {
    case DType::kBool:
      return LLVMInt1TypeInContext(context);
    case DType::kF32:
      return LLVMFloatTypeInContext(context);
    case DType::kF64:
      return LLVMDoubleTypeInContext(context);
    default:
      return LLVMIntTypeInContext(context, 8 * ByteSize(dtype));
  }
}

Value CodeBuilder::parameter(int index) {
  return {this, LLVMGetParam(function_, index), parameters_[index].dtype};
}

void CodeBuilder::AddAttribute(const std::string& name,
                               const std::string& value) {
  LLVMAddTargetDependentFunctionAttr(function_, name.c_str(), value.c_str());
}

Value CodeBuilder::Allocate(LLVMTypeRef type, DType dtype) {
  LLVMBasicBlockRef current = LLVMGetInsertBlock(builder_);
  LLVMPositionBuilderBefore(
      builder_, LLVMGetLastInstruction(LLVMGetEntryBasicBlock(function_)));
  LLVMValueRef slot = LLVMBuildAlloca(builder_, type, "");
  LLVMPositionBuilderAtEnd(builder_, current);
  return {this, slot, dtype};
}

Value CodeBuilder::Intrinsic(const std::string& name,
                             absl::Span<const Value> arguments, DType result,
                             absl::Span<const LLVMTypeRef> overloads) {
  const unsigned id = LLVMLookupIntrinsicID(name.data(), name.size());
  if (id == 0)
    return Fail(absl::StrCat("there is no intrinsic ", name), result);
  std::vector<LLVMTypeRef> types(overloads.begin(), overloads.end());
  if (types.empty() && LLVMIntrinsicIsOverloaded(id) != 0) {
    types.push_back(arguments.empty() ? Type(result)
                                      : LLVMTypeOf(arguments[0].ref));
  }
  return BuildCall(*this,
                   LLVMGetIntrinsicDeclaration(module_.get(), id, types.data(),
                                               types.size()),
                   arguments, result);
}

Value CodeBuilder::Call(const std::string& name,
                        absl::Span<const Value> arguments, DType result,
                        int result_lanes) {
  std::vector<LLVMTypeRef> types;
  types.reserve(arguments.size());
  for (const Value& argument : arguments) {
    types.push_back(LLVMTypeOf(argument.ref));
  }
  LLVMTypeRef result_type = result_lanes == 0
                                ? LLVMVoidTypeInContext(module_.context())
                                : Type(result, result_lanes);
  LLVMTypeRef type =
      LLVMFunctionType(result_type, types.data(), types.size(), 0);
  return BuildCall(*this, Declare(module_, name, type), arguments, result);
}

Value CodeBuilder::Fail(absl::string_view why, DType dtype) {
  module_.failure_.Update(absl::InternalError(
      absl::StrCat("cannot emit ", NameOf(function_), ": ", why)));
  return Int(0, dtype);
}

LLVMBasicBlockRef CodeBuilder::NewBlock() {
  return LLVMAppendBasicBlockInContext(module_.context(), function_, "");
}

void CodeBuilder::If(Value condition, absl::FunctionRef<void()> then) {
  LLVMBasicBlockRef taken = NewBlock();
  LLVMBasicBlockRef done = NewBlock();
  LLVMBuildCondBr(builder_, condition.ref, taken, done);
  LLVMPositionBuilderAtEnd(builder_, taken);
  then();
  LLVMBuildBr(builder_, done);
  LLVMPositionBuilderAtEnd(builder_, done);
}

void CodeBuilder::If(Value condition, absl::FunctionRef<void()> then,
                     absl::FunctionRef<void()> otherwise) {
  LLVMBasicBlockRef taken = NewBlock();
  LLVMBasicBlockRef not_taken = NewBlock();
  LLVMBasicBlockRef done = NewBlock();
  LLVMBuildCondBr(builder_, condition.ref, taken, not_taken);
  LLVMPositionBuilderAtEnd(builder_, taken);
  then();
  LLVMBuildBr(builder_, done);
  LLVMPositionBuilderAtEnd(builder_, not_taken);
  otherwise();
  LLVMBuildBr(builder_, done);
  LLVMPositionBuilderAtEnd(builder_, done);
}

// The test stands at the bottom, so that loads can be hoisted with no pass to
// rotate the loop.
void CodeBuilder::For(Value begin, const Operand& end, const Operand& step,
                      absl::FunctionRef<void(Value)> body) {
  If(begin < end, [&] {
    LLVMBasicBlockRef before = LLVMGetInsertBlock(builder_);
    LLVMBasicBlockRef top = NewBlock();
    LLVMBuildBr(builder_, top);
    LLVMPositionBuilderAtEnd(builder_, top);
    const Value index = {this, LLVMBuildPhi(builder_, Type(begin.dtype), ""),
                         begin.dtype};
    LLVMAddIncoming(index.ref, &begin.ref, &before, 1);
    body(index);
    Value next = index + step;
    if (IsSignedInteger(begin.dtype)) LLVMSetNSW(next.ref, 1);
    LLVMBasicBlockRef bottom = LLVMGetInsertBlock(builder_);
    LLVMAddIncoming(index.ref, &next.ref, &bottom, 1);
    LLVMBasicBlockRef done = NewBlock();
    ForbidUnrolling(module_.context(),
                    LLVMBuildCondBr(builder_, (next < end).ref, top, done));
    LLVMPositionBuilderAtEnd(builder_, done);
  });
}

void CodeBuilder::While(absl::FunctionRef<Value()> condition,
                        absl::FunctionRef<void()> body) {
  LLVMBasicBlockRef top = NewBlock();
  LLVMBasicBlockRef inside = NewBlock();
  LLVMBasicBlockRef done = NewBlock();
  LLVMBuildBr(builder_, top);
  LLVMPositionBuilderAtEnd(builder_, top);
  LLVMBuildCondBr(builder_, condition().ref, inside, done);
  LLVMPositionBuilderAtEnd(builder_, inside);
  body();
  ForbidUnrolling(module_.context(), LLVMBuildBr(builder_, top));
  LLVMPositionBuilderAtEnd(builder_, done);
}

}  // namespace sirocco
