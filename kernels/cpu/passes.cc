#include "kernels/cpu/passes.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/register_tile.h"

namespace sirocco {
namespace {

// A store and a load in L1.
constexpr int kKeepCycles = 2;
// A longer row would not stay in any cache.
constexpr int64_t kMostKeptPoints = 1 << 20;

class PassPlanner {
 public:
  PassPlanner(const Kernel& kernel, const CpuMachine& machine,
              const Vectorization& vectorization)
      : kernel_(kernel),
        machine_(machine),
        vectorization_(vectorization),
        first_pass_(kernel.nodes.size(), kNever),
        kept_(kernel.nodes.size()) {}

  Passes Plan() && {
    AssignResults();
    for (size_t i = 0; i < passes_.inner.size(); ++i) {
      ChooseNodes(passes_.inner[i], i);
    }
    ChooseNodes(passes_.outer, kNever);
    PlaceKeptValues();
    for (LoopPass& pass : passes_.inner) Unroll(pass);
    Unroll(passes_.outer);
    GroupRows();
    PlanPrefetches();
    return std::move(passes_);
  }

 private:
  static constexpr int kNever = -1;

  LoopPass& InnerPass(size_t index) {
    passes_.inner.resize(std::max(passes_.inner.size(), index + 1));
    return passes_.inner[index];
  }

  void AssignResults() {
    const std::vector<int> depths = kernel_.ReductionDepths();
    for (size_t id = 0; id < kernel_.nodes.size(); ++id) {
      const Node& node = kernel_.nodes[id];
      if (node.kind != Node::kReduce) continue;
      LoopPass& pass = InnerPass(depths[id] - 1);
      pass.reductions.push_back(id);
      pass.sums_floats |= node.op == ScalarOp::kAdd && IsFloat(node.dtype);
    }
    std::vector<Store> in_place;
    for (const Store& store : kernel_.stores) {
      if (!store.per_inner_point || kernel_.inner_rank() == 0) {
        passes_.outer.stores.push_back(store);
        continue;
      }
      LoopPass& earliest = InnerPass(depths[store.value]);
      (kernel_.buffers[store.buffer].loaded ? in_place : earliest.stores)
          .push_back(store);
    }
    // Every pass must see the old values.
    for (Store& store : in_place) {
      passes_.inner.back().stores.push_back(std::move(store));
    }
  }

  std::vector<NodeId> Roots(const LoopPass& pass) const {
    std::vector<NodeId> roots;
    roots.reserve(pass.reductions.size() + pass.stores.size());
    for (const NodeId id : pass.reductions) {
      roots.push_back(kernel_.nodes[id].operands[0]);
    }
    for (const Store& store : pass.stores) roots.push_back(store.value);
    return roots;
  }

  bool Keepable(const Node& node) const {
    return (node.axes & kernel_.inner_axes()) != 0 &&
           (node.axes & AxisBit(vectorization_.axis)) != 0;
  }

  // For each node, the cycles to get its value again, up to a small limit.
  std::vector<int> RecomputeCycles() const {
    // Down a column, each access is to another page.
    const int far = along_rows() ? 0 : kKeepCycles;
    std::vector<int> cycles(kernel_.nodes.size());
    for (size_t id = 0; id < cycles.size(); ++id) {
      const Node& node = kernel_.nodes[id];
      if (!Keepable(node)) continue;
      int total = NodeCycles(kernel_, node, vectorization_);
      if (node.kind == Node::kLoad) total += far;
      for (const NodeId operand : node.operands) total += cycles[operand];
      cycles[id] = kept_[id] ? 1 : std::min(total, kKeepCycles + 1);
    }
    return cycles;
  }

  void ChooseNodes(LoopPass& pass, int index) {
    const bool may_keep = kernel_.InnerCount().Hint() <= kMostKeptPoints;
    const std::vector<int> cycles = RecomputeCycles();
    std::vector<bool> needed(kernel_.nodes.size());
    for (const NodeId root : Roots(pass)) needed[root] = true;
    for (NodeId id = needed.size() - 1; id >= 0; --id) {
      const Node& node = kernel_.nodes[id];
      if (!needed[id] || node.kind == Node::kReduce) continue;
      if (may_keep && first_pass_[id] != kNever && cycles[id] > kKeepCycles) {
        kept_[id] = true;
      }
      if (kept_[id]) {
        pass.restored.push_back({id});
        continue;
      }
      if (first_pass_[id] == kNever) first_pass_[id] = index;
      if (node.kind == Node::kScan) pass.scan = id;
      pass.nodes.push_back(id);
      for (const NodeId operand : node.operands) needed[operand] = true;
    }
    std::ranges::reverse(pass.nodes);
  }

