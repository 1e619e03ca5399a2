#include "kernels/cuda/reduction.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "kernels/cuda/footprint.h"
#include "kernels/cuda/reduction_shape.h"

namespace sirocco {
namespace {

// The parameters of a split variant. Scratch holds a slab per reduction, and a
// slab holds each part's result for each outer point.
enum Parameter : uint8_t { kParts, kSlabBytes, kParameterCount };

class ReductionEmitter {
 public:
  ReductionEmitter(LoopFunction& function, const ReductionShape& shape)
      : function_(function),
        code_(function.code()),
        kernel_(function.kernel()),
        passes_(kernel_),
        shape_(shape),
        inner_(function.frame().Emit(kernel_.InnerCount())),
        row_(function.frame(), LocateThread()) {}

  void EmitWhole() {
    if (shape_.held) HoldRow();
    if (shape_.prefetched) Prefetch();
    for (const std::vector<NodeId>& nodes : passes_.reductions) {
      Publish(nodes, AcrossGroup(nodes, Accumulate(nodes)));
    }
    EmitStores();
  }

  void EmitPhase(int phase) {
    std::vector<NodeId> earlier;
    for (int pass = 0; pass < phase; ++pass) {
      absl::c_copy(passes_.reductions[pass], std::back_inserter(earlier));
    }
    if (phase > 0) Publish(earlier, AcrossGroup(earlier, LoadParts(earlier)));
    if (phase == std::ssize(passes_.reductions)) {
      EmitStores();
      return;
    }
    const std::vector<NodeId>& nodes = passes_.reductions[phase];
    const std::vector<Value> results = AcrossGroup(nodes, Accumulate(nodes));
    code_.If(active_ & (member_ == 0), [&] {
      for (size_t i = 0; i < nodes.size(); ++i) {
        code_.Write(PartSlot(nodes[i], function_.BlockIndex(1)), results[i],
                    AlignedRun(results[i].dtype));
      }
    });
  }

 private:
  using RunBody = absl::FunctionRef<void(absl::Span<BodyEmitter>,
                                         absl::Span<const RunStart>)>;

  // Threads past the last outer point redo the first, and store nothing: they
  // must still take part in shuffles and barriers.
  Point LocateThread() {
    const Value thread = function_.ThreadIndex();
    const int minor = shape_.by_columns ? shape_.width : shape_.group;
    const Value low = thread & (minor - 1);
    const Value high = code_.DivUnsigned(thread, minor);
    slot_ = shape_.by_columns ? low : high;
    member_ = shape_.by_columns ? high : low;
    if (shape_.group == 1) member_ = function_.Index(0);
    const Value corner = function_.BlockIndex() * shape_.outer_tile();
    outer_ = corner + slot_ * shape_.outer_lanes();
    active_ =
        function_.Below(outer_, kernel_.OuterCount(), shape_.outer_tile());
    outer_ = code_.Select(active_, outer_, corner);
    Point point;
    if (shape_.by_columns) {
      point = {.vector_axis = kernel_.outer_rank - 1, .lanes = shape_.lanes};
    }
    if (Footprint(kernel_).needs_masks()) point.mask = active_;
    return function_.AtOuter(outer_, std::move(point));
  }

  int64_t run_stride() const {
    return int64_t{shape_.group} * shape_.inner_lanes();
  }

  std::vector<BodyEmitter> EmittersAt(absl::Span<const RunStart> starts,
                                      Value active) {
    Point point = row_.point();
    if (!shape_.by_columns) {
      point.vector_axis = kernel_.rank() - 1;
      point.lanes = shape_.lanes;
    }
    if (point.mask) point.mask = active;
    std::vector<BodyEmitter> runs;
    for (const RunStart& start : starts) {
      runs.push_back(row_.At(function_.AtInner(start.position, point),
                             kernel_.inner_axes()));
    }
    return runs;
  }

  void HoldRow() {
    const Value first = member_ * shape_.inner_lanes();
    const int64_t known = kernel_.InnerCount().constant().value_or(0);
    for (int run = 0; run < shape_.runs; ++run) {
      const Value position = first + (run * run_stride());
      const Value inside = (run + 1) * run_stride() <= known
                               ? function_.True()
                               : position < inner_;
      const Value spare =
          run == 0 ? function_.Index(0) : held_starts_[0].position;
      held_starts_.push_back({code_.Select(inside, position, spare), inside});
    }
    held_ = EmittersAt(held_starts_, active_ & held_starts_[0].inside);
  }

