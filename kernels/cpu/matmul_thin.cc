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

enum Parameter : uint8_t {
  kSumsStride,
  kPartDepth,
  kPartSize,
  kPartsToAdd,
  kFewRows,
  kProducts,
  kSums,
};

// A block along k that is shorter than the operand's lines would break up its
// streams. This only bounds the scratch.
constexpr int64_t kDotDepth = 65536;
// This keeps each chain of additions short.
constexpr int64_t kScaledRowsDepth = 512;
// The sums of a block should stay in L1.
constexpr int64_t kMostSums = 4096;
constexpr int64_t kWideGranule = 16;
constexpr int64_t kDepthGranule = 64;
constexpr double kBytesPerCycle = 8;

struct ThinMatmul {
  bool few_along_m;
  NodeId dot;
  NodeId few;
  NodeId wide;
  DType dtype;
  bool dots;
  // Threads that share out the columns of scaled rows read short runs of
  // memory. So each takes a part of k instead, as if it were a batch, and a
  // second phase adds up the parts.
  bool cuts_depth;
  int64_t depth_block;
};

int64_t DepthBlock(const Kernel& kernel, bool dots) {
  if (!dots) return kScaledRowsDepth;
  const int64_t k =
      kernel.extents[kernel.k_axis()].constant().value_or(kDotDepth);
  return RoundUpTo(std::clamp<int64_t>(k, 1, kDotDepth), kDepthGranule);
}

class ThinEmitter {
 public:
  ThinEmitter(const ThinMatmul& matmul, const BlockTask& task)
      : matmul_(matmul),
        task_(task),
        blocks_(task.blocks),
        code_(blocks_.code()),
        rows_(matmul.few_along_m ? task.m : task.n),
        wide_(matmul.few_along_m ? task.n : task.m),
        stride_(task.Parameter(kSumsStride)),
        size_(rows_.count * stride_) {}

  void Emit() const {
    const AxisRange k = WholeAxis(blocks_.frame(), blocks_.kernel().k_axis());
    const Matrix sums{task_.Scratch(kSums), stride_};
    const auto store = [&] { blocks_.Store(matmul_.dot, rows_, wide_, sums); };
    if (!matmul_.cuts_depth) {
      Sum(k, sums.data);
      return store();
    }
    const Value depth = task_.Parameter(kPartDepth);
    const Value parts = task_.Parameter(kPartsToAdd);
    const Value is_part = parts < 0;
    Sum(k.Part(task_.batch * depth, depth, kDepthGranule),
        code_.Select(is_part, PartSums(task_.batch), sums.data));
    code_.For(code_.Int(0), parts, 1, [&](Value part) {
      AddTo(blocks_, sums.data, PartSums(part), size_);
    });
    code_.If(~is_part, store);
  }

 private:
  Value PartSums(Value part) const {
    return code_.Offset(
        task_.function.SharedScratch(matmul_.dtype),
        part * task_.Parameter(kPartSize) + wide_.begin * rows_.count);
  }

  void Sum(const AxisRange& k, Value sums) const {
    const Matrix few{task_.Scratch(kFewRows), code_.Int(matmul_.depth_block)};
    const Matrix products{task_.Scratch(kProducts), stride_};
    blocks_.Clear(sums, size_);
    code_.For(code_.Int(0), k.count, matmul_.depth_block, [&](Value start) {
      const AxisRange depth =
          k.Part(start, code_.Int(matmul_.depth_block), kDepthGranule);
      blocks_.PackStraight(matmul_.few, rows_, depth, few);
      EmitStreamedProduct(blocks_, {.few = few,
                                    .rows = rows_,
                                    .node = matmul_.wide,
                                    .wide = wide_,
                                    .depth = depth,
                                    .products = products});
      AddTo(blocks_, sums, products.data, size_);
    });
  }

  const ThinMatmul& matmul_;
  const BlockTask& task_;
  const BlockEmitter& blocks_;
  CodeBuilder& code_;
  const AxisRange& rows_;
  const AxisRange& wide_;
  Value stride_;
  Value size_;
};

// Plans the phases of one launch.
class ThinPlanner {
 public:
  ThinPlanner(const ThinMatmul& matmul, const ProductSizes& sizes, int threads)
      : matmul_(matmul),
        sizes_(sizes),
        threads_(threads),
        rows_(matmul.few_along_m ? sizes.m : sizes.n),
        wide_(matmul.few_along_m ? sizes.n : sizes.m),
        cycles_(1.0 * sizes.batches * (wide_ + kWideGranule) *
                (sizes.k + kWideGranule) * ByteSize(matmul.dtype) /
                kBytesPerCycle) {}

