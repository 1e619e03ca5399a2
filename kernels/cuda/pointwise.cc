#include "kernels/cuda/pointwise.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "kernels/cuda/footprint.h"
#include "kernels/cuda/tuning.h"

namespace sirocco {
namespace {

// How runs lie in the domain.
struct RunLayout {
  std::shared_ptr<const Kernel> kernel;
  int lanes = 1;
  // Whether runs cross the ends of rows. If so, the kernel has been rewritten:
  // dense accesses take the flat position for the last axis, and the nodes in
  // `by_lane` are computed at each lane's own point.
  bool crosses_rows = false;
  std::vector<NodeId> by_lane;
};

struct PointwiseShape {
  int lanes = 1;
  int runs = 1;
  int threads = CudaTuning::kSmallBlock;
  // Whether one more block takes the points that fill no run.
  bool has_tail = false;

  int64_t tile() const { return int64_t{threads} * runs * lanes; }
};

Expr FlatPosition(const Kernel& kernel) {
  Expr flat;
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    flat = flat * kernel.extents[axis] + kernel.Axis(axis);
  }
  return flat;
}

// Keeps wide accesses when the last extent is odd, if every store is dense.
std::optional<RunLayout> CrossRows(const Kernel& kernel,
                                   const Footprint& footprint, int lanes,
                                   CudaAssumptions& assumptions) {
  const int last = kernel.rank() - 1;
  const Expr flat = FlatPosition(kernel);
  const auto flatten = [&](Expr& address) {
    const Expr start = address - flat;
    if (start.axes() == 0) address = start + kernel.Axis(last);
    return start.axes() == 0;
  };
  Kernel crossed = kernel;
  for (Store& store : crossed.stores) {
    if (store.offset != kNoNode || !flatten(store.address)) return std::nullopt;
  }
  RunLayout layout = {.crosses_rows = true};
  for (NodeId id = 0; id < std::ssize(crossed.nodes); ++id) {
    Node& node = crossed.nodes[id];
    if (node.axes == 0) continue;
    node.axes |= uint64_t{1} << last;
    if (node.kind != Node::kLoad && node.kind != Node::kIndex) continue;
    if (!node.operands.empty() || !flatten(node.expr)) {
      layout.by_lane.push_back(id);
    }
  }
  std::vector<MemoryAccess> dense = Footprint(crossed).accesses();
  std::erase_if(dense, [&](const MemoryAccess& access) {
    return absl::c_linear_search(layout.by_lane, access.load);
  });
  layout.lanes =
      footprint.AssumeLanes(dense, last, lanes, /*has_tail=*/true, assumptions);
  layout.kernel = std::make_shared<const Kernel>(std::move(crossed));
  return layout;
}

RunLayout ChooseRunLayout(const std::shared_ptr<const Kernel>& kernel,
                          const Footprint& footprint,
                          CudaAssumptions& assumptions) {
  if (kernel->rank() == 0 || kernel->stores[0].accumulate) return {kernel};
  const int last = kernel->rank() - 1;
  const int widest = footprint.WidestLanes(last);
  CudaAssumptions crossing = assumptions;
  const int lanes = footprint.AssumeLanes(footprint.accesses(), last, widest,
                                          /*has_tail=*/last == 0, assumptions);
  // Half the width costs less than finding each lane's point.
  if (lanes * 2 >= widest || last == 0) return {kernel, lanes};
  std::optional<RunLayout> crossed =
      CrossRows(*kernel, footprint, widest, crossing);
  if (!crossed || crossed->lanes <= lanes) return {kernel, lanes};
  assumptions = std::move(crossing);
  return *std::move(crossed);
}

class PointwiseEmitter {
 public:
  PointwiseEmitter(LoopFunction& function, const RunLayout& layout)
      : function_(function),
        code_(function.code()),
        kernel_(function.kernel()),
        layout_(layout) {}

  void Emit(const PointwiseShape& shape) {
    const Expr count = kernel_.OuterCount();
    const Value all = function_.frame().Emit(count);
    const Value whole = shape.has_tail ? all & -shape.lanes : all;
    const bool exact = Mod(count, shape.tile()) == Expr(0);
    const Value block = function_.BlockIndex();
    const Value thread = function_.ThreadIndex();
    const Value first = block * shape.tile() + thread * shape.lanes;
    code_.If(exact ? function_.True() : first < whole, [&] {
      EmitRuns(function_.Runs(first, whole, shape.threads * shape.lanes,
                              shape.runs, exact),
               shape.lanes);
    });
    if (!shape.has_tail) return;
    const Value position = whole + thread;
    code_.If((block + 1 == function_.BlockCount()) & (position < all),
             [&] { EmitRuns({{position, function_.True()}}, 1); });
  }

 private:
  void EmitRuns(const std::vector<RunStart>& starts, int lanes) {
    std::vector<BodyEmitter> runs;
    for (const RunStart& start : starts) {
      Point point = function_.AtOuter(
          start.position, {.vector_axis = kernel_.rank() - 1, .lanes = lanes});
      if (layout_.crosses_rows) point.axes.back() = start.position;
      runs.emplace_back(function_.frame(), std::move(point));
      if (layout_.crosses_rows) EmitByLane(runs.back(), start.position);
    }
    if (!kernel_.stores[0].accumulate) {
      function_.EmitStores(absl::MakeSpan(runs), kernel_.stores);
      return;
    }
    function_.EmitLoads(absl::MakeSpan(runs), RootsOf(kernel_.stores));
    for (size_t i = 0; i < runs.size(); ++i) {
      Accumulate(runs[i], kernel_.stores[0], starts[i].inside);
    }
  }