  // The widest come first, so that every array is aligned.
  void PlaceKeptValues() {
    std::vector<int> offsets(kept_.size());
    for (int bytes = 8; bytes > 0; bytes /= 2) {
      for (size_t id = 0; id < kept_.size(); ++id) {
        if (!kept_[id] || ByteSize(kernel_.nodes[id].dtype) != bytes) continue;
        offsets[id] = passes_.kept_bytes;
        passes_.kept_bytes += bytes;
        passes_.inner[first_pass_[id]].saved.push_back(
            {static_cast<NodeId>(id), offsets[id]});
      }
    }
    for (LoopPass& pass : passes_.inner) {
      for (KeptValue& kept : pass.restored) kept.offset = offsets[kept.node];
    }
  }

  int Cycles(const LoopPass& pass) const {
    int cycles = 0;
    for (const NodeId id : pass.nodes) {
      cycles += NodeCycles(kernel_, kernel_.nodes[id], vectorization_);
    }
    return cycles;
  }

  void Unroll(LoopPass& pass) const {
    constexpr int kCyclesThatHideMaskedStores = 32;
    const int vectors = VectorsInFlight(kernel_, machine_, vectorization_,
                                        pass.nodes, Roots(pass));
    pass.axis = VectorAxis::Of(kernel_, machine_, vectorization_.axis,
                               vectorization_.lanes)
                    .Unrolled(vectors);
    pass.axis.masks_leftovers = pass.axis.free_masks || pass.stores.empty() ||
                                Cycles(pass) >= kCyclesThatHideMaskedStores;
  }

  bool along_rows() const { return vectorization_.axis >= kernel_.outer_rank; }

  void GroupRows() {
    constexpr int64_t kPointsInL1 = 2048;
    constexpr int kFewestRowsAtOnce = 4;
    if (!along_rows() || passes_.inner.size() < 2 ||
        ProvablyAtMost(kernel_.OuterCount(), Passes::kMostRowsAtOnce) ||
        kernel_.InnerCount().Hint() > kPointsInL1 / kFewestRowsAtOnce) {
      return;
    }
    passes_.rows_at_once =
        Max(Min(FloorDiv(kPointsInL1, Max(kernel_.InnerCount(), 1)),
                Passes::kMostRowsAtOnce),
            1);
  }

  // Memory would stand idle during the second pass, which finds its data in the
  // cache, so that pass asks for the next rows or strip. A light pass over a
  // long row would only wait for them.
  void PlanPrefetches() {
    constexpr int kCyclesThatHideMemory = 8;
    constexpr int64_t kShortRow = 1024;
    const int64_t length = kernel_.InnerCount().Hint();
    const bool fits_cache =
        kernel_.OuterCount().Hint() * length <= machine_.l2_bytes / 8;
    if (passes_.inner.size() < 2 || kernel_.outer_rank == 0 ||
        vectorization_.axis < 0 || fits_cache) {
      return;
    }
    LoopPass& pass = passes_.inner[1];
    if (length > kShortRow && Cycles(pass) < kCyclesThatHideMemory) return;
    for (const Node& node : kernel_.nodes) {
      if (node.kind == Node::kLoad && node.operands.empty()) {
        AddPrefetch(pass, node.buffer, node.expr);
      }
    }
    for (const Store& store : kernel_.stores) {
      if (store.per_inner_point && !kernel_.buffers[store.buffer].loaded) {
        AddPrefetch(pass, store.buffer, store.address);
      }
    }
  }

  void AddPrefetch(LoopPass& pass, int buffer, const Expr& address) const {
    const Expr ahead =
        along_rows() ? address.Stride(kernel_.outer_rank - 1).value_or(0) *
                           passes_.rows_at_once.Hint()
                     : pass.axis.wide;
    if (ahead != 0 && IsContiguous(address, vectorization_.axis)) {
      pass.prefetches.push_back({buffer, address + ahead});
    }
  }