  CpuLaunchPlan Plan() const {
    // Each block starts its streams cold.
    const BlockRule rule{
        .granule = kWideGranule,
        .limit = kMostSums / std::min<int64_t>(rows_, kMostThinMatmulRows),
        .overhead = 128};
    const int64_t depth = PartDepth();
    if (depth >= sizes_.k)
      return Phase(Blocks(sizes_.batches, rule, cycles_), sizes_.k, 0);
    const int64_t parts = StepsToCover(sizes_.k, depth);
    BlockPlanner cut = Blocks(parts, rule, cycles_);
    const int64_t stride = Stride(cut);
    CpuLaunchPlan plan = Phase(std::move(cut), depth, -1);
    const BlockRule same{.granule = stride, .limit = stride};
    plan.phases.push_back(
        Phase(Blocks(1, same, 1.0 * parts * rows_ * wide_ / 4), 0, parts)
            .phases[0]);
    plan.shared_scratch_bytes =
        parts * PartSize(stride) * ByteSize(matmul_.dtype);
    return plan;
  }

 private:
  int64_t PartDepth() const {
    constexpr int64_t kLeastDepth = 64;
    constexpr double kLeastCycles = 50000;
    if (!matmul_.cuts_depth || rows_ > kMostThinMatmulRows ||
        cycles_ < kLeastCycles)
      return sizes_.k;
    return std::max(RoundUpTo(StepsToCover(sizes_.k, threads_), kDepthGranule),
                    kLeastDepth);
  }

  int64_t PartSize(int64_t stride) const {
    return rows_ * RoundUpTo(wide_, stride);
  }

  int64_t Stride(const BlockPlanner& planner) const {
    return matmul_.few_along_m ? planner.n_block() : planner.m_block();
  }

  BlockPlanner Blocks(int64_t batches, const BlockRule& wide,
                      double cycles) const {
    const BlockRule few{
        .granule = std::min<int64_t>(rows_, kMostThinMatmulRows),
        .limit = kMostThinMatmulRows};
    ProductSizes sizes = sizes_;
    sizes.batches = batches;
    return {sizes, matmul_.few_along_m ? few : wide,
            matmul_.few_along_m ? wide : few, cycles, threads_};
  }

  // With `parts_to_add` negative, each task leaves its sums in shared scratch.
  CpuLaunchPlan Phase(BlockPlanner planner, int64_t depth,
                      int64_t parts_to_add) const {
    static_assert(kMostThinMatmulRows % StreamedProduct::kMostRows == 0);
    const int64_t stride = Stride(planner);
    planner.SetParameter(kSumsStride, stride);
    planner.SetParameter(kPartDepth, depth);
    planner.SetParameter(kPartSize, PartSize(stride));
    planner.SetParameter(kPartsToAdd, parts_to_add);
    planner.ReserveScratch(kFewRows, kMostThinMatmulRows * matmul_.depth_block,
                           matmul_.dtype);
    planner.ReserveScratch(kProducts, kMostThinMatmulRows * stride,
                           matmul_.dtype);
    planner.ReserveScratch(kSums, kMostThinMatmulRows * stride, matmul_.dtype);
    return std::move(planner).Finish();
  }

  const ThinMatmul& matmul_;
  const ProductSizes& sizes_;
  int threads_;
  int64_t rows_;
  int64_t wide_;
  double cycles_;
};

}  // namespace

CpuSchedule ScheduleThinMatmul(const Kernel& kernel, const CpuMachine& machine,
                               int few_axis, const std::string& name,
                               Module& module) {
  const NodeId dot = kernel.Find(Node::kDot);
  const bool few_along_m = few_axis == kernel.m_axis();
  const NodeId wide = kernel.nodes[dot].operands[few_along_m ? 1 : 0];
  const int wide_axis = few_along_m ? kernel.n_axis() : kernel.m_axis();
  const bool dots = StreamsDots(kernel, wide, wide_axis, kernel.k_axis());
  const ThinMatmul matmul{
      .few_along_m = few_along_m,
      .dot = dot,
      .few = kernel.nodes[dot].operands[few_along_m ? 0 : 1],
      .wide = wide,
      .dtype = kernel.nodes[dot].dtype,
      .dots = dots,
      .cuts_depth = !dots && kernel.m_axis() == 0,
      .depth_block = DepthBlock(kernel, dots)};

  const auto emit = [&](CpuFunctionBuilder& function) {
    ForEachBlock(
        function, machine, matmul.dtype, few_along_m ? 1 : kWideGranule,
        few_along_m ? kWideGranule : 1,
        [&](const BlockTask& task) { ThinEmitter(matmul, task).Emit(); });
  };
  DefineCpuFunction(module, name, kernel, machine, emit);
  return {
      .functions = {name},
      .plan = [matmul, extents = kernel.extents, rank = kernel.outer_rank](
                  absl::Span<const int64_t> symbols, int threads) {
        return ThinPlanner(matmul, {extents, rank, symbols}, threads).Plan();
      }};
}

}  // namespace sirocco