  // What all rows share, as a norm's weights, is seldom in the cache.
  std::vector<Value> LocateWeights() {
    std::vector<Value> pointers;
    for (const NodeId id : passes_.late_loads) {
      const Node& load = kernel_.nodes[id];
      if ((load.axes & kernel_.outer_axes()) != 0) continue;
      for (BodyEmitter& run : held_) {
        pointers.push_back(code_.Offset(function_.frame().buffers[load.buffer],
                                        run.Emit(load.expr)));
      }
    }
    return pointers;
  }

  // ptxas would issue these loads only once the first pass has its data. A
  // barrier keeps plain loads in order, and does not wait for them.
  void Prefetch() {
    function_.PrefetchAndWait(LocateWeights());
    function_.frame().invariant_loads = false;
    for (const NodeId id : passes_.late_loads) {
      const Node& node = kernel_.nodes[id];
      if ((node.axes & kernel_.inner_axes()) == 0) {
        row_.Emit(id);
      } else {
        for (BodyEmitter& run : held_) run.Emit(id);
      }
    }
    function_.Barrier();
  }

  // Computes once what `roots` need that is the same all along the row.
  void ShareRowValues(absl::Span<const NodeId> roots, BodyEmitter& row,
                      absl::Span<BodyEmitter> runs) {
    std::vector<bool> needed(kernel_.nodes.size());
    for (const NodeId root : roots) needed[root] = true;
    for (auto id = static_cast<NodeId>(needed.size()) - 1; id >= 0; --id) {
      const Node& node = kernel_.nodes[id];
      if (!needed[id]) continue;
      if ((node.axes & kernel_.inner_axes()) != 0) {
        for (const NodeId operand : node.operands) needed[operand] = true;
        continue;
      }
      const Value value = row.Emit(id);
      for (BodyEmitter& run : runs) run.Set(id, value);
    }
  }

  // Calls `body` on this thread's share of the row, some runs at a time.
  void WalkRow(absl::Span<const NodeId> roots, RunBody body) {
    if (shape_.held) {
      ShareRowValues(roots, row_, absl::MakeSpan(held_));
      body(absl::MakeSpan(held_), held_starts_);
      return;
    }
    Value first = member_ * shape_.inner_lanes();
    Value step = function_.Index(shape_.inner_tile());
    if (shape_.split) {
      first = first + function_.BlockIndex(1) * step;
      step = step * function_.BlockCount(1);
    }
    const bool exact =
        Mod(kernel_.InnerCount(), shape_.inner_tile()) == Expr(0);
    // Nothing may be loaded for an empty row.
    code_.If(active_ & (first < inner_), [&] {
      const BodyEmitter outside = row_;
      ShareRowValues(roots, row_, {});
      code_.For(first, inner_, step, [&](Value base) {
        const std::vector<RunStart> starts =
            function_.Runs(base, inner_, run_stride(), shape_.runs, exact);
        std::vector<BodyEmitter> runs = EmittersAt(starts, active_);
        body(absl::MakeSpan(runs), starts);
      });
      row_ = outside;
    });
  }

  Value CombineRuns(const Node& node, absl::Span<BodyEmitter> runs,
                    absl::Span<const RunStart> starts) {
    std::vector<Value> terms;
    for (size_t i = 0; i < runs.size(); ++i) {
      Value term = runs[i].EmitVector(node.operands[0]);
      if (shape_.inner_lanes() > 1) {
        std::vector<Value> lanes(term.lanes);
        for (int lane = 0; lane < term.lanes; ++lane)
          lanes[lane] = code_.Lane(term, lane);
        term = function_.CombineInTree(node.op, std::move(lanes));
      }
      terms.push_back(code_.Select(starts[i].inside, term,
                                   function_.Identity(node, term.lanes)));
    }
    return function_.CombineInTree(node.op, std::move(terms));
  }

