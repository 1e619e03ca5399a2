// Attention with a query in each lane. Scores and results are held transposed,
// so the softmax never combines lanes, and the scores come out of the first
// product as the very panel that the second one needs.
#include <algorithm>
#include <cstdint>
#include <utility>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/attention_softmax.h"
#include "kernels/cpu/cpu_function.h"
#include "kernels/cpu/matmul_tasks.h"
#include "kernels/cpu/register_tile.h"

namespace sirocco {
namespace {

enum Parameter : uint8_t {
  kKeyBlock,
  kSumsStride,
  kSumsSize,
  kQueries,
  kKeys,
  kValues,
  kScores,
  kBias,
  kPeaks,
  kTotals,
  kSums,
  kSpare,
};

// Whole tiles, and whole vectors of any width.
constexpr int64_t kKeyGranule = 48;
constexpr int64_t kKeyLimit = 3 * kKeyGranule;
constexpr int64_t kQueryLimit = 256;

// What is settled when compiling.
struct TiledAttention {
  CpuMachine machine;
  AttentionNodes nodes;
  TileSet tiles;
  bool causal;
};

class TiledEmitter {
 public:
  TiledEmitter(const TiledAttention& attention, const BlockTask& task)
      : nodes_(attention.nodes),
        tiles_(attention.tiles),
        task_(task),
        blocks_(task.blocks),
        kernel_(blocks_.kernel()),
        code_(blocks_.code()),
        lanes_(blocks_.lanes()),
        zero_(code_.Int(0)),
        d_(WholeAxis(blocks_.frame(), kernel_.d_axis())),
        n_(WholeAxis(blocks_.frame(), kernel_.n_axis())),
        keys_{task.Scratch(kKeys), RoundUpTo(d_.count, lanes_)},
        values_{task.Scratch(kValues), RoundUpTo(n_.count, lanes_)},
        sums_{task.Scratch(kSums), task.Parameter(kSumsStride)},
        scores_(task.Scratch(kScores)),
        bias_(task.Scratch(kBias)),
        peaks_(task.Scratch(kPeaks)),
        totals_(task.Scratch(kTotals)) {}

  void Emit() const {
    Start();
    const AxisRange all_keys =
        SeenBy(task_.m, WholeAxis(blocks_.frame(), kernel_.j_axis()));
    const Value key_block = task_.Parameter(kKeyBlock);
    code_.For(zero_, all_keys.count, key_block, [&](Value start) {
      AddKeys(all_keys.Part(start, key_block, kKeyGranule));
    });
    code_.For(zero_, task_.m.count, lanes_, [&](Value query) {
      const Value total = code_.Load(code_.Offset(totals_, query), lanes_);
      UpdateSums(query, [&](Value sum) { return NormalizeRow(sum, total); });
    });
    blocks_.Finish(nodes_.attend, n_, task_.m, sums_, task_.Scratch(kSpare));
  }

 private:
  Matrix QueryPanel(Value start, Value width) const {
    return {code_.Offset(task_.Scratch(kQueries), start * keys_.stride), width};
  }

  bool BiasVariesByQuery() const {
    return nodes_.bias != kNoNode &&
           ((kernel_.nodes[nodes_.bias].axes >> kernel_.m_axis()) & 1) != 0;
  }

  // Those of `keys` that any of `queries` attends to. The count may be
  // negative.
  AxisRange SeenBy(const AxisRange& queries, AxisRange keys) const {
    if (!kernel_.causal) return keys;
    return keys.Part(zero_, queries.begin + queries.count - keys.begin, 1);
  }

  void Start() const {
    blocks_.Clear(sums_.data, task_.Parameter(kSumsSize));
    code_.For(zero_, task_.m.count, lanes_, [&](Value query) {
      code_.Write(code_.Offset(peaks_, query), blocks_.Vector(kMaskedScore));
      code_.Write(code_.Offset(totals_, query), blocks_.Vector(0));
    });
    tiles_.ForEachPanel(task_.m.count, [&](Value start, Value width) {
      blocks_.Pack(nodes_.query, d_, task_.m.Part(start, width, lanes_),
                   QueryPanel(start, width));
    });
  }

