#include "kernels/loop_counters.h"

#include <llvm-c/Core.h>

#include <array>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace sirocco {
namespace {

struct Loop {
  LLVMBasicBlockRef header;
  LLVMBasicBlockRef latch;
  bool is_innermost;
};

// Goes by the order in which CodeBuilder lays out blocks. A mistake would cost
// only speed.
std::vector<Loop> LoopsOf(LLVMValueRef function) {
  std::vector<Loop> loops;
  absl::flat_hash_map<LLVMBasicBlockRef, int> positions;
  const unsigned mark = LLVMGetMDKindIDInContext(
      LLVMGetModuleContext(LLVMGetGlobalParent(function)), "llvm.loop", 9);
  for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function);
       block != nullptr; block = LLVMGetNextBasicBlock(block)) {
    positions.emplace(block, positions.size());
    LLVMValueRef branch = LLVMGetBasicBlockTerminator(block);
    if (LLVMGetMetadata(branch, mark) == nullptr) continue;
    for (unsigned i = 0; i < LLVMGetNumSuccessors(branch); ++i) {
      const auto header = positions.find(LLVMGetSuccessor(branch, i));
      if (header == positions.end()) continue;
      const bool is_innermost =
          loops.empty() || positions.at(loops.back().latch) < header->second;
      loops.push_back({header->first, block, is_innermost});
    }
  }
  return loops;
}

std::vector<LLVMValueRef> CarriedValues(const Loop& loop) {
  std::vector<LLVMValueRef> phis;
  for (LLVMValueRef phi = LLVMGetFirstInstruction(loop.header);
       LLVMIsAPHINode(phi) != nullptr; phi = LLVMGetNextInstruction(phi)) {
    phis.push_back(phi);
  }
  return phis;
}

// llvm.expect gives its first operand, which only instruction selection knows.
LLVMValueRef Hidden(LLVMValueRef value, Module& module,
                    LLVMBuilderRef builder) {
  constexpr absl::string_view kName = "llvm.expect";
  LLVMTypeRef type = LLVMTypeOf(value);
  LLVMValueRef expect = LLVMGetIntrinsicDeclaration(
      module.get(), LLVMLookupIntrinsicID(kName.data(), kName.size()), &type,
      1);
  std::array arguments = {value, LLVMConstNull(type)};
  return LLVMBuildCall2(builder, LLVMGlobalGetValueType(expect), expect,
                        arguments.data(), arguments.size(), "");
}

void HideCounters(const Loop& loop, Module& module, LLVMBuilderRef builder) {
  const std::vector<LLVMValueRef> carried = CarriedValues(loop);
  if (loop.is_innermost && carried.size() > 1) return;
  LLVMPositionBuilderBefore(builder, LLVMGetBasicBlockTerminator(loop.latch));
  for (LLVMValueRef phi : carried) {
    if (LLVMTypeOf(phi) != LLVMInt64TypeInContext(module.context())) continue;
    for (unsigned i = 0; i < LLVMCountIncoming(phi); ++i) {
      if (LLVMGetIncomingBlock(phi, i) != loop.latch) continue;
      LLVMSetOperand(phi, i,
                     Hidden(LLVMGetIncomingValue(phi, i), module, builder));
    }
  }
}

}  // namespace

void HideLoopCounters(Module& module) {
  LLVMBuilderRef builder = LLVMCreateBuilderInContext(module.context());
  for (LLVMValueRef function = LLVMGetFirstFunction(module.get());
       function != nullptr; function = LLVMGetNextFunction(function)) {
    for (const Loop& loop : LoopsOf(function)) {
      HideCounters(loop, module, builder);
    }
  }
  LLVMDisposeBuilder(builder);
}

}  // namespace sirocco