  void EmitByLane(BodyEmitter& run, Value position) {
    std::vector<BodyEmitter> lanes;
    lanes.reserve(run.point().lanes);
    for (int lane = 0; lane < run.point().lanes; ++lane) {
      lanes.emplace_back(function_.frame(), function_.AtOuter(position + lane));
    }
    for (const NodeId id : layout_.by_lane) {
      std::vector<Value> values;
      for (int lane = 0; lane < std::ssize(lanes); ++lane) {
        for (const NodeId offset : kernel_.nodes[id].operands) {
          lanes[lane].Set(offset, code_.Lane(run.Emit(offset), lane));
        }
        values.push_back(lanes[lane].Emit(id));
      }
      run.Set(id, code_.FromLanes(values));
    }
  }

  void Accumulate(BodyEmitter& run, const Store& store, Value inside) {
    Value pointer = code_.Offset(function_.frame().buffers[store.buffer],
                                 run.Emit(store.address));
    if (store.offset != kNoNode) {
      pointer = code_.Offset(pointer, run.Emit(store.offset));
    }
    if (store.mask != kNoNode) inside = inside & run.Emit(store.mask);
    const Value value = run.Emit(store.value);
    code_.If(inside,
             [&] { function_.AtomicUpdate(store.combine, pointer, value); });
  }

  LoopFunction& function_;
  CodeBuilder& code_;
  const Kernel& kernel_;
  const RunLayout& layout_;
};

// The least and the most that a thread may do.
struct PointwiseLimits {
  int min_lanes = 1;
  int max_lanes = 1;
  int max_runs = 1;
};

PointwiseLimits LimitsOf(const RunLayout& layout, const Footprint& footprint) {
  const int lanes = layout.lanes;
  if (layout.kernel->rank() == 0) return {};
  const int word_lanes =
      4 / std::max(footprint.StreamedBytes(layout.kernel->rank() - 1), 1);
  const int runs =
      std::min({CudaTuning::kBytesInFlight / (lanes * footprint.LoadedBytes()),
                CudaTuning::kPointwiseElements / lanes,
                CudaTuning::kUnrolledCost / (lanes * footprint.cost()),
                CudaTuning::kNarrowRuns});
  return {std::clamp(word_lanes, 1, lanes), lanes,
          static_cast<int>(PowerOfTwoAtMost(runs))};
}

PointwiseShape ChooseShape(const PointwiseLimits& limits, int64_t count,
                           int64_t multiprocessors) {
  PointwiseShape shape = {.lanes = limits.max_lanes};
  while (shape.lanes > limits.min_lanes &&
         count / shape.lanes < multiprocessors * CudaTuning::kSmallBlock / 2) {
    shape.lanes /= 2;
  }
  const int64_t waves = DivideRoundingUp(
      count / shape.lanes, multiprocessors * CudaTuning::kResidentThreads);
  shape.runs = static_cast<int>(
      std::min<int64_t>(PowerOfTwoAtLeast(waves), limits.max_runs));
  if (count / shape.lanes >= multiprocessors * CudaTuning::kSaturatingThreads) {
    shape.threads = CudaTuning::kBlock;
  }
  return shape;
}

}  // namespace

VariantChooser PointwiseStrategy(const std::shared_ptr<const Kernel>& kernel,
                                 const CudaMachine& machine,
                                 CudaAssumptions& assumptions) {
  const Footprint footprint(*kernel);
  const RunLayout layout = ChooseRunLayout(kernel, footprint, assumptions);
  const PointwiseLimits limits = LimitsOf(layout, footprint);
  const Expr count = kernel->OuterCount();
  const bool rows_are_whole = kernel->rank() > 1 && !layout.crosses_rows;
  const int64_t divisor =
      rows_are_whole ? layout.lanes : assumptions.KnownDivisor(count);
  return [=](const SizeClass& sizes) {
    PointwiseShape shape =
        ChooseShape(limits, sizes.outer, machine.multiprocessors);
    shape.has_tail = divisor < shape.lanes;
    return CudaVariant{
        .label = absl::StrCat(layout.crosses_rows ? "flat" : "map",
                              shape.threads, "x", shape.runs, "x", shape.lanes),
        .kernel = layout.kernel,
        .threads = shape.threads,
        .emit = [layout, shape](
                    LoopFunction& function,
                    int) { PointwiseEmitter(function, layout).Emit(shape); },
        .plan =
            [count, shape](absl::Span<const int64_t> symbols) {
              const int64_t whole = SizeAt(count, symbols) & -shape.lanes;
              const int64_t blocks = DivideRoundingUp(whole, shape.tile()) +
                                     (shape.has_tail ? 1 : 0);
              return CudaLaunchPlan{{CudaGrid{.blocks = {blocks, 1, 1}}}};
            }};
  };
}

}  // namespace sirocco
