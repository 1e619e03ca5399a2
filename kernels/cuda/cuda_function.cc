#include "kernels/cuda/cuda_function.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace sirocco {
namespace {

constexpr int kGlobalSpace = 1;
constexpr int kSharedSpace = 3;
constexpr const char* kWait = "llvm.nvvm.griddepcontrol.wait";

// The parameters between the buffers and the symbols.
enum FixedParameter : uint8_t { kScratch, kFaultRecord, kTag, kFixedCount };

int Position(const Kernel& kernel, FixedParameter parameter) {
  return static_cast<int>(kernel.buffers.size()) + parameter;
}

std::vector<CodeBuilder::Parameter> Parameters(const Kernel& kernel,
                                               int extra) {
  std::vector<CodeBuilder::Parameter> parameters;
  parameters.reserve(kernel.buffers.size());
  for (const Kernel::Buffer& buffer : kernel.buffers) {
    parameters.push_back({buffer.dtype, true, kGlobalSpace});
  }
  parameters.push_back({DType::kU8, true, kGlobalSpace});
  parameters.push_back({DType::kI64, true, kGlobalSpace});
  parameters.resize(Position(kernel, kFixedCount) + kernel.symbols.size() +
                    extra);
  return parameters;
}

unsigned DeviceScope(LLVMContextRef context) {
  constexpr absl::string_view kScope = "device";
  return LLVMGetSyncScopeID(context, kScope.data(), kScope.size());
}

DType IntegerOfSize(int64_t bytes) {
  if (bytes <= 2) return bytes == 1 ? DType::kI8 : DType::kI16;
  return bytes == 4 ? DType::kI32 : DType::kI64;
}

void DropInvariantLoads(LLVMContextRef context, LLVMValueRef function) {
  constexpr absl::string_view kName = "invariant.load";
  const unsigned kind =
      LLVMGetMDKindIDInContext(context, kName.data(), kName.size());
  for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function);
       block != nullptr; block = LLVMGetNextBasicBlock(block)) {
    for (LLVMValueRef instruction = LLVMGetFirstInstruction(block);
         instruction != nullptr;
         instruction = LLVMGetNextInstruction(instruction)) {
      LLVMSetMetadata(instruction, kind, nullptr);
    }
  }
}

}  // namespace

CudaFunctionBuilder::CudaFunctionBuilder(Module& module,
                                         const std::string& name,
                                         const Kernel& kernel,
                                         const CudaMachine& machine,
                                         const Options& options)
    : options_(options),
      dependent_launch_(machine.dependent_launch),
      code_(module, name, Parameters(kernel, options.parameter_count)),
      frame_{.kernel = kernel,
             .code = code_,
             .math = {.kind = MathTarget::kCuda},
             .index_type = options.index_type} {
  LLVMSetFunctionCallConv(code_.function(), LLVMPTXKernelCallConv);
  code_.AddAttribute("nvvm.reqntid", absl::StrCat(options.threads));
  if (options.resident_blocks > 0) {
    code_.AddAttribute("nvvm.minctasm", absl::StrCat(options.resident_blocks));
  }
  for (int i = 0; i < std::ssize(kernel.buffers); ++i) {
    frame_.buffers.push_back(code_.parameter(i));
  }
  for (int i = 0; i < std::ssize(kernel.symbols); ++i) {
    frame_.symbols.push_back(
        code_.Convert(code_.parameter(Position(kernel, kFixedCount) + i),
                      options.index_type));
  }
  frame_.report_fault = [this](int fault, Value culprit) {
    ReportFault(fault, culprit);
  };
  frame_.run_alignment = [&kernel](int buffer, const Expr&, int) {
    return ByteSize(kernel.buffers[buffer].dtype);
  };
  if (dependent_launch_) {
    code_.Call("llvm.nvvm.griddepcontrol.launch.dependents", {});
    code_.Call(kWait, {});
    wait_ = LLVMGetLastInstruction(LLVMGetInsertBlock(code_.builder()));
  }
}

CudaFunctionBuilder::~CudaFunctionBuilder() {
  // An invariant load may move above the wait, and race with the kernel before.
  if (dependent_launch_) {
    DropInvariantLoads(code_.module().context(), code_.function());
  }
}

void CudaFunctionBuilder::AssumeAlignment(const CudaAssumptions& assumptions) {
  frame_.run_alignment = [assumptions](int buffer, const Expr& address,
                                       int lanes) {
    return assumptions.RunAlignment(buffer, address, lanes);
  };
}

Value CudaFunctionBuilder::Parameter(int index) {
  const int first = Position(frame_.kernel, kFixedCount) +
                    static_cast<int>(frame_.symbols.size());
  return code_.Convert(code_.parameter(first + index), options_.index_type);
}

