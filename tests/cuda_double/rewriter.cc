#include "tests/cuda_double/rewriter.h"

#include <llvm-c/Target.h>

#include <algorithm>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "kernels/llvm_util.h"
#include "symbolic/status.h"
#include "tests/cuda_double/device_math.h"
#include "tests/cuda_double/engine.h"

namespace sirocco::cuda_double {
namespace {

constexpr unsigned kGlobalSpace = 1;

// In the order of hooks::Register and hooks::ShuffleMode.
constexpr std::array kRegisters = {"tid", "ntid", "ctaid", "nctaid", "laneid"};
constexpr std::array kShuffles = {"idx.i32", "up.i32", "down.i32", "bfly.i32"};

std::optional<int> IndexIn(absl::Span<const char* const> names,
                           absl::string_view name) {
  const auto* const found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) return std::nullopt;
  return found - names.begin();
}

std::vector<LLVMValueRef> Instructions(LLVMValueRef function) {
  std::vector<LLVMValueRef> all;
  for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function); block;
       block = LLVMGetNextBasicBlock(block)) {
    for (LLVMValueRef instruction = LLVMGetFirstInstruction(block); instruction;
         instruction = LLVMGetNextInstruction(instruction)) {
      all.push_back(instruction);
    }
  }
  return all;
}

std::vector<LLVMValueRef> Arguments(LLVMValueRef call) {
  std::vector<LLVMValueRef> arguments(LLVMGetNumArgOperands(call));
  for (size_t i = 0; i < arguments.size(); ++i) {
    arguments[i] = LLVMGetOperand(call, i);
  }
  return arguments;
}

// Whether `pointer` is into a local variable or a constant table.
bool IsHostMemory(LLVMValueRef pointer) {
  while (LLVMIsAGetElementPtrInst(pointer))
    pointer = LLVMGetOperand(pointer, 0);
  return LLVMIsAAllocaInst(pointer) || LLVMIsAGlobalVariable(pointer);
}

bool MayTouchDeviceMemory(LLVMValueRef argument) {
  LLVMTypeRef type = LLVMTypeOf(argument);
  if (LLVMGetTypeKind(type) == LLVMVectorTypeKind) {
    type = LLVMGetElementType(type);
  }
  return LLVMGetTypeKind(type) == LLVMPointerTypeKind &&
         !IsHostMemory(argument);
}

class Rewriter {
 public:
  explicit Rewriter(Module& module)
      : module_(module),
        builder_(LLVMCreateBuilderInContext(module.context())) {}
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;
  ~Rewriter() { LLVMDisposeBuilder(builder_); }

  absl::Status Visit(LLVMValueRef instruction);
  Rewritten& result() { return result_; }

 private:
  void CheckLoad(LLVMValueRef load);
  void Check(LLVMValueRef access, int operand, LLVMTypeRef type,
             AccessKind kind);
  absl::Status VisitCall(LLVMValueRef call);
  // The call that takes the place of `call`, or null if there is none.
  LLVMValueRef MultiplyTiles(LLVMValueRef call, DType dtype);
  LLVMValueRef CallEngine(LLVMValueRef call, absl::string_view name);
  template <typename Function>
  LLVMValueRef CallHost(Function* function, LLVMTypeRef result,
                        std::vector<LLVMValueRef> arguments);
  LLVMValueRef Int(uint64_t value) const {
    return LLVMConstInt(LLVMInt32TypeInContext(module_.context()), value, 0);
  }

  Module& module_;
  LLVMBuilderRef builder_;
  Rewritten result_;
  int sites_ = 0;
};

bool IsSubwordAtomic(LLVMValueRef atomic) {
  LLVMTypeRef type = LLVMTypeOf(LLVMGetOperand(atomic, 1));
  return LLVMGetTypeKind(type) == LLVMIntegerTypeKind &&
         LLVMGetIntTypeWidth(type) < 32;
}