  void AddKeys(const AxisRange& keys) const {
    blocks_.Pack(nodes_.key, keys, d_, keys_);
    blocks_.Pack(nodes_.value, keys, n_, values_);
    if (nodes_.bias != kNoNode && !BiasVariesByQuery()) {
      blocks_.PackStraight(nodes_.bias, task_.m.Part(zero_, 1), keys,
                           {bias_, zero_});
    }
    tiles_.ForEachPanel(task_.m.count, [&](Value start, Value width) {
      const AxisRange queries = task_.m.Part(start, width, lanes_);
      const AxisRange seen = SeenBy(queries, keys);
      code_.If(seen.count > 0,
               [&] { AddKeysToPanel(seen, queries, start, width); });
    });
  }

  void AddKeysToPanel(const AxisRange& keys, const AxisRange& queries,
                      Value start, Value width) const {
    const Matrix scores{scores_, width};
    tiles_.Multiply({.rows = keys_.data,
                     .row_stride = keys_.stride,
                     .depth_stride = code_.Int(1),
                     .row_count = keys.count,
                     .panel = QueryPanel(start, width).data,
                     .width = width,
                     .depth = d_.count,
                     .sums = scores});
    const Matrix bias{bias_, width};
    if (BiasVariesByQuery()) blocks_.Pack(nodes_.bias, keys, queries, bias);
    code_.For(zero_, width, lanes_, [&](Value column) {
      const Matrix strip = scores.From(zero_, column);
      const Value peak =
          FinishScores(strip, bias.From(zero_, column), keys, start + column);
      Weigh(strip, keys.count, peak, start + column);
    });
    tiles_.Multiply({.rows = values_.data,
                     .row_stride = code_.Int(1),
                     .depth_stride = values_.stride,
                     .row_count = n_.count,
                     .panel = scores_,
                     .width = width,
                     .depth = keys.count,
                     .sums = sums_.From(zero_, start),
                     .accumulate = true});
  }

  // Applies the scale, bias and mask to the scores of the vector of queries at
  // `query`, and gives their peak.
  Value FinishScores(const Matrix& scores, const Matrix& bias,
                     const AxisRange& keys, Value query) const {
    const Variable peak(blocks_.Vector(kMaskedScore));
    const Value lane_ids =
        code_.Convert(code_.Iota(DType::kI32, lanes_), nodes_.dtype);
    // The first lane that sees the key; as a float, to compare at full width.
    Variable first_lane;
    if (kernel_.causal) {
      first_lane = Variable(code_.Splat(
          code_.Convert(keys.begin - task_.m.begin - query, nodes_.dtype),
          lanes_));
    }
    code_.For(zero_, keys.count, 1, [&](Value key) {
      Value score = code_.Load(scores.At(key, 0), lanes_) * kernel_.scale;
      if (BiasVariesByQuery()) {
        score = score + code_.Load(bias.At(key, 0), lanes_);
      } else if (nodes_.bias != kNoNode) {
        score = score + code_.Load(code_.Offset(bias_, key));
      }
      if (kernel_.causal) {
        score = code_.Select(lane_ids < first_lane.Get(),
                             blocks_.Vector(kMaskedScore), score);
        first_lane.Set(first_lane.Get() + 1.0);
      }
      code_.Write(scores.At(key, 0), score);
      peak.Set(RaisePeak(peak.Get(), score));
    });
    return peak.Get();
  }

  // Turns scores into weights, and brings what came before to the same scale.
  void Weigh(const Matrix& scores, Value keys, Value block_peak,
             Value query) const {
    const Value peak_slot = code_.Offset(peaks_, query);
    const Value total_slot = code_.Offset(totals_, query);
    const Value old_peak = code_.Load(peak_slot, lanes_);
    const Value peak = RaisePeak(old_peak, block_peak);
    const Value shift = SoftmaxShift(peak);
    const Variable total(blocks_.Vector(0));
    code_.For(zero_, keys, 1, [&](Value key) {
      const Value weight =
          SoftmaxWeight(code_.Load(scores.At(key, 0), lanes_), shift);
      code_.Write(scores.At(key, 0), weight);
      total.Set(total.Get() + weight);
    });
    const Value fade = SoftmaxWeight(old_peak, shift);
    const Value old_total = code_.Load(total_slot, lanes_);
    code_.Write(peak_slot, peak);
    code_.Write(total_slot, code_.MulAdd(old_total, fade, total.Get()));
    code_.If(code_.AnyLane((old_total > 0.0) & (peak > old_peak)),
             [&] { UpdateSums(query, [&](Value sum) { return sum * fade; }); });
  }

