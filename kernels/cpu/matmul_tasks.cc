#include "kernels/cpu/matmul_tasks.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace sirocco {
namespace {

enum GridParameter : uint8_t {
  kMBlock,
  kNBlock,
  kMBlocks,
  kNBlocks,
  kBlocks,
  kBlocksPerTask,
  kGridParameters,
};

// Less work than this does not pay for handing a task to a thread.
constexpr double kLeastTaskCycles = 8000;
// Threads start late and run unevenly, which costs about this much of a task.
constexpr double kStraggle = 0.125;

// The block lengths worth trying, from the longest down.
std::vector<int64_t> Candidates(int64_t extent, const BlockRule& rule,
                                int64_t most_blocks) {
  std::vector<int64_t> lengths = {EvenBlock(extent, rule.granule, rule.limit)};
  const int64_t fewest = StepsToCover(extent, lengths.front());
  for (int64_t blocks = fewest + 1;
       blocks < fewest + most_blocks && lengths.back() > rule.granule;
       blocks += 1 + blocks / 16) {
    const int64_t length =
        RoundUpTo(StepsToCover(extent, blocks), rule.granule);
    if (length < lengths.back()) lengths.push_back(length);
  }
  return lengths;
}

// The lengths along m and n that give the shortest estimated time.
std::pair<int64_t, int64_t> ChooseBlocks(const ProductSizes& sizes,
                                         const BlockRule& m_rule,
                                         const BlockRule& n_rule,
                                         int64_t threads) {
  const int64_t most_blocks = threads == 1 ? 1 : 4 * threads;
  const std::vector<int64_t> n_lengths =
      Candidates(sizes.n, n_rule, most_blocks);
  std::pair<int64_t, int64_t> best;
  double best_time = std::numeric_limits<double>::infinity();
  for (const int64_t m : Candidates(sizes.m, m_rule, most_blocks)) {
    for (const int64_t n : n_lengths) {
      const int64_t blocks =
          sizes.batches * StepsToCover(sizes.m, m) * StepsToCover(sizes.n, n);
      const double time = (StepsToCover(blocks, threads) + kStraggle) *
                          (m + m_rule.overhead) * (n + n_rule.overhead);
      if (time < best_time) {
        best_time = time;
        best = {m, n};
      }
    }
  }
  return best;
}

Point BatchPoint(const KernelFrame& frame, Value batch) {
  CodeBuilder& code = frame.code;
  Point point;
  point.axes.assign(frame.kernel.rank(), code.Int(0));
  for (int axis = frame.kernel.m_axis() - 1; axis >= 0; --axis) {
    const Value extent = frame.Emit(frame.kernel.extents[axis]);
    point.axes[axis] = axis == 0 ? batch : code.ModUnsigned(batch, extent);
    if (axis > 0) batch = code.DivUnsigned(batch, extent);
  }
  return point;
}

}  // namespace

ProductSizes::ProductSizes(absl::Span<const Expr> extents, int outer_rank,
                           absl::Span<const int64_t> symbols) {
  const auto extent = [&](int axis) {
    return extents[axis].Evaluate(symbols).value_or(0);
  };
  for (int axis = 0; axis < outer_rank - 2; ++axis) batches *= extent(axis);
  m = std::max<int64_t>(extent(outer_rank - 2), 1);
  n = std::max<int64_t>(extent(outer_rank - 1), 1);
  k = extent(outer_rank);
  if (std::ssize(extents) > outer_rank + 1) d = extent(outer_rank + 1);
}

int64_t EvenBlock(int64_t extent, int64_t granule, int64_t limit) {
  const int64_t granules = std::max<int64_t>(StepsToCover(extent, granule), 1);
  const int64_t most = std::clamp<int64_t>(limit / granule, 1, granules);
  return StepsToCover(granules, StepsToCover(granules, most)) * granule;
}

BlockPlanner::BlockPlanner(const ProductSizes& sizes, const BlockRule& m_rule,
                           const BlockRule& n_rule, double cycles,
                           int threads) {
  const auto useful_threads = static_cast<int64_t>(
      std::clamp<double>(cycles / kLeastTaskCycles, 1, threads));
  std::tie(m_block_, n_block_) =
      ChooseBlocks(sizes, m_rule, n_rule, useful_threads);
  const int64_t m_blocks = StepsToCover(sizes.m, m_block_);
  const int64_t n_blocks = StepsToCover(sizes.n, n_block_);
  const int64_t blocks = sizes.batches * m_blocks * n_blocks;
  const int64_t per_task = std::max<int64_t>(
      1, static_cast<int64_t>(blocks * kLeastTaskCycles /
                              std::max(cycles, kLeastTaskCycles)));
  phase_.tasks = StepsToCover(blocks, per_task);
  phase_.parameters = {m_block_, n_block_, m_blocks,
                       n_blocks, blocks,   per_task};
  phase_.cycles = static_cast<int64_t>(std::min(cycles, 1e18));
}

