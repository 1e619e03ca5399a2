#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/footprint.h"
#include "kernels/cuda/reduction.h"
#include "kernels/cuda/reduction_shape.h"
#include "kernels/cuda/tuning.h"

namespace sirocco {
namespace {

// A group of neighbouring threads scans each row, `runs` runs per thread at a
// time. Split rows are read twice: first for the total of each part.
struct ScanShape {
  int lanes = 1;
  int group = 1;
  int runs = 1;
  bool split = false;

  int threads() const { return std::max(group, CudaTuning::kSmallBlock); }
  int rows() const { return threads() / group; }
  int64_t tile() const { return int64_t{group} * runs * lanes; }
};

// What a thread learns from the others of its group, about one run each.
struct GroupScan {
  Value before;  // Combines the runs of the threads ahead of it.
  Value total;
};

class ScanEmitter {
 public:
  ScanEmitter(LoopFunction& function, const ScanShape& shape)
      : function_(function),
        code_(function.code()),
        kernel_(function.kernel()),
        passes_(kernel_),
        id_(kernel_.Find(Node::kScan)),
        scan_(kernel_.nodes[id_]),
        shape_(shape),
        needs_masks_(Footprint(kernel_).needs_masks()),
        identity_(function.Identity(scan_)),
        thread_(function.ThreadIndex()),
        member_(thread_ & (shape.group - 1)) {
    const Value corner = function.BlockIndex() * shape.rows();
    row_ = corner + code_.DivUnsigned(thread_, shape.group);
    active_ = function.Below(row_, kernel_.OuterCount(), shape.rows());
    row_ = code_.Select(active_, row_, corner);
  }

  void EmitTotals() {
    const Value total = Walk(identity_, /*stores=*/false);
    code_.If(active_ & (member_ == 0),
             [&] { code_.Write(PartSlot(function_.BlockIndex(1)), total); });
  }

  void EmitScan() {
    Walk(shape_.split ? EarlierParts() : identity_, /*stores=*/true);
    if (passes_.outer_stores.empty()) return;
    function_.Barrier();
    code_.If(active_ & (member_ == 0) & (function_.BlockIndex(1) == 0), [&] {
      BodyEmitter(function_.frame(), function_.AtOuter(row_))
          .EmitStores(passes_.outer_stores);
    });
  }

 private:
  Value Combine(Value a, Value b) { return function_.Combine(scan_.op, a, b); }

  Value PartSlot(Value part) {
    return code_.Offset(
        function_.Scratch(scan_.dtype),
        part * function_.frame().Emit(kernel_.OuterCount()) + row_);
  }

  Value EarlierParts() {
    const Value mine = function_.CombineRange(
        {id_}, 1, member_, function_.BlockIndex(1), shape_.group,
        [&](NodeId, Value part) { return code_.Load(PartSlot(part)); })[0];
    return function_.ReduceAcrossThreads(scan_.op, mine, shape_.group);
  }

  // Scans this block's part of the row, and gives the value at its end.
  Value Walk(Value initial, bool stores) {
    Value begin = function_.Index(0);
    Value end = function_.frame().Emit(kernel_.InnerCount());
    if (shape_.split) {
      const Value length = function_.Parameter(0);
      begin = function_.BlockIndex(1) * length;
      end = begin + code_.Min(end - begin, length);
    }
    const Variable carry(initial);
    code_.For(begin, end, shape_.tile(),
              [&](Value base) { Step(base, end, carry, stores); });
    return carry.Get();
  }

  void Step(Value base, Value end, const Variable& carry, bool stores) {
    std::vector<BodyEmitter> runs;
    std::vector<Value> inside;
    for (int run = 0; run < shape_.runs; ++run) {
      const Value position =
          base + (member_ + (run * shape_.group)) * shape_.lanes;
      inside.push_back(active_ & (position < end));
      Point point = function_.AtOuter(
          row_, {.vector_axis = kernel_.rank() - 1, .lanes = shape_.lanes});
      if (needs_masks_) point.mask = inside.back();
      runs.emplace_back(
          function_.frame(),
          function_.AtInner(code_.Select(inside.back(), position, base),
                            std::move(point)));
    }
    function_.EmitLoads(absl::MakeSpan(runs), scan_.operands);
    std::vector<Value> prefixes;
    std::vector<GroupScan> scans;
    for (int run = 0; run < shape_.runs; ++run) {
      prefixes.push_back(ScanLanes(runs[run].EmitVector(scan_.operands[0])));
      scans.push_back(ScanWarp(
          code_.Select(inside[run], code_.Lane(prefixes[run], shape_.lanes - 1),
                       identity_)));
    }
    if (shape_.group > kWarpSize) ScanWarps(absl::MakeSpan(scans));
    for (int run = 0; run < shape_.runs; ++run) {
      const Value before = Combine(carry.Get(), scans[run].before);
      carry.Set(Combine(carry.Get(), scans[run].total));
      if (!stores) continue;
      runs[run].Set(id_, Combine(before, prefixes[run]));
      code_.If(inside[run],
               [&] { runs[run].EmitStores(passes_.inner_stores); });
    }
  }

  Value ScanLanes(Value vector) {
    std::vector<Value> lanes = {code_.Lane(vector, 0)};
    for (int lane = 1; lane < shape_.lanes; ++lane) {
      lanes.push_back(Combine(lanes.back(), code_.Lane(vector, lane)));
    }
    return code_.FromLanes(lanes);
  }