  // This thread's part of each of `nodes`.
  std::vector<Value> Accumulate(absl::Span<const NodeId> nodes) {
    std::vector<Variable> totals;
    std::vector<NodeId> operands;
    for (const NodeId id : nodes) {
      const Node& node = kernel_.nodes[id];
      totals.emplace_back(function_.Identity(node, shape_.outer_lanes()));
      operands.push_back(node.operands[0]);
    }
    WalkRow(operands, [&](auto runs, auto starts) {
      function_.EmitLoads(runs, operands);
      for (size_t i = 0; i < nodes.size(); ++i) {
        const Node& node = kernel_.nodes[nodes[i]];
        totals[i].Set(function_.Combine(node.op, totals[i].Get(),
                                        CombineRuns(node, runs, starts)));
      }
    });
    std::vector<Value> values;
    values.reserve(totals.size());
    for (const Variable& total : totals) values.push_back(total.Get());
    return values;
  }

  std::vector<Value> AcrossGroup(absl::Span<const NodeId> nodes,
                                 std::vector<Value> values) {
    std::vector<ScalarOp> ops;
    for (const NodeId id : nodes) ops.push_back(kernel_.nodes[id].op);
    if (!shape_.by_columns) {
      return function_.ReduceAcrossThreads(ops, std::move(values),
                                           shape_.group);
    }
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = DownBlock(ops[i], DownWarp(ops[i], values[i]));
    }
    return values;
  }

  // Combines the threads of a warp that share a column.
  Value DownWarp(ScalarOp op, Value value) {
    for (int distance = shape_.width; distance < kWarpSize; distance *= 2) {
      std::vector<Value> lanes(value.lanes);
      for (int lane = 0; lane < value.lanes; ++lane) {
        lanes[lane] = function_.ShuffleXor(code_.Lane(value, lane), distance);
      }
      value = function_.Combine(op, value, code_.FromLanes(lanes));
    }
    return value;
  }

  // Then the warps that do.
  Value DownBlock(ScalarOp op, Value value) {
    const int members_per_line = std::max(kWarpSize / shape_.width, 1);
    const int lines = shape_.group / members_per_line;
    if (lines == 1) return value;
    if (!lines_) {
      lines_ = function_.SharedArray(DType::kI64, lines * shape_.outer_tile());
    }
    const auto cell = [&](Value line) {
      return code_.Offset(CodeBuilder::PointerAs(lines_, value.dtype),
                          line * shape_.outer_tile() + slot_ * shape_.lanes);
    };
    const Access access = AlignedRun(value.dtype);
    code_.If((member_ & (members_per_line - 1)) == 0, [&] {
      code_.Write(cell(code_.DivUnsigned(member_, members_per_line)), value,
                  access);
    });
    function_.Barrier();
    // The threads of a column in one warp share out the lines.
    const Value mine = member_ & (members_per_line - 1);
    const Variable total(
        code_.Constant(ReductionIdentity(op, value.dtype), value.lanes));
    code_.For(mine, lines, members_per_line, [&](Value line) {
      total.Set(function_.Combine(op, total.Get(),
                                  code_.Load(cell(line), value.lanes, access)));
    });
    function_.Barrier();
    return DownWarp(op, total.Get());
  }

  void Publish(absl::Span<const NodeId> nodes, absl::Span<const Value> values) {
    for (size_t i = 0; i < nodes.size(); ++i) {
      const bool varies =
          shape_.by_columns &&
          (kernel_.nodes[nodes[i]].axes >> (kernel_.outer_rank - 1) & 1) != 0;
      row_.Set(nodes[i], varies ? values[i] : code_.Lane(values[i], 0));
    }
  }

  Access AlignedRun(DType dtype) const {
    return {.alignment = std::min(ByteSize(dtype) * shape_.outer_lanes(),
                                  kWidestAccessBytes)};
  }

  // Laid out so that neighbouring threads read neighbouring results.
  Value PartSlot(NodeId id, Value part) {
    const int64_t slab =
        std::count_if(kernel_.nodes.begin(), kernel_.nodes.begin() + id,
                      [](const Node& n) { return n.kind == Node::kReduce; });
    const Value start = code_.Offset(function_.Scratch(DType::kU8),
                                     function_.Parameter(kSlabBytes) * slab);
    return code_.Offset(
        CodeBuilder::PointerAs(start, kernel_.nodes[id].dtype),
        shape_.by_columns
            ? part * function_.frame().Emit(kernel_.OuterCount()) + outer_
            : outer_ * function_.Parameter(kParts) + part);
  }