absl::Status Rewriter::Visit(LLVMValueRef instruction) {
  LLVMPositionBuilderBefore(builder_, instruction);
  switch (LLVMGetInstructionOpcode(instruction)) {
    case LLVMLoad:
      CheckLoad(instruction);
      break;
    case LLVMStore:
      Check(instruction, 1, LLVMTypeOf(LLVMGetOperand(instruction, 0)),
            AccessKind::kStore);
      break;
    case LLVMAtomicRMW:
    case LLVMAtomicCmpXchg:
      if (IsSubwordAtomic(instruction)) {
        return absl::InvalidArgumentError(
            "an atomic on an integer of under 32 bits touches the whole word "
            "around it, which may end outside the buffer");
      }
      Check(instruction, 0, LLVMTypeOf(LLVMGetOperand(instruction, 1)),
            AccessKind::kAtomic);
      break;
    case LLVMCall:
      return VisitCall(instruction);
    default:
      break;
  }
  return absl::OkStatus();
}

void Rewriter::CheckLoad(LLVMValueRef load) {
  constexpr absl::string_view kName = "invariant.load";
  const unsigned invariant =
      LLVMGetMDKindIDInContext(module_.context(), kName.data(), kName.size());
  Check(load, 0, LLVMTypeOf(load),
        LLVMGetMetadata(load, invariant) ? AccessKind::kInvariantLoad
                                         : AccessKind::kLoad);
  LLVMSetMetadata(load, invariant, nullptr);
}

void Rewriter::Check(LLVMValueRef access, int operand, LLVMTypeRef type,
                     AccessKind kind) {
  LLVMValueRef pointer = LLVMGetOperand(access, operand);
  if (IsHostMemory(pointer)) return;
  const uint64_t bytes =
      LLVMStoreSizeOfType(LLVMGetModuleDataLayout(module_.get()), type);
  const uint64_t alignment = LLVMGetAlignment(access);
  if (LLVMGetPointerAddressSpace(LLVMTypeOf(pointer)) != kGlobalSpace) {
    result_.shared_word_bytes =
        std::gcd(result_.shared_word_bytes, std::gcd(bytes, alignment));
  }
  LLVMValueRef address = LLVMBuildPtrToInt(
      builder_, pointer, LLVMInt64TypeInContext(module_.context()), "");
  LLVMSetOperand(
      access, operand,
      CallHost(
          hooks::Access, LLVMPointerTypeInContext(module_.context(), 0),
          {address, Int(bytes), Int(alignment), Int(static_cast<int>(kind))}));
  // The host's copy of a shared array is aligned no better than this.
  LLVMSetAlignment(access, std::min<uint64_t>(alignment, 16));
}

absl::Status Rewriter::VisitCall(LLVMValueRef call) {
  LLVMValueRef callee = LLVMGetCalledValue(call);
  if (!LLVMIsAFunction(callee)) {
    return absl::UnimplementedError(
        "the CUDA double runs neither inline PTX nor indirect calls");
  }
  if (!LLVMIsDeclaration(callee)) return absl::OkStatus();
  const absl::string_view name = NameOf(callee);
  if (name == "llvm.nvvm.griddepcontrol.launch.dependents" ||
      name == "llvm.nvvm.prefetch.global.L2" ||
      absl::StartsWith(name, "llvm.nvvm.membar.")) {
    LLVMInstructionEraseFromParent(call);
    return absl::OkStatus();
  }
  const std::vector<LLVMValueRef> arguments = Arguments(call);
  if (std::any_of(arguments.begin(), arguments.end(), MayTouchDeviceMemory)) {
    return absl::UnimplementedError(absl::StrCat(
        "the CUDA double cannot check the memory that ", name, " touches"));
  }
  LLVMValueRef replacement = CallEngine(call, name);
  if (void* math = FindDeviceMath(name)) {
    replacement = CallHost(math, LLVMTypeOf(call), arguments);
  }
  if (replacement) {
    LLVMReplaceAllUsesWith(call, replacement);
    LLVMInstructionEraseFromParent(call);
  } else if (!absl::StartsWith(name, "llvm.") ||
             absl::StartsWith(name, "llvm.nvvm.")) {
    return absl::UnimplementedError(
        absl::StrCat("the CUDA double does not have ", name));
  }
  return absl::OkStatus();
}

