// Cuts the outer axes (batch..., m, n) of a matmul or attention into tasks.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "compiler/kernel.h"
#include "kernels/cpu/cpu_kernel.h"
#include "kernels/cpu/matmul_blocks.h"

namespace sirocco {

// The extents at one launch.
struct ProductSizes {
  ProductSizes(absl::Span<const Expr> extents, int outer_rank,
               absl::Span<const int64_t> symbols);

  int64_t batches = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;  // Or j.
  int64_t d = 1;
};

// How an axis may be cut.
struct BlockRule {
  int64_t granule = 1;
  int64_t limit = SymbolRange::kNoMax;
  // What a block costs beyond its positions, counted in positions.
  int64_t overhead = 0;
};

// Plans a launch of one phase, whose function calls ForEachBlock.
class BlockPlanner {
 public:
  // Picks the blocks with which `threads` finish `cycles` of work soonest.
  BlockPlanner(const ProductSizes& sizes, const BlockRule& m_rule,
               const BlockRule& n_rule, double cycles, int threads);

  // Multiples of the granules.
  int64_t m_block() const { return m_block_; }
  int64_t n_block() const { return n_block_; }

  // Each sets the value of BlockTask::Parameter or Scratch for `index`.
  void SetParameter(int index, int64_t value);
  void ReserveScratch(int index, int64_t elements, DType dtype);
  CpuLaunchPlan Finish() &&;

 private:
  int64_t m_block_ = 1;
  int64_t n_block_ = 1;
  CpuPhase phase_;
  int64_t scratch_bytes_ = 0;
};

// One block of the result.
struct BlockTask {
  CpuFunctionBuilder& function;
  BlockEmitter blocks;
  AxisRange m;
  AxisRange n;
  Value batch;  // Below ProductSizes::batches.

  Value Parameter(int index) const;
  Value Scratch(int index) const;
  // The ranges along n and k of the slice of `b` that a matmul reads after the
  // one at `start`. The last leads into the next block along n, which this
  // thread is likely to take.
  std::pair<AxisRange, AxisRange> SliceAfter(Value start, int64_t length,
                                             const AxisRange& depth,
                                             Value depth_block) const;
};

// Emits a whole function, for plans whose rules have these granules.
void ForEachBlock(CpuFunctionBuilder& function, const CpuMachine& machine,
                  DType dtype, int64_t m_granule, int64_t n_granule,
                  absl::FunctionRef<void(const BlockTask&)> body);

// The least multiple of `granule` that cuts `extent` into as few blocks as a
// length of `limit` allows.
int64_t EvenBlock(int64_t extent, int64_t granule, int64_t limit);

// Launches `few` when `extent` is at most `limit`, and `many` otherwise. Only
// those that the extent's range allows are built.
CpuSchedule ScheduleBySize(const Expr& extent, int64_t limit,
                           absl::FunctionRef<CpuSchedule()> few,
                           absl::FunctionRef<CpuSchedule()> many);

}  // namespace sirocco
