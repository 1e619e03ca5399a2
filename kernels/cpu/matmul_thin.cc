// A matmul with a few rows or columns, at the speed of memory.
#include <algorithm>
#include <cstdint>
#include <utility>

#include "kernels/cpu/cpu_function.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/matmul_streams.h"
#include "kernels/cpu/matmul_tasks.h"

namespace sirocco {
namespace {

enum Parameter : uint8_t { kSumsStride, kFewRows, kProducts, kSums };

// Blocks along k keep each chain of additions short. A dot product has a chain
// per lane, so it can be longer.
constexpr int64_t kDotDepth = 2048;
constexpr int64_t kScaledRowsDepth = 512;
// The sums of a block should stay in L1.
constexpr int64_t kWideLimit = 1024;
constexpr int64_t kWideGranule = 16;
constexpr double kBytesPerCycle = 8;

struct ThinMatmul {
  bool few_along_m;
  NodeId dot;
  NodeId few;
  NodeId wide;
  DType dtype;
  bool dots;

  int64_t depth_block() const { return dots ? kDotDepth : kScaledRowsDepth; }
  BlockRule Rule(bool along_m) const {
    if (along_m == few_along_m)
      return {.limit = kThinMatmulRows, .overhead = 64};
    // Cutting scaled rows shortens the runs of memory that a task reads.
    return {.granule = kWideGranule,
            .limit = kWideLimit,
            .overhead = dots ? 4 : 64};
  }
};

void EmitBlock(const ThinMatmul& matmul, const BlockTask& task) {
  const BlockEmitter& blocks = task.blocks;
  CodeBuilder& code = blocks.code();
  const AxisRange& rows = matmul.few_along_m ? task.m : task.n;
  const AxisRange& wide = matmul.few_along_m ? task.n : task.m;
  const AxisRange k = WholeAxis(blocks.frame(), blocks.kernel().k_axis());
  const Value stride = task.Parameter(kSumsStride);
  const Matrix few{task.Scratch(kFewRows), code.Int(matmul.depth_block())};
  const Matrix products{task.Scratch(kProducts), stride};
  const Matrix sums{task.Scratch(kSums), stride};
  const Value size = rows.count * stride;

  blocks.Clear(sums.data, size);
  code.For(code.Int(0), k.count, matmul.depth_block(), [&](Value start) {
    const AxisRange depth = k.Part(start, matmul.depth_block());
    blocks.PackStraight(matmul.few, rows, depth, few);
    EmitStreamedProduct(blocks, {.few = few,
                                 .rows = rows,
                                 .node = matmul.wide,
                                 .wide = wide,
                                 .depth = depth,
                                 .products = products});
    code.For(code.Int(0), size, blocks.lanes(), [&](Value offset) {
      const Value sum = code.Offset(sums.data, offset);
      const Value product = code.Offset(products.data, offset);
      code.Write(sum, code.Load(sum, blocks.lanes()) +
                          code.Load(product, blocks.lanes()));
    });
  });
  blocks.Store(matmul.dot, rows, wide, sums);
}

CpuLaunchPlan Plan(const ThinMatmul& matmul, const ProductSizes& sizes,
                   int threads) {
  const double wide = matmul.few_along_m ? sizes.n : sizes.m;
  const double cycles = sizes.batches * (wide + kWideGranule) *
                        (sizes.k + kWideGranule) * ByteSize(matmul.dtype) /
                        kBytesPerCycle;
  BlockPlanner planner(sizes, matmul.Rule(true), matmul.Rule(false), cycles,
                       threads);
  int64_t rows = planner.m_block();
  int64_t stride = planner.n_block();
  if (!matmul.few_along_m) std::swap(rows, stride);
  rows = RoundUpTo(rows, StreamedProduct::kMostRows);
  planner.SetParameter(kSumsStride, stride);
  planner.ReserveScratch(kFewRows, rows * matmul.depth_block(), matmul.dtype);
  planner.ReserveScratch(kProducts, rows * stride, matmul.dtype);
  planner.ReserveScratch(kSums, rows * stride, matmul.dtype);
  return std::move(planner).Finish();
}

}  // namespace

CpuSchedule ScheduleThinMatmul(const Kernel& kernel, const CpuMachine& machine,
                               int few_axis, const std::string& name,
                               Module& module) {
  const NodeId dot = kernel.Find(Node::kDot);
  const bool few_along_m = few_axis == kernel.m_axis();
  const NodeId wide = kernel.nodes[dot].operands[few_along_m ? 1 : 0];
  const int wide_axis = few_along_m ? kernel.n_axis() : kernel.m_axis();
  const ThinMatmul matmul{
      .few_along_m = few_along_m,
      .dot = dot,
      .few = kernel.nodes[dot].operands[few_along_m ? 0 : 1],
      .wide = wide,
      .dtype = kernel.nodes[dot].dtype,
      .dots = StreamsDots(kernel, wide, wide_axis, kernel.k_axis())};

  const auto emit = [&](CpuFunctionBuilder& function) {
    ForEachBlock(function, machine, matmul.dtype, matmul.Rule(true).granule,
                 matmul.Rule(false).granule,
                 [&](const BlockTask& task) { EmitBlock(matmul, task); });
  };
  DefineCpuFunction(module, name, kernel, machine, emit);
  return {.functions = {name},
          .plan = [matmul, extents = kernel.extents, rank = kernel.outer_rank](
                      absl::Span<const int64_t> symbols, int threads) {
            return Plan(matmul, {extents, rank, symbols}, threads);
          }};
}

}  // namespace sirocco
