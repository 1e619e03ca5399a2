// Attention for a few queries, such as the heads that share keys in decoding.
// Keys and values are read where they lie.
#include <algorithm>
#include <cstdint>
#include <utility>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/attention_softmax.h"
#include "kernels/cpu/cpu_function.h"
#include "kernels/cpu/matmul_streams.h"
#include "kernels/cpu/matmul_tasks.h"

namespace sirocco {
namespace {

enum Parameter : uint8_t { kQueries, kScores, kProducts, kSums, kStates };

constexpr int64_t kThinQueries = 2 * int64_t{StreamedProduct::kMostRows};
constexpr int64_t kKeyBlock = 512;
constexpr int64_t kMostLanes = 16;
// What the softmax keeps of a row, each in a vector. The totals are those of
// the weights, lane by lane.
enum State : uint8_t { kPeak, kTotals, kFade, kStateCount };

class ThinEmitter {
 public:
  ThinEmitter(const AttentionNodes& nodes, const BlockTask& task)
      : nodes_(nodes),
        blocks_(task.blocks),
        kernel_(blocks_.kernel()),
        code_(blocks_.code()),
        lanes_(blocks_.lanes()),
        zero_(code_.Int(0)),
        rows_(task.m),
        d_(WholeAxis(blocks_.frame(), kernel_.d_axis())),
        n_(WholeAxis(blocks_.frame(), kernel_.n_axis())),
        queries_{task.Scratch(kQueries), RoundUpTo(d_.count, kMostLanes)},
        scores_{task.Scratch(kScores), code_.Int(kKeyBlock)},
        products_{task.Scratch(kProducts), RoundUpTo(n_.count, kMostLanes)},
        sums_{task.Scratch(kSums), products_.stride},
        states_{task.Scratch(kStates), code_.Int(kStateCount * kMostLanes)} {
    rows_.limit = ThinAttentionRows(kernel_);
    if (rows_.limit == 1) rows_.count = code_.Int(1);
  }

  void Emit() const {
    AxisRange keys = WholeAxis(blocks_.frame(), kernel_.j_axis());
    if (kernel_.causal) keys = keys.Part(zero_, rows_.begin + 1, 1);
    blocks_.PackStraight(nodes_.query, rows_, d_, queries_);
    blocks_.Clear(sums_.data, rows_.count * sums_.stride);
    ForEachRow([&](Value row) {
      code_.Write(At(row, kPeak), blocks_.Vector(kMaskedScore));
      code_.Write(At(row, kTotals), blocks_.Vector(0));
    });
    code_.For(zero_, keys.count, kKeyBlock,
              [&](Value start) { AddKeys(keys.Part(start, kKeyBlock)); });
    ForEachRow([&](Value row) {
      const Value total = EmitLaneReduce(blocks_.frame().math, ScalarOp::kAdd,
                                         Get(row, kTotals));
      UpdateSums(row,
                 [&](Value sum, Value) { return NormalizeRow(sum, total); });
    });
    blocks_.Store(nodes_.attend, rows_, n_, sums_);
  }

 private:
  void ForEachRow(absl::FunctionRef<void(Value row)> body) const {
    code_.For(zero_, rows_.count, 1, body);
  }
  Value At(Value row, State state) const {
    return states_.At(row, state * kMostLanes);
  }
  Value Get(Value row, State state) const {
    return code_.Load(At(row, state), lanes_);
  }

  void AddKeys(const AxisRange& keys) const {
    EmitStreamedProduct(blocks_, {.few = queries_,
                                  .rows = rows_,
                                  .node = nodes_.key,
                                  .wide = keys,
                                  .depth = d_,
                                  .products = scores_});
    ForEachRow(
        [&](Value row) { Weigh(row, keys.count, FinishScores(row, keys)); });
    EmitStreamedProduct(blocks_, {.few = scores_,
                                  .rows = rows_,
                                  .node = nodes_.value,
                                  .wide = n_,
                                  .depth = keys,
                                  .products = products_});
    ForEachRow([&](Value row) {
      const Value fade = Get(row, kFade);
      UpdateSums(row, [&](Value sum, Value column) {
        return code_.MulAdd(sum, fade,
                            code_.Load(products_.At(row, column), lanes_));
      });
    });
  }