Value CudaFunctionBuilder::Scratch(DType dtype) {
  return CodeBuilder::PointerAs(
      code_.parameter(Position(frame_.kernel, kScratch)), dtype);
}

void CudaFunctionBuilder::ReportFault(int fault, Value culprit) {
  const Value tag = code_.parameter(Position(frame_.kernel, kTag));
  code_.Write(code_.parameter(Position(frame_.kernel, kFaultRecord)),
              code_.FromLanes({tag + fault, culprit}),
              {.alignment = kWidestAccessBytes});
}

Value CudaFunctionBuilder::SpecialRegister(const std::string& name) {
  return code_.Convert(
      code_.Call("llvm.nvvm.read.ptx.sreg." + name, {}, DType::kI32, 1),
      options_.index_type);
}

Value CudaFunctionBuilder::ThreadIndex() { return SpecialRegister("tid.x"); }

Value CudaFunctionBuilder::BlockIndex(int dimension) {
  return SpecialRegister(std::string("ctaid.") + "xyz"[dimension]);
}

Value CudaFunctionBuilder::BlockCount(int dimension) {
  return SpecialRegister(std::string("nctaid.") + "xyz"[dimension]);
}

Value CudaFunctionBuilder::SharedArray(DType dtype, int64_t count) {
  LLVMTypeRef type =
      LLVMArrayType2(code_.Type(DType::kU8), count * ByteSize(dtype));
  LLVMValueRef array = LLVMAddGlobalInAddressSpace(code_.module().get(), type,
                                                   "shared", kSharedSpace);
  LLVMSetLinkage(array, LLVMInternalLinkage);
  LLVMSetInitializer(array, LLVMGetUndef(type));
  LLVMSetAlignment(array, kWidestAccessBytes);
  return {.code = &code_, .ref = array, .dtype = dtype};
}

void CudaFunctionBuilder::Barrier() {
  code_.Call("llvm.nvvm.barrier.cta.sync.aligned.all",
             {code_.Int(0, DType::kI32)});
}

Value CudaFunctionBuilder::Shuffle(const std::string& mode, Value value,
                                   Value lane, int clamp) {
  const auto move = [&](Value word) {
    return code_.Call(
        "llvm.nvvm.shfl.sync." + mode + ".i32",
        {code_.Int(-1, DType::kI32), word, lane, code_.Int(clamp, DType::kI32)},
        DType::kI32, 1);
  };
  const DType dtype = value.dtype;
  if (ByteSize(dtype) == 8) {
    const Value words = code_.Bitcast(value, DType::kI32);
    return code_.Bitcast(code_.FromLanes({move(code_.Lane(words, 0)),
                                          move(code_.Lane(words, 1))}),
                         dtype);
  }
  if (ByteSize(dtype) == 4) {
    return code_.Bitcast(move(code_.Bitcast(value, DType::kI32)), dtype);
  }
  if (IsHalf(dtype)) value.dtype = DType::kI16;
  Value moved =
      code_.Convert(move(code_.Convert(value, DType::kI32)), value.dtype);
  moved.dtype = dtype;
  return moved;
}

Value CudaFunctionBuilder::ShuffleXor(Value value, int lane_mask) {
  return Shuffle("bfly", value, code_.Int(lane_mask, DType::kI32),
                 kWarpSize - 1);
}

Value CudaFunctionBuilder::ShuffleUp(Value value, int distance) {
  return Shuffle("up", value, code_.Int(distance, DType::kI32), 0);
}

Value CudaFunctionBuilder::ShuffleFrom(Value value, Value lane) {
  return Shuffle("idx", value, code_.Convert(lane, DType::kI32), kWarpSize - 1);
}

void CudaFunctionBuilder::AtomicUpdate(ScalarOp op, Value pointer,
                                       Value value) {
  if (value.dtype == DType::kBool) {
    const bool is_or = CombiningOpOn(value.dtype, op) == ScalarOp::kOr;
    code_.If(is_or ? value : ~value, [&] { code_.Write(pointer, value); });
    return;
  }
  if (op != ScalarOp::kAdd) return CompareAndSwap(op, pointer, value);
  LLVMContextRef context = code_.module().context();
  LLVMValueRef addend = value.ref;
  if (IsHalf(value.dtype)) {
    addend = LLVMBuildBitCast(code_.builder(), addend,
                              value.dtype == DType::kF16
                                  ? LLVMHalfTypeInContext(context)
                                  : LLVMBFloatTypeInContext(context),
                              "");
  }
  LLVMBuildAtomicRMWSyncScope(
      code_.builder(),
      IsFloat(value.dtype) ? LLVMAtomicRMWBinOpFAdd : LLVMAtomicRMWBinOpAdd,
      pointer.ref, addend, LLVMAtomicOrderingMonotonic, DeviceScope(context));
}

