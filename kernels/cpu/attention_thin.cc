// Attention for one query at a time, as in decoding. Keys and values are read
// where they lie.
#include <cstdint>
#include <utility>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/attention_softmax.h"
#include "kernels/cpu/cpu_function.h"
#include "kernels/cpu/matmul_streams.h"
#include "kernels/cpu/matmul_tasks.h"

namespace sirocco {
namespace {

enum Parameter : uint8_t { kQuery, kScores, kProducts, kSums };

constexpr int64_t kKeyBlock = 512;

class ThinEmitter {
 public:
  ThinEmitter(const AttentionNodes& nodes, const BlockTask& task)
      : nodes_(nodes),
        blocks_(task.blocks),
        kernel_(blocks_.kernel()),
        code_(blocks_.code()),
        lanes_(blocks_.lanes()),
        zero_(code_.Int(0)),
        row_(task.m.Part(zero_, 1)),
        d_(WholeAxis(blocks_.frame(), kernel_.d_axis())),
        n_(WholeAxis(blocks_.frame(), kernel_.n_axis())),
        query_{task.Scratch(kQuery), zero_},
        scores_{task.Scratch(kScores), zero_},
        products_{task.Scratch(kProducts), zero_},
        sums_{task.Scratch(kSums), zero_},
        peak_(code_.Float(kMaskedScore, nodes.dtype)),
        totals_(blocks_.Vector(0)) {}

  void Emit() const {
    AxisRange keys = WholeAxis(blocks_.frame(), kernel_.j_axis());
    if (kernel_.causal) keys = keys.Part(zero_, row_.begin + 1, 1);
    blocks_.PackStraight(nodes_.query, row_, d_, query_);
    blocks_.Clear(sums_.data, n_.count);
    code_.For(zero_, keys.count, kKeyBlock,
              [&](Value start) { AddKeys(keys.Part(start, kKeyBlock)); });
    const Value total =
        EmitLaneReduce(blocks_.frame().math, ScalarOp::kAdd, totals_.Get());
    UpdateSums([&](Value sum, Value) { return NormalizeRow(sum, total); });
    blocks_.Store(nodes_.attend, row_, n_, sums_);
  }

 private:
  void AddKeys(const AxisRange& keys) const {
    EmitStreamedProduct(blocks_, {.few = query_,
                                  .rows = row_,
                                  .node = nodes_.key,
                                  .wide = keys,
                                  .depth = d_,
                                  .products = scores_});
    const Value fade = Weigh(keys.count, FinishScores(keys));
    EmitStreamedProduct(blocks_, {.few = scores_,
                                  .rows = row_,
                                  .node = nodes_.value,
                                  .wide = n_,
                                  .depth = keys,
                                  .products = products_});
    UpdateSums([&](Value sum, Value column) {
      return code_.MulAdd(sum, fade,
                          code_.Load(products_.At(zero_, column), lanes_));
    });
  }

  // Applies the scale and bias to the scores, and gives their peak.
  Value FinishScores(const AxisRange& keys) const {
    const Variable peaks(blocks_.Vector(kMaskedScore));
    blocks_.ForEachVector(keys, [&](Value key, Value mask) {
      const Value slot = scores_.At(zero_, key);
      Value score = code_.Load(slot, lanes_) * kernel_.scale;
      if (nodes_.bias != kNoNode) {
        score = score + blocks_.Read(nodes_.bias, row_, zero_, keys, key, mask);
      }
      if (mask) score = code_.Select(mask, score, blocks_.Vector(kMaskedScore));
      code_.Write(slot, score);
      peaks.Set(RaisePeak(peaks.Get(), score));
    });
    return EmitLaneReduce(blocks_.frame().math, ScalarOp::kMax, peaks.Get());
  }

  // Turns scores into weights, and gives the factor for what came before.
  Value Weigh(Value keys, Value block_peak) const {
    const Value peak = RaisePeak(peak_.Get(), block_peak);
    const Value shift = SoftmaxShift(peak);
    const Value fade = SoftmaxWeight(code_.Splat(peak_.Get(), lanes_), shift);
    const Variable totals(blocks_.Vector(0));
    code_.For(zero_, keys, lanes_, [&](Value key) {
      const Value slot = scores_.At(zero_, key);
      const Value weight = SoftmaxWeight(code_.Load(slot, lanes_), shift);
      code_.Write(slot, weight);
      totals.Set(totals.Get() + weight);
    });
    peak_.Set(peak);
    totals_.Set(code_.MulAdd(totals_.Get(), fade, totals.Get()));
    return fade;
  }

  void UpdateSums(
      absl::FunctionRef<Value(Value sum, Value column)> update) const {
    code_.For(zero_, n_.count, lanes_, [&](Value column) {
      const Value slot = sums_.At(zero_, column);
      code_.Write(slot, update(code_.Load(slot, lanes_), column));
    });
  }

  const AttentionNodes& nodes_;
  const BlockEmitter& blocks_;
  const Kernel& kernel_;
  CodeBuilder& code_;
  int lanes_;
  Value zero_;
  AxisRange row_;
  AxisRange d_;
  AxisRange n_;
  Matrix query_;
  Matrix scores_;
  Matrix products_;
  Matrix sums_;
  Variable peak_;
  Variable totals_;  // Of the weights, lane by lane.
};

CpuLaunchPlan Plan(DType dtype, const ProductSizes& sizes, int threads) {
  const double cycles =
      0.25 * sizes.batches * sizes.m * (sizes.k + 8) * (sizes.d + sizes.n + 32);
  BlockPlanner planner(sizes, {.limit = 1}, {.granule = sizes.n}, cycles,
                       threads);
  planner.ReserveScratch(kQuery, sizes.d, dtype);
  planner.ReserveScratch(kScores, kKeyBlock, dtype);
  planner.ReserveScratch(kProducts, sizes.n, dtype);
  planner.ReserveScratch(kSums, sizes.n, dtype);
  return std::move(planner).Finish();
}

}  // namespace

CpuSchedule ScheduleThinAttention(const Kernel& kernel,
                                  const CpuMachine& machine,
                                  const std::string& name, Module& module) {
  const AttentionNodes nodes(kernel);
  const auto emit = [&](CpuFunctionBuilder& function) {
    ForEachBlock(
        function, machine, nodes.dtype, 1, 1,
        [&](const BlockTask& task) { ThinEmitter(nodes, task).Emit(); });
  };
  DefineCpuFunction(module, name, kernel, machine, emit);
  return {.functions = {name},
          .plan = [dtype = nodes.dtype, extents = kernel.extents,
                   rank = kernel.outer_rank](absl::Span<const int64_t> symbols,
                                             int threads) {
            return Plan(dtype, {extents, rank, symbols}, threads);
          }};
}

}  // namespace sirocco