  std::vector<Value> LoadParts(absl::Span<const NodeId> nodes) {
    return function_.CombineRange(
        nodes, shape_.outer_lanes(), member_, function_.Parameter(kParts),
        shape_.group, [&](NodeId id, Value part) {
          return code_.Load(PartSlot(id, part), shape_.outer_lanes(),
                            AlignedRun(kernel_.nodes[id].dtype));
        });
  }

  void EmitStores() {
    if (!passes_.inner_stores.empty()) {
      WalkRow(RootsOf(passes_.inner_stores), [&](auto runs, auto starts) {
        code_.If(active_ & starts[0].inside,
                 [&] { function_.EmitStores(runs, passes_.inner_stores); });
      });
    }
    if (passes_.outer_stores.empty()) return;
    if (passes_.overwrites_operand) function_.Barrier();
    Value leads = active_ & (member_ == 0);
    if (shape_.split) leads = leads & (function_.BlockIndex(1) == 0);
    code_.If(leads, [&] { row_.EmitStores(passes_.outer_stores); });
  }

  LoopFunction& function_;
  CodeBuilder& code_;
  const Kernel& kernel_;
  ReductionPasses passes_;
  ReductionShape shape_;
  Value inner_;
  Value slot_;    // Which group of the block this thread is in.
  Value member_;  // Its place in that group.
  Value outer_;
  Value active_;
  BodyEmitter row_;
  std::vector<RunStart> held_starts_;
  std::vector<BodyEmitter> held_;
  Value lines_;
};

CudaLaunchPlan Plan(const Kernel& kernel, const ReductionPasses& passes,
                    const ReductionShaper& shaper, const ReductionShape& shape,
                    absl::Span<const int64_t> symbols) {
  const int64_t outer = SizeAt(kernel.OuterCount(), symbols);
  const int64_t blocks = DivideRoundingUp(outer, shape.outer_tile());
  if (!shape.split) return {{CudaGrid{.blocks = {blocks, 1, 1}}}};

  const int64_t parts =
      shaper.Parts(shape, outer, SizeAt(kernel.InnerCount(), symbols));
  const int64_t slab_bytes =
      DivideRoundingUp(outer * parts * 8, kWidestAccessBytes) *
      kWidestAccessBytes;
  CudaGrid grid = {.blocks = {blocks, parts, 1},
                   .parameters = {parts, slab_bytes}};
  CudaLaunchPlan plan;
  for (const std::vector<NodeId>& nodes : passes.reductions) {
    plan.commands.emplace_back(grid);
    plan.scratch_bytes += slab_bytes * std::ssize(nodes);
  }
  if (passes.inner_stores.empty()) grid.blocks[1] = 1;
  plan.commands.emplace_back(std::move(grid));
  return plan;
}

}  // namespace

VariantChooser ReductionStrategy(const std::shared_ptr<const Kernel>& kernel,
                                 const CudaMachine& machine,
                                 CudaAssumptions& assumptions) {
  const ReductionShaper shaper(*kernel, machine, assumptions);
  const auto passes = std::make_shared<const ReductionPasses>(*kernel);
  return [=](const SizeClass& sizes) {
    const ReductionShape shape = shaper.Choose(sizes);
    const int grids = static_cast<int>(passes->reductions.size()) + 1;
    return CudaVariant{
        .label = shape.Label(),
        .kernel = kernel,
        .threads = shape.threads(),
        .resident_blocks = shaper.ResidentBlocks(shape),
        .phases = shape.split ? grids : 1,
        .parameter_count = shape.split ? kParameterCount : 0,
        .emit =
            [shape](LoopFunction& function, int phase) {
              ReductionEmitter emitter(function, shape);
              shape.split ? emitter.EmitPhase(phase) : emitter.EmitWhole();
            },
        .plan =
            [kernel, passes, shaper, shape](absl::Span<const int64_t> symbols) {
              return Plan(*kernel, *passes, shaper, shape, symbols);
            }};
  };
}

}  // namespace sirocco