  GroupScan ScanWarp(Value value) {
    const int size = std::min(shape_.group, kWarpSize);
    if (size == 1) return {identity_, value};
    const Value lane = thread_ & (size - 1);
    const auto from_below = [&](int distance) {
      return code_.Select(lane >= distance,
                          function_.ShuffleUp(value, distance), identity_);
    };
    for (int distance = 1; distance < size; distance *= 2) {
      value = Combine(from_below(distance), value);
    }
    return {from_below(1), function_.ShuffleFrom(value, (thread_ | (size - 1)) &
                                                            (kWarpSize - 1))};
  }

  // Extends the scans of each warp to the whole group.
  void ScanWarps(absl::Span<GroupScan> scans) {
    const int warps = shape_.group / kWarpSize;
    const int pitch = shape_.threads() / kWarpSize;
    const Value totals =
        function_.SharedArray(scan_.dtype, shape_.runs * pitch);
    const Value warp = code_.DivUnsigned(thread_, kWarpSize);
    code_.If((thread_ & (kWarpSize - 1)) == 0, [&] {
      for (int run = 0; run < shape_.runs; ++run) {
        code_.Write(code_.Offset(totals, warp + (run * pitch)),
                    scans[run].total);
      }
    });
    function_.Barrier();
    const Value first = code_.Offset(totals, warp & -warps);
    for (int run = 0; run < shape_.runs; ++run) {
      Value earlier = identity_;
      Value total = identity_;
      for (int other = 0; other < warps; ++other) {
        earlier = code_.Select((warp & (warps - 1)) == other, total, earlier);
        total = Combine(total,
                        code_.Load(code_.Offset(first, (run * pitch) + other)));
      }
      scans[run] = {Combine(earlier, scans[run].before), total};
    }
    function_.Barrier();
  }

  LoopFunction& function_;
  CodeBuilder& code_;
  const Kernel& kernel_;
  ReductionPasses passes_;
  NodeId id_;
  const Node& scan_;
  ScanShape shape_;
  bool needs_masks_;
  Value identity_;
  Value thread_;
  Value member_;
  Value row_;
  Value active_;
};

CudaLaunchPlan Plan(const ScanShape& shape, int64_t outer, int64_t inner,
                    int64_t multiprocessors) {
  const int64_t blocks = DivideRoundingUp(outer, shape.rows());
  if (!shape.split) return {{CudaGrid{.blocks = {blocks, 1, 1}}}};
  // Each group reads the totals of all the parts before its own.
  const int64_t wanted = std::min(
      multiprocessors * CudaTuning::kResidentThreads / shape.threads() / blocks,
      static_cast<int64_t>(std::sqrt(inner)));
  const int64_t steps = DivideRoundingUp(inner, shape.tile());
  const int64_t length =
      DivideRoundingUp(steps, std::max<int64_t>(wanted, 1)) * shape.tile();
  const int64_t parts = DivideRoundingUp(inner, length);
  const CudaGrid grid = {.blocks = {blocks, parts, 1}, .parameters = {length}};
  return {{grid, grid}, outer * parts * 8};
}

}  // namespace

VariantChooser ScanStrategy(const std::shared_ptr<const Kernel>& kernel,
                            const CudaMachine& machine,
                            CudaAssumptions& assumptions) {
  const Footprint footprint(*kernel);
  const int axis = kernel->rank() - 1;
  const bool by_columns =
      footprint.PrefersColumns() && kernel->OuterCount().Hint() >= kWarpSize;
  const int lanes = by_columns
                        ? 1
                        : footprint.AssumeLanes(
                              axis, footprint.WidestLanes(axis), assumptions);
  const int64_t most_runs = std::min(
      {by_columns ? CudaTuning::kNarrowRuns : CudaTuning::kWideRuns,
       CudaTuning::kPointwiseElements / lanes,
       std::max(CudaTuning::kUnrolledCost / (lanes * footprint.cost()), 1)});
  const bool may_split = !ReductionPasses(*kernel).overwrites_operand;
  const int64_t multiprocessors = machine.multiprocessors;
  return [=](const SizeClass& sizes) {
    const int64_t runs = DivideRoundingUp(sizes.inner, lanes);
    ScanShape shape = {.lanes = lanes};
    if (!by_columns) {
      shape.group = static_cast<int>(std::min<int64_t>(
          PowerOfTwoAtLeast(runs <= kWarpSize ? runs / 2 : runs / most_runs),
          CudaTuning::kBlock));
    }
    shape.runs = static_cast<int>(
        std::clamp<int64_t>(DivideRoundingUp(runs, shape.group), 1, most_runs));
    shape.split =
        may_split &&
        sizes.inner > CudaTuning::kSerialScanSteps * shape.tile() &&
        sizes.outer * shape.group < multiprocessors * CudaTuning::kBusyThreads;
    return CudaVariant{
        .label = absl::StrCat(shape.split ? "split_" : "", "scan_by",
                              shape.group, "x", shape.runs, "x", lanes),
        .kernel = kernel,
        .threads = shape.threads(),
        .phases = shape.split ? 2 : 1,
        .parameter_count = shape.split ? 1 : 0,
        .emit =
            [shape](LoopFunction& function, int phase) {
              ScanEmitter emitter(function, shape);
              if (shape.split && phase == 0) return emitter.EmitTotals();
              emitter.EmitScan();
            },
        .plan =
            [=](absl::Span<const int64_t> symbols) {
              return Plan(shape, SizeAt(kernel->OuterCount(), symbols),
                          SizeAt(kernel->InnerCount(), symbols),
                          multiprocessors);
            }};
  };
}

}  // namespace sirocco
