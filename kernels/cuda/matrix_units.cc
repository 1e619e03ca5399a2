#include "kernels/cuda/matrix_units.h"

#include <algorithm>
#include <string>

namespace sirocco::cuda_contraction {
namespace {

// One instruction, whose operands are four and two pairs of halves.
Value MultiplyPairs(CodeBuilder& code, DType half,
                    absl::Span<const Value> pairs, Value sums) {
  LLVMContextRef context = code.module().context();
  LLVMBuilderRef builder = code.builder();
  std::vector<LLVMValueRef> arguments;
  for (const Value& pair : pairs) {
    arguments.push_back(
        half == DType::kBF16
            ? pair.ref
            : LLVMBuildBitCast(
                  builder, pair.ref,
                  LLVMVectorType(LLVMHalfTypeInContext(context), 2), ""));
  }
  for (int lane = 0; lane < sums.lanes; ++lane)
    arguments.push_back(code.Lane(sums, lane).ref);
  const std::string name = std::string("llvm.nvvm.mma.m16n8k16.row.col.") +
                           (half == DType::kBF16 ? "bf16" : "f32.f32");
  LLVMValueRef callee = LLVMGetIntrinsicDeclaration(
      code.module().get(), LLVMLookupIntrinsicID(name.data(), name.size()),
      nullptr, 0);
  LLVMValueRef results =
      LLVMBuildCall2(builder, LLVMGlobalGetValueType(callee), callee,
                     arguments.data(), arguments.size(), "");
  std::vector<Value> lanes(sums.lanes);
  for (int lane = 0; lane < sums.lanes; ++lane) {
    lanes[lane] = {&code, LLVMBuildExtractValue(builder, results, lane, ""),
                   DType::kF32};
  }
  return code.FromLanes(lanes);
}

}  // namespace

UnitThread::UnitThread(LoopFunction& function) {
  CodeBuilder& code = function.code();
  const Value thread = function.ThreadIndex();
  warp = code.DivUnsigned(thread, kWarpSize);
  quad = code.DivUnsigned(thread & (kWarpSize - 1), kQuadThreads);
  member = thread & (kQuadThreads - 1);
}

bool HasHalfOperands(const Kernel& kernel) {
  return IsHalf(kernel.nodes[OperandOf(kernel, 0)].dtype);
}

Value MultiplyRuns(LoopFunction& function, Value upper, Value lower,
                   Value column, Value sums) {
  CodeBuilder& code = function.code();
  const auto pair = [&](Value run, int index) {
    return code.Lane(code.Bitcast(run, DType::kI32), index);
  };
  for (int i = 0; i < column.lanes / 2; i += 2) {
    sums = MultiplyPairs(
        code, column.dtype,
        {pair(upper, i), pair(lower, i), pair(upper, i + 1), pair(lower, i + 1),
         pair(column, i), pair(column, i + 1)},
        sums);
  }
  return sums;
}

double MicrosecondsToRead(const CudaMachine& machine, int64_t blocks,
                          double bytes) {
  const auto waves =
      static_cast<double>(DivideRoundingUp(blocks, machine.multiprocessors));
  const double shared = static_cast<double>(blocks) / machine.multiprocessors /
                        Tuning::kCacheBytesPerMicrosecond;
  return bytes *
         std::max(waves / Tuning::kLoneCacheBytesPerMicrosecond, shared);
}

}  // namespace sirocco::cuda_contraction