  // Applies the scale and bias to the scores, and gives their peak.
  Value FinishScores(Value row, const AxisRange& keys) const {
    const Variable peaks(blocks_.Vector(kMaskedScore));
    blocks_.ForEachVector(keys, [&](Value key, Value mask) {
      const Value slot = scores_.At(row, key);
      Value score = code_.Load(slot, lanes_) * kernel_.scale;
      if (nodes_.bias != kNoNode) {
        score = score + blocks_.Read(nodes_.bias, rows_, row, keys, key, mask);
      }
      if (mask) score = code_.Select(mask, score, blocks_.Vector(kMaskedScore));
      code_.Write(slot, score);
      peaks.Set(RaisePeak(peaks.Get(), score));
    });
    return EmitLaneReduce(blocks_.frame().math, ScalarOp::kMax, peaks.Get());
  }

  // Turns scores into weights. The fade is the factor for what came before.
  void Weigh(Value row, Value keys, Value block_peak) const {
    const Value old_peak = Get(row, kPeak);
    const Value peak = RaisePeak(old_peak, code_.Splat(block_peak, lanes_));
    const Value shift = SoftmaxShift(peak);
    const Value fade = SoftmaxWeight(old_peak, shift);
    const Variable totals(blocks_.Vector(0));
    code_.For(zero_, keys, lanes_, [&](Value key) {
      const Value slot = scores_.At(row, key);
      const Value weight = SoftmaxWeight(code_.Load(slot, lanes_), shift);
      code_.Write(slot, weight);
      totals.Set(totals.Get() + weight);
    });
    code_.Write(At(row, kPeak), peak);
    code_.Write(At(row, kFade), fade);
    code_.Write(At(row, kTotals),
                code_.MulAdd(Get(row, kTotals), fade, totals.Get()));
  }

  void UpdateSums(
      Value row,
      absl::FunctionRef<Value(Value sum, Value column)> update) const {
    code_.For(zero_, n_.count, lanes_, [&](Value column) {
      const Value slot = sums_.At(row, column);
      code_.Write(slot, update(code_.Load(slot, lanes_), column));
    });
  }

  const AttentionNodes& nodes_;
  const BlockEmitter& blocks_;
  const Kernel& kernel_;
  CodeBuilder& code_;
  int lanes_;
  Value zero_;
  AxisRange rows_;
  AxisRange d_;
  AxisRange n_;
  Matrix queries_;
  Matrix scores_;
  Matrix products_;
  Matrix sums_;
  Matrix states_;
};

CpuLaunchPlan Plan(DType dtype, const ProductSizes& sizes, int64_t most_rows,
                   int threads) {
  const double cycles =
      0.25 * sizes.batches * sizes.m * (sizes.k + 8) * (sizes.d + sizes.n + 32);
  // A block reads all the keys, however few its rows.
  const BlockRule rows{
      .granule = std::min<int64_t>(most_rows, StreamedProduct::kMostRows),
      .limit = most_rows,
      .overhead = StreamedProduct::kMostRows};
  BlockPlanner planner(sizes, rows, {.granule = sizes.n}, cycles, threads);
  const auto reserve = [&](Parameter scratch, int64_t columns) {
    planner.ReserveScratch(
        scratch, kThinQueries * RoundUpTo(columns, kMostLanes), dtype);
  };
  reserve(kQueries, sizes.d);
  reserve(kScores, kKeyBlock);
  reserve(kProducts, sizes.n);
  reserve(kSums, sizes.n);
  reserve(kStates, kStateCount * kMostLanes);
  return std::move(planner).Finish();
}

}  // namespace

// Each row of a causal kernel has keys of its own, and code for many rows is
// not worth compiling where few queries are the exception.
int64_t ThinAttentionRows(const Kernel& kernel) {
  const int64_t rows = kernel.extents[kernel.m_axis()].Hint();
  if (kernel.causal || rows < 1 || rows > kThinQueries) return 1;
  return rows > StreamedProduct::kMostRows ? kThinQueries : rows;
}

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
                   rank = kernel.outer_rank, rows = ThinAttentionRows(kernel)](
                      absl::Span<const int64_t> symbols, int threads) {
            return Plan(dtype, {extents, rank, symbols}, rows, threads);
          }};
}

}  // namespace sirocco