  const Kernel& kernel_;
  const CpuMachine& machine_;
  const Vectorization& vectorization_;
  Passes passes_;
  std::vector<int> first_pass_;  // The pass that first computes each node.
  std::vector<bool> kept_;
};

}  // namespace

Passes Passes::Of(const Kernel& kernel, const CpuMachine& machine,
                  const Vectorization& vectorization) {
  return PassPlanner(kernel, machine, vectorization).Plan();
}

void Hoist(BodyEmitter& emitter, const Kernel& kernel, const LoopPass& pass,
           uint64_t axes) {
  for (const NodeId id : pass.nodes) {
    if ((kernel.nodes[id].axes & axes) == 0) emitter.Emit(id);
  }
}

void SetFromVector(BodyEmitter& emitter, const Kernel& kernel, NodeId node,
                   Value vector) {
  const bool varies =
      (kernel.nodes[node].axes & AxisBit(emitter.point().vector_axis)) != 0;
  emitter.Set(node, varies ? vector : vector.code->Lane(vector, 0));
}

PassEmitter::PassEmitter(CpuFunctionBuilder& function, const LoopPass& pass,
                         Value kept_points)
    : function_(function),
      kernel_(function.frame().kernel),
      pass_(pass),
      scratch_(function.ThreadScratch(DType::kU8)),
      kept_points_(kept_points) {}

std::vector<Accumulator> PassEmitter::Accumulators(int lanes,
                                                   bool precise) const {
  std::vector<Accumulator> accumulators;
  accumulators.reserve(pass_.reductions.size());
  for (const NodeId id : pass_.reductions) {
    accumulators.emplace_back(function_.frame(), kernel_.nodes[id], lanes,
                              precise);
  }
  return accumulators;
}

void PassEmitter::Enter(BodyEmitter& outer,
                        absl::FunctionRef<void(const BodyEmitter&)> loops) {
  const KernelFrame& frame = function_.frame();
  if (pass_.scan != kNoNode) {
    scanner_.emplace(frame, kernel_.nodes[pass_.scan], outer.point().lanes,
                     along_rows());
  }
  const auto enter = [&](BodyEmitter& emitter) {
    Hoist(emitter, kernel_, pass_, kernel_.inner_axes());
    loops(emitter);
  };
  if (AxisGroup(kernel_, kernel_.inner_axes()).ProvablyHasPoints()) {
    return enter(outer);
  }
  // With no points, even a load that does not use them may be out of bounds.
  When(frame.Emit(kernel_.InnerCount()) > 0, [&] {
    BodyEmitter guarded = outer;
    enter(guarded);
  });
}

void PassEmitter::Emit(const BodyEmitter& outer, const Point& point,
                       Value kept_index,
                       absl::Span<const Accumulator> totals) const {
  CodeBuilder& code = function_.code();
  BodyEmitter emitter = outer.At(
      point, along_rows() ? AxisBit(pass_.axis.axis) : kernel_.inner_axes());
  EmitPrefetches(emitter);
  // The kept arrays are padded, so they need no mask.
  for (const KeptValue& kept : pass_.restored) {
    emitter.Set(kept.node,
                code.Load(KeptPointer(kept, kept_index), point.lanes));
  }
  const auto operand_of = [&](NodeId id) {
    return emitter.EmitVector(kernel_.nodes[id].operands[0]);
  };
  if (scanner_) {
    SetFromVector(emitter, kernel_, pass_.scan,
                  scanner_->Next(operand_of(pass_.scan)));
  }
  for (size_t i = 0; i < totals.size(); ++i) {
    totals[i].Add(operand_of(pass_.reductions[i]),
                  along_rows() ? point.mask : Value{});
  }
  for (const KeptValue& kept : pass_.saved) {
    code.Write(KeptPointer(kept, kept_index), emitter.EmitVector(kept.node));
  }
  emitter.EmitStores(pass_.stores);
}

void PassEmitter::SumBlock(
    int lanes, absl::Span<const Accumulator> totals,
    absl::FunctionRef<void(absl::Span<const Accumulator>)> loop) const {
  const std::vector<Accumulator> block = Accumulators(lanes);
  loop(block);
  for (size_t i = 0; i < totals.size(); ++i) totals[i].Add(block[i].Lanes());
}

void PassEmitter::SumInnerPoints(const BodyEmitter& outer, Range numbers,
                                 absl::Span<const Accumulator> totals) const {
  const int lanes = outer.point().lanes;
  SumBlock(lanes, totals, [&](absl::Span<const Accumulator> block) {
    AxisGroup(kernel_, kernel_.inner_axes())
        .For(function_.frame(), outer.point(), numbers,
             [&](const Point& point, Value number) {
               Emit(outer, point, number * lanes, block);
             });
  });
}

void PassEmitter::EmitPrefetches(BodyEmitter& emitter) const {
  CodeBuilder& code = function_.code();
  for (const Prefetch& prefetch : pass_.prefetches) {
    const Value first = code.Offset(function_.frame().buffers[prefetch.buffer],
                                    emitter.Emit(prefetch.address));
    const int per_line = kCacheLineBytes / ByteSize(first.dtype);
    for (int lane = 0; lane < emitter.point().lanes; lane += per_line) {
      EmitPrefetch(code.Offset(first, lane));
    }
  }
}

Value PassEmitter::KeptPointer(const KeptValue& kept, Value index) const {
  CodeBuilder& code = function_.code();
  const Value array = code.Offset(scratch_, kept_points_ * kept.offset);
  return code.Offset(
      CodeBuilder::PointerAs(array, kernel_.nodes[kept.node].dtype), index);
}

}  // namespace sirocco