void CudaFunctionBuilder::CompareAndSwap(ScalarOp op, Value pointer,
                                         Value value) {
  LLVMContextRef context = code_.module().context();
  LLVMBuilderRef builder = code_.builder();
  const DType bits = IntegerOfSize(ByteSize(value.dtype));
  LLVMBasicBlockRef before = LLVMGetInsertBlock(builder);
  LLVMValueRef function = LLVMGetBasicBlockParent(before);
  LLVMBasicBlockRef again =
      LLVMAppendBasicBlockInContext(context, function, "");
  LLVMBasicBlockRef done = LLVMAppendBasicBlockInContext(context, function, "");
  LLVMBuildBr(builder, again);

  // The first guess is 0, and a wrong one reads the element.
  LLVMPositionBuilderAtEnd(builder, again);
  Value guess = code_.Int(0, bits);
  LLVMValueRef first = guess.ref;
  guess.ref = LLVMBuildPhi(builder, LLVMTypeOf(first), "");
  LLVMAddIncoming(guess.ref, &first, &before, 1);
  const Value combined = EmitAccumulation(
      frame_.math, op, code_.Bitcast(guess, value.dtype), value);
  LLVMValueRef swap = LLVMBuildAtomicCmpXchgSyncScope(
      builder, pointer.ref, guess.ref, code_.Bitcast(combined, bits).ref,
      LLVMAtomicOrderingMonotonic, LLVMAtomicOrderingMonotonic,
      DeviceScope(context));
  LLVMValueRef found = LLVMBuildExtractValue(builder, swap, 0, "");
  LLVMBasicBlockRef last = LLVMGetInsertBlock(builder);
  LLVMAddIncoming(guess.ref, &found, &last, 1);
  LLVMBuildCondBr(builder, LLVMBuildExtractValue(builder, swap, 1, ""), done,
                  again);
  LLVMPositionBuilderAtEnd(builder, done);
}

void CudaFunctionBuilder::PrefetchAndWait(absl::Span<const Value> pointers) {
  if (!dependent_launch_) return;
  for (const Value& pointer : pointers) {
    code_.Call("llvm.nvvm.prefetch.global.L2", {pointer});
  }
  LLVMInstructionRemoveFromParent(wait_);
  LLVMInsertIntoBuilder(code_.builder(), wait_);
}

void CudaFunctionBuilder::WaitIf(Value condition) {
  if (!dependent_launch_) return;
  code_.If(condition, [&] { code_.Call(kWait, {}); });
}

Value CudaFunctionBuilder::Combine(ScalarOp op, Value a, Value b) {
  if (a.dtype != DType::kF32 ||
      (op != ScalarOp::kMin && op != ScalarOp::kMax)) {
    return EmitScalarOp(frame_.math, op, {a, b});
  }
  // One instruction, against four that also order the zeros as eager does.
  return code_.Intrinsic(op == ScalarOp::kMin ? "llvm.minimum" : "llvm.maximum",
                         {code_.Splat(a, b.lanes), code_.Splat(b, a.lanes)},
                         a.dtype);
}

Value CudaFunctionBuilder::ReduceInWarp(ScalarOp op, Value value, int group) {
  for (int distance = group / 2; distance > 0; distance /= 2) {
    value = Combine(op, value, ShuffleXor(value, distance));
  }
  return value;
}

Value CudaFunctionBuilder::ReduceAcrossThreads(ScalarOp op, Value value,
                                               int group) {
  return ReduceAcrossThreads({&op, 1}, std::vector<Value>{value}, group)[0];
}

std::vector<Value> CudaFunctionBuilder::ReduceAcrossThreads(
    absl::Span<const ScalarOp> ops, std::vector<Value> values, int group) {
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = ReduceInWarp(ops[i], values[i], std::min(group, kWarpSize));
  }
  if (group <= kWarpSize) return values;

  const int warps = group / kWarpSize;
  const Value thread = ThreadIndex();
  const Value warp = code_.DivUnsigned(thread, kWarpSize);
  std::vector<Value> partials;
  partials.reserve(values.size());
  for (const Value& value : values) {
    partials.push_back(SharedArray(value.dtype, options_.threads / kWarpSize));
  }
  code_.If((thread & (kWarpSize - 1)) == 0, [&] {
    for (size_t i = 0; i < values.size(); ++i) {
      code_.Write(code_.Offset(partials[i], warp), values[i]);
    }
  });
  Barrier();
  const Value source = (warp & -warps) + (thread & (warps - 1));
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = code_.Load(code_.Offset(partials[i], source));
  }
  // In a loop, a fast warp would overwrite what a slow one has yet to read.
  Barrier();
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = ReduceInWarp(ops[i], values[i], warps);
  }
  return values;
}

}  // namespace sirocco
