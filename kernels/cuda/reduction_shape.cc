#include "kernels/cuda/reduction_shape.h"

#include <algorithm>
#include <cmath>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "kernels/cuda/footprint.h"
#include "kernels/cuda/tuning.h"

namespace sirocco {
namespace {

constexpr int kRegistersPerBlock = 64 << 10;
constexpr int kMaxLanes = 8;

int Clamp(int64_t value, int low, int high) {
  return static_cast<int>(std::clamp<int64_t>(value, low, high));
}

// The most bytes that one inner point keeps in registers if the row is held:
// what a pass loads or inherits, or what it leaves for later ones.
int PeakBytesPerElement(const Kernel& kernel, const ReductionPasses& passes) {
  std::vector<std::vector<NodeId>> roots = passes.reductions;
  roots.push_back(RootsOf(passes.inner_stores));
  const int end = static_cast<int>(roots.size());
  std::vector<int> born(kernel.nodes.size(), end);
  for (int pass = end - 1; pass >= 0; --pass) {
    const std::vector<bool> needed = kernel.NodesNeededBy(roots[pass]);
    for (size_t id = 0; id < needed.size(); ++id) {
      if (!needed[id]) continue;
      born[id] = pass;
    }
  }
  std::vector<int> last_use = born;
  for (size_t id = 0; id < born.size(); ++id) {
    if (born[id] == end) continue;
    for (const NodeId operand : kernel.nodes[id].operands) {
      last_use[operand] = std::max(last_use[operand], born[id]);
    }
  }
  for (const NodeId root : roots.back()) last_use[root] = end - 1;
  int peak = 0;
  for (int pass = 0; pass < end; ++pass) {
    int entering = 0;
    int leaving = 0;
    for (size_t id = 0; id < born.size(); ++id) {
      const Node& node = kernel.nodes[id];
      if ((node.axes & kernel.inner_axes()) == 0) continue;
      if (born[id] > pass || last_use[id] < pass) continue;
      const int bytes = std::max(ByteSize(node.dtype), 2);
      if (born[id] < pass || node.kind == Node::kLoad) entering += bytes;
      if (last_use[id] > pass) leaving += bytes;
    }
    peak = std::max({peak, entering, leaving});
  }
  return peak;
}

// The registers that the results take, for one outer point.
int ResultRegisters(const Kernel& kernel) {
  int registers = 0;
  for (const Node& node : kernel.nodes) {
    if (node.kind != Node::kReduce) continue;
    registers += ByteSize(node.dtype) == 8 ? 2 : 1;
  }
  return registers;
}

}  // namespace

std::string ReductionShape::Label() const {
  return absl::StrCat(split ? "split_" : "", held ? "held_" : "",
                      prefetched ? "early_" : "",
                      by_columns ? "columns" : "rows", width, "_by", group, "x",
                      runs, "x", lanes);
}

ReductionPasses::ReductionPasses(const Kernel& kernel) {
  const std::vector<int> depths = kernel.ReductionDepths();
  for (NodeId id = 0; id < std::ssize(kernel.nodes); ++id) {
    if (kernel.nodes[id].kind != Node::kReduce) continue;
    reductions.resize(std::max<size_t>(reductions.size(), depths[id]));
    reductions[depths[id] - 1].push_back(id);
  }
  for (const Store& store : kernel.stores) {
    (store.per_inner_point ? inner_stores : outer_stores).push_back(store);
  }
  overwrites_operand = !inner_stores.empty() &&
                       absl::c_any_of(outer_stores, [&](const Store& store) {
                         return kernel.buffers[store.buffer].loaded;
                       });
  if (reductions.empty()) return;
  const std::vector<bool> early = kernel.NodesNeededBy(reductions[0]);
  for (NodeId id = 0; id < std::ssize(kernel.nodes); ++id) {
    const Node& node = kernel.nodes[id];
    if (!early[id] && node.kind == Node::kLoad && node.operands.empty())
      late_loads.push_back(id);
  }
}

ReductionShaper::ReductionShaper(const Kernel& kernel,
                                 const CudaMachine& machine,
                                 CudaAssumptions& assumptions)
    : multiprocessors_(machine.multiprocessors) {
  const Footprint footprint(kernel);
  const ReductionPasses passes(kernel);
  by_columns_ = footprint.PrefersColumns();
  cost_ = footprint.cost();
  passes_ = passes.count();
  // One loop serves every length as well as registers would.
  may_hold_ = passes_ > 1 || kernel.InnerCount().constant().has_value();
  may_split_ = !passes.overwrites_operand;
  has_late_loads_ = !passes.late_loads.empty();
  // Heavy functions of several elements are interleaved, temporaries and all.
  bytes_per_element_ = PeakBytesPerElement(kernel, passes) *
                       (footprint.has_heavy_math() ? 2 : 1);

  const int axis = (by_columns_ ? kernel.outer_rank : kernel.rank()) - 1;
  const int results = ResultRegisters(kernel);
  const int bytes_per_lane =
      bytes_per_element_ + (by_columns_ ? 8 * results : 0);
  lanes_ = footprint.AssumeLanes(
      axis,
      Clamp(PowerOfTwoAtMost(2 * CudaTuning::kMaxRegisters /
                             std::max(bytes_per_lane, 1)),
            1, std::min(footprint.WidestLanes(axis), kMaxLanes)),
      assumptions);
  run_bytes_ = lanes_ * std::max(footprint.StreamedBytes(axis), 2);
  fixed_registers_ =
      CudaTuning::kBaseRegisters + (results * (by_columns_ ? 2 * lanes_ : 1)) +
      (footprint.has_heavy_math() ? CudaTuning::kHeavyMathRegisters : 0) +
      (assumptions.index_type() == DType::kI64 ? CudaTuning::kBaseRegisters
                                               : 0);

  runs_ = lanes_ >= CudaTuning::kWideRuns && (passes_ > 1 || !by_columns_)
              ? CudaTuning::kWideRuns
              : CudaTuning::kNarrowRuns;
  while (runs_ > 1 && !FitsRegisters({.lanes = lanes_, .runs = runs_})) {
    runs_ /= 2;
  }
}

int ReductionShaper::Registers(const ReductionShape& shape) const {
  return fixed_registers_ + shape.runs +
         (shape.runs * shape.lanes * bytes_per_element_ / 4);
}

bool ReductionShaper::FitsRegisters(const ReductionShape& shape) const {
  return shape.runs * shape.lanes * cost_ <= CudaTuning::kUnrolledCost &&
         Registers(shape) <= std::min(kRegistersPerBlock / shape.threads(),
                                      CudaTuning::kMaxRegisters);
}

// A block that holds its rows loads nothing while it computes, so others must.
int ReductionShaper::ResidentBlocks(const ReductionShape& shape) const {
  const bool is_light =
      Registers(shape) * CudaTuning::kSaturatingThreads <= kRegistersPerBlock;
  return shape.held && !shape.by_columns && is_light
             ? CudaTuning::kSaturatingThreads / shape.threads()
             : 1;
}

// Makes `shape` a held one, if its threads can keep a whole row.
bool ReductionShaper::Hold(ReductionShape& shape,
                           const SizeClass& sizes) const {
  const int64_t per_run = int64_t{shape.group} * shape.inner_lanes();
  const int most_runs =
      std::min(CudaTuning::kHeldRuns, CudaTuning::kHeldElements / lanes_);
  if (!may_hold_ || sizes.max_inner == 0 ||
      sizes.max_inner > per_run * most_runs) {
    return false;
  }
  ReductionShape held = shape;
  held.runs = static_cast<int>(DivideRoundingUp(sizes.max_inner, per_run));
  held.held = true;
  if (!FitsRegisters(held)) return false;
  held.prefetched =
      has_late_loads_ &&
      held.runs * lanes_ <= CudaTuning::kPrefetchedElements &&
      DivideRoundingUp(sizes.outer, held.outer_lanes()) * held.group <=
          multiprocessors_ * CudaTuning::kSaturatingThreads;
  shape = held;
  return true;
}

ReductionShape ReductionShaper::Looped(ReductionShape shape,
                                       int64_t inner) const {
  shape.held = false;
  shape.runs =
      Clamp(DivideRoundingUp(inner, int64_t{shape.group} * shape.inner_lanes()),
            1, runs_);
  if (shape.threads() == CudaTuning::kLargestBlock && shape.runs == runs_ &&
      run_bytes_ * runs_ < CudaTuning::kBytesInFlight) {
    // The block is alone on its multiprocessor.
    shape.runs *= 2;
    if (!FitsRegisters(shape)) shape.runs /= 2;
  }
  while (shape.threads() > CudaTuning::kBlock && shape.group > 1 &&
         !FitsRegisters(shape)) {
    shape.group /= 2;
  }
  return shape;
}

bool ReductionShaper::ShouldSplit(const ReductionShape& shape,
                                  const SizeClass& sizes) const {
  const int64_t blocks = DivideRoundingUp(sizes.outer, shape.outer_tile());
  const int64_t columns = std::min(sizes.outer, shape.outer_tile());
  const int64_t inner = sizes.inner;
  return may_split_ && ((blocks * 4 < multiprocessors_ * 3 &&
                         inner > CudaTuning::kSplitWhenIdle / columns) ||
                        (blocks < multiprocessors_ * 2 &&
                         inner > CudaTuning::kSplitWhenUneven / columns));
}

ReductionShape ReductionShaper::ForRows(const SizeClass& sizes) const {
  const auto with_group = [&](int group) {
    return ReductionShape{
        .lanes = lanes_,
        .group = group,
        .width = std::max(CudaTuning::kSmallBlock / group, 1)};
  };
  const int64_t runs = DivideRoundingUp(sizes.inner, lanes_);
  const int coalesced = Clamp(PowerOfTwoAtMost(runs / 2), 1,
                              CudaTuning::kRowSegmentBytes / run_bytes_);
  int group = Clamp(PowerOfTwoAtLeast(DivideRoundingUp(runs, runs_)), coalesced,
                    passes_ > 1 ? CudaTuning::kLargeBlock : CudaTuning::kBlock);
  // Narrow runs are too little work to pay for several reductions across warps.
  if (passes_ > 1 && group > kWarpSize &&
      run_bytes_ * runs_ < CudaTuning::kBytesInFlight &&
      runs <= group * runs_ &&
      FitsRegisters({.lanes = lanes_, .runs = runs_ * 2})) {
    group /= 2;
  }
  // Few rows get more threads each; and long ones, more loads in flight.
  while (group < std::min<int64_t>(runs, CudaTuning::kLargestBlock) &&
         sizes.outer * group <
             multiprocessors_ * (runs > group * runs_
                                     ? CudaTuning::kSaturatingThreads
                                     : CudaTuning::kBusyThreads)) {
    group *= 2;
  }
  ReductionShape shape = with_group(group);
  if (ShouldSplit(shape, sizes)) {
    shape = Looped(with_group(CudaTuning::kBlock), sizes.inner);
    shape.split = true;
    return shape;
  }
  if (Hold(shape, sizes)) return shape;
  if (passes_ > 1 && group >= CudaTuning::kLargeBlock) {
    for (const int other :
         {CudaTuning::kLargestBlock, CudaTuning::kLargeBlock}) {
      shape = with_group(other);
      if (Hold(shape, sizes)) return shape;
    }
    // With few rows under way at once, later passes find them in the L2 cache.
    group = CudaTuning::kLargestBlock;
  }
  return Looped(with_group(group), sizes.inner);
}

ReductionShape ReductionShaper::ForColumns(const SizeClass& sizes) const {
  const int64_t across = DivideRoundingUp(sizes.outer, lanes_);
  const auto with_width = [&](int width, int threads) {
    ReductionShape shape = {
        .by_columns = true, .lanes = lanes_, .width = width};
    const int64_t serial = passes_ > 1 ? runs_ : CudaTuning::kSerialSum;
    while (shape.threads() < threads && shape.group * runs_ < sizes.inner &&
           (across * shape.group <
                multiprocessors_ * CudaTuning::kSaturatingThreads ||
            shape.group * serial < sizes.inner)) {
      shape.group *= 2;
    }
    shape.width = std::max(width, CudaTuning::kSmallBlock / shape.group);
    return shape;
  };
  const auto width_for = [&](int bytes) {
    return Clamp(PowerOfTwoAtLeast(across), 1,
                 std::min(bytes / run_bytes_, kWarpSize));
  };
  const int wide = width_for(CudaTuning::kColumnSegmentBytes);
  // Narrower blocks reach more multiprocessors without a second grid.
  int width = wide;
  while (width * run_bytes_ > CudaTuning::kSectorBytes &&
         DivideRoundingUp(across, width) * 2 <= multiprocessors_) {
    width /= 2;
  }
  ReductionShape shape = with_width(width, CudaTuning::kLargeBlock);
  const bool is_long =
      width < wide && may_split_ &&
      sizes.inner > CudaTuning::kSplitWhenIdle / shape.outer_tile();
  if (is_long || ShouldSplit(shape, sizes)) {
    shape = Looped(with_width(width_for(CudaTuning::kSplitSegmentBytes),
                              CudaTuning::kBlock),
                   sizes.inner);
    shape.split = true;
    return shape;
  }
  return Hold(shape, sizes) ? shape : Looped(shape, sizes.inner);
}

ReductionShape ReductionShaper::Choose(const SizeClass& sizes) const {
  return by_columns_ ? ForColumns(sizes) : ForRows(sizes);
}

int64_t ReductionShaper::Parts(const ReductionShape& shape, int64_t outer,
                               int64_t inner) const {
  const int threads = shape.by_columns ? CudaTuning::kSaturatingThreads
                                       : CudaTuning::kResidentThreads;
  int64_t parts = multiprocessors_ * threads / shape.threads() /
                  DivideRoundingUp(outer, shape.outer_tile());
  if (passes_ > 1) {
    // Every block of a later pass reads all of the partial results.
    parts = std::min(parts, static_cast<int64_t>(std::sqrt(inner) / 2));
  }
  const int64_t steps =
      std::max<int64_t>(DivideRoundingUp(inner, shape.inner_tile()), 1);
  return DivideRoundingUp(steps,
                          DivideRoundingUp(steps, std::max<int64_t>(parts, 1)));
}

}  // namespace sirocco