  void UpdateSums(Value query, absl::FunctionRef<Value(Value)> update) const {
    code_.For(zero_, n_.count, 1, [&](Value row) {
      const Value slot = sums_.At(row, query);
      code_.Write(slot, update(code_.Load(slot, lanes_)));
    });
  }

  const AttentionNodes& nodes_;
  const TileSet& tiles_;
  const BlockTask& task_;
  const BlockEmitter& blocks_;
  const Kernel& kernel_;
  CodeBuilder& code_;
  int lanes_;
  Value zero_;
  AxisRange d_;
  AxisRange n_;
  Matrix keys_;
  Matrix values_;
  Matrix sums_;
  Value scores_;
  Value bias_;
  Value peaks_;
  Value totals_;
};

CpuLaunchPlan Plan(const TiledAttention& attention, const ProductSizes& sizes,
                   int threads) {
  const DType dtype = attention.nodes.dtype;
  const int64_t lanes = attention.machine.Lanes(dtype);
  const int64_t width = attention.tiles.panel_width();
  const int64_t d = RoundUpTo(sizes.d, lanes);
  const int64_t n = RoundUpTo(sizes.n, lanes);
  // Half of L2 holds the queries and their sums.
  const int64_t fitting =
      attention.machine.l2_bytes / 2 / ByteSize(dtype) / (d + n);
  const double cycles = (attention.causal ? 0.25 : 0.5) * sizes.batches *
                        StepsToCover(sizes.m, lanes) * (sizes.k + lanes) *
                        (d + n + 32);
  BlockPlanner planner(sizes,
                       {.granule = width,
                        .limit = std::min(kQueryLimit, fitting),
                        .overhead = lanes},
                       {.granule = n}, cycles, threads);

  const int64_t queries = planner.m_block();
  const int64_t keys = EvenBlock(sizes.k, kKeyGranule, kKeyLimit);
  // A stride of many lines would put a column of sums in few sets of L1.
  const int64_t stride = queries + kCacheLineBytes / ByteSize(dtype);
  const int64_t sums = (n + TileSet::kRows) * stride;
  planner.SetParameter(kKeyBlock, keys);
  planner.SetParameter(kSumsStride, stride);
  planner.SetParameter(kSumsSize, sums);
  planner.ReserveScratch(kQueries, queries * d, dtype);
  planner.ReserveScratch(kKeys, keys * d, dtype);
  planner.ReserveScratch(kValues, keys * n, dtype);
  planner.ReserveScratch(kScores, (keys + TileSet::kRows) * width, dtype);
  planner.ReserveScratch(kBias, keys * width, dtype);
  planner.ReserveScratch(kPeaks, queries, dtype);
  planner.ReserveScratch(kTotals, queries, dtype);
  planner.ReserveScratch(kSums, sums, dtype);
  planner.ReserveScratch(kSpare, queries * n, dtype);
  return std::move(planner).Finish();
}

}  // namespace

CpuSchedule ScheduleTiledAttention(const Kernel& kernel,
                                   const CpuMachine& machine,
                                   const std::string& name, Module& module) {
  const AttentionNodes nodes(kernel);
  // The few rows that tall tiles waste do not pay for compiling short ones.
  const TileSet tiles(machine, nodes.dtype, TileSet::kRows,
                      kernel.extents[kernel.m_axis()]);
  const TiledAttention attention{.machine = machine,
                                 .nodes = nodes,
                                 .tiles = tiles,
                                 .causal = kernel.causal};
  const auto emit = [&](CpuFunctionBuilder& function) {
    ForEachBlock(
        function, machine, nodes.dtype, tiles.panel_width(), 1,
        [&](const BlockTask& task) { TiledEmitter(attention, task).Emit(); });
  };
  DefineCpuFunction(module, name, kernel, machine, emit);
  return {
      .functions = {name},
      .plan = [attention, extents = kernel.extents, rank = kernel.outer_rank](
                  absl::Span<const int64_t> symbols, int threads) {
        return Plan(attention, {extents, rank, symbols}, threads);
      }};
}

}  // namespace sirocco