void BlockPlanner::SetParameter(int index, int64_t value) {
  std::vector<int64_t>& parameters = phase_.parameters;
  const size_t position = kGridParameters + index;
  parameters.resize(std::max(parameters.size(), position + 1));
  parameters[position] = value;
}

void BlockPlanner::ReserveScratch(int index, int64_t elements, DType dtype) {
  SetParameter(index, scratch_bytes_ / ByteSize(dtype));
  scratch_bytes_ += RoundUpTo(elements * ByteSize(dtype), kCacheLineBytes);
}

CpuLaunchPlan BlockPlanner::Finish() && {
  CpuLaunchPlan plan;
  plan.phases.push_back(std::move(phase_));
  plan.thread_scratch_bytes = scratch_bytes_;
  return plan;
}

Value BlockTask::Parameter(int index) const {
  return function.Parameter(kGridParameters + index);
}

Value BlockTask::Scratch(int index) const {
  return blocks.code().Offset(function.ThreadScratch(blocks.dtype()),
                              Parameter(index));
}

std::pair<AxisRange, AxisRange> BlockTask::SliceAfter(Value start,
                                                      int64_t length,
                                                      const AxisRange& depth,
                                                      Value depth_block) const {
  CodeBuilder& code = blocks.code();
  const AxisRange k = WholeAxis(blocks.frame(), depth.axis);
  const Value zero = code.Int(0);
  const Value same_depth = start + length < n.count;
  const Value deeper = depth.begin + depth_block;
  const Value same_block = deeper < k.count;
  const Value next_n = code.Select(same_depth, start + length,
                                   code.Select(same_block, zero, n.count));
  const Value next_k = code.Select(same_depth, depth.begin,
                                   code.Select(same_block, deeper, zero));
  AxisRange columns = WholeAxis(blocks.frame(), n.axis)
                          .Part(n.begin + next_n, code.Int(length), 1);
  columns.count = code.Max(columns.count, 0);
  return {columns, k.Part(next_k, depth_block, 1)};
}

void ForEachBlock(CpuFunctionBuilder& function, const CpuMachine& machine,
                  DType dtype, int64_t m_granule, int64_t n_granule,
                  absl::FunctionRef<void(const BlockTask&)> body) {
  CodeBuilder& code = function.code();
  const KernelFrame& frame = function.frame();
  const Value per_task = function.Parameter(kBlocksPerTask);
  const Value first = function.task() * per_task;
  const Value end = code.Min(first + per_task, function.Parameter(kBlocks));
  code.For(first, end, 1, [&](Value block) {
    const auto part = [&](int axis, Value index, Value length,
                          int64_t granule) {
      return WholeAxis(frame, axis).Part(index * length, length, granule);
    };
    const Value m_blocks = function.Parameter(kMBlocks);
    const Value n_blocks = function.Parameter(kNBlocks);
    const Value row = code.DivUnsigned(block, n_blocks);
    const Value batch = code.DivUnsigned(row, m_blocks);
    // Under a causal mask late rows take longest, so they go first. Otherwise a
    // thread gets the rows that it wrote in the kernel before.
    Value m_index = row - batch * m_blocks;
    if (frame.kernel.causal) m_index = m_blocks - 1 - m_index;
    body({.function = function,
          .blocks = {frame, machine, dtype, BatchPoint(frame, batch)},
          .m = part(frame.kernel.m_axis(), m_index, function.Parameter(kMBlock),
                    m_granule),
          .n = part(frame.kernel.n_axis(), block - row * n_blocks,
                    function.Parameter(kNBlock), n_granule),
          .batch = batch});
  });
}

CpuSchedule ScheduleBySize(const Expr& extent, int64_t limit,
                           absl::FunctionRef<CpuSchedule()> few,
                           absl::FunctionRef<CpuSchedule()> many) {
  if (ProvablyAtMost(extent, limit)) return few();
  if (ProvablyLess(limit, extent)) return many();
  CpuSchedule small = few();
  CpuSchedule large = many();
  const int first_large = static_cast<int>(small.functions.size());
  CpuSchedule both;
  both.functions = std::move(small.functions);
  both.functions.insert(both.functions.end(), large.functions.begin(),
                        large.functions.end());
  both.plan = [extent, limit, first_large, plan_small = std::move(small.plan),
               plan_large = std::move(large.plan)](
                  absl::Span<const int64_t> symbols, int threads) {
    if (extent.Evaluate(symbols) <= limit) return plan_small(symbols, threads);
    CpuLaunchPlan plan = plan_large(symbols, threads);
    for (CpuPhase& phase : plan.phases) phase.function += first_large;
    return plan;
  };
  return both;
}

}  // namespace sirocco