LLVMValueRef Rewriter::CallEngine(LLVMValueRef call, absl::string_view name) {
  LLVMTypeRef type = LLVMTypeOf(call);
  if (name == "llvm.trap") return CallHost(hooks::Trap, type, {});
  if (!absl::ConsumePrefix(&name, "llvm.nvvm.")) return nullptr;
  if (name == "barrier.cta.sync.aligned.all") {
    return CallHost(hooks::Barrier, type, {Int(++sites_)});
  }
  if (name == "griddepcontrol.wait") {
    return CallHost(hooks::WaitForPreviousKernel, type, {});
  }
  if (absl::ConsumePrefix(&name, "shfl.sync.")) {
    const std::optional<int> mode = IndexIn(kShuffles, name);
    if (!mode) return nullptr;
    std::vector<LLVMValueRef> arguments = Arguments(call);
    arguments.insert(arguments.begin(), {Int(++sites_), Int(*mode)});
    return CallHost(hooks::Shuffle, type, arguments);
  }
  if (absl::ConsumePrefix(&name, "mma.m16n8k16.row.col.")) {
    if (name != "bf16" && name != "f32.f32") return nullptr;
    return MultiplyTiles(call, name == "bf16" ? DType::kBF16 : DType::kF16);
  }
  if (absl::ConsumePrefix(&name, "read.ptx.sreg.")) {
    const size_t dot = name.find('.');
    const std::optional<int> which = IndexIn(kRegisters, name.substr(0, dot));
    if (!which) return nullptr;
    const int dimension = dot == name.npos ? 0 : name.back() - 'x';
    if (dimension < 0) return nullptr;
    return CallHost(hooks::ReadRegister, type, {Int(*which), Int(dimension)});
  }
  return nullptr;
}

LLVMValueRef Rewriter::MultiplyTiles(LLVMValueRef call, DType dtype) {
  constexpr int kPairs = 6;
  LLVMContextRef context = module_.context();
  std::vector<LLVMValueRef> arguments = Arguments(call);
  for (LLVMValueRef& pair : absl::MakeSpan(arguments).first(kPairs)) {
    pair =
        LLVMBuildBitCast(builder_, pair, LLVMInt32TypeInContext(context), "");
  }
  arguments.insert(arguments.begin(),
                   {Int(++sites_), Int(static_cast<int>(dtype))});
  CallHost(hooks::MultiplyTiles, LLVMVoidTypeInContext(context), arguments);
  LLVMValueRef results = LLVMGetPoison(LLVMTypeOf(call));
  for (int i = 0; i < 4; ++i) {
    results = LLVMBuildInsertValue(
        builder_, results,
        CallHost(hooks::TileResult, LLVMFloatTypeInContext(context), {Int(i)}),
        i, "");
  }
  return results;
}

template <typename Function>
LLVMValueRef Rewriter::CallHost(Function* function, LLVMTypeRef result,
                                std::vector<LLVMValueRef> arguments) {
  std::vector<LLVMTypeRef> types(arguments.size());
  std::transform(arguments.begin(), arguments.end(), types.begin(), LLVMTypeOf);
  LLVMTypeRef type = LLVMFunctionType(result, types.data(), types.size(), 0);
  const std::string name =
      absl::StrCat("host.", absl::Hex(reinterpret_cast<uintptr_t>(function)));
  if (result_.symbols.emplace(name, reinterpret_cast<void*>(function)).second) {
    LLVMAddFunction(module_.get(), name.c_str(), type);
  }
  return LLVMBuildCall2(builder_, type,
                        LLVMGetNamedFunction(module_.get(), name.c_str()),
                        arguments.data(), arguments.size(), "");
}

}  // namespace

absl::StatusOr<Rewritten> Rewrite(Module& module,
                                  absl::Span<const LLVMValueRef> functions) {
  Rewriter rewriter(module);
  for (LLVMValueRef function : functions) {
    for (LLVMValueRef instruction : Instructions(function)) {
      SIROCCO_RETURN_IF_ERROR(rewriter.Visit(instruction));
    }
  }
  return std::move(rewriter.result());
}

}  // namespace sirocco::cuda_double
