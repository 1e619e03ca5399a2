// Splits a kernel's body into passes over the inner axes, and emits them.
#pragma once

#include <optional>
#include <vector>

#include "kernels/cpu/accumulator.h"
#include "kernels/cpu/cpu_kernel.h"
#include "kernels/cpu/loop_cost.h"
#include "kernels/cpu/loop_nest.h"

namespace sirocco {

// A value that one pass leaves in thread scratch for later ones. Its array
// starts `offset` bytes per point into the scratch.
struct KeptValue {
  NodeId node;
  int offset;
};

struct Prefetch {
  int buffer;
  Expr address;
};

struct LoopPass {
  std::vector<NodeId> reductions;
  std::vector<Store> stores;
  std::vector<KeptValue> restored;
  std::vector<KeptValue> saved;
  std::vector<Prefetch> prefetches;
  // In order, all that it computes: no restored value, and no reduction.
  std::vector<NodeId> nodes;
  NodeId scan = kNoNode;
  bool sums_floats = false;
  VectorAxis axis;  // Unrolled to suit the pass.
};

struct Passes {
  static constexpr int kMostRowsAtOnce = 8;

  static Passes Of(const Kernel& kernel, const CpuMachine& machine,
                   const Vectorization& vectorization);

  // Whether parts of the inner axes can be reduced apart, in any order.
  bool Separable() const {
    return inner.size() == 1 && !inner[0].reductions.empty() &&
           inner[0].scan == kNoNode;
  }

  std::vector<LoopPass> inner;
  LoopPass outer;      // The stores per outer point, which come last.
  int kept_bytes = 0;  // Per point.
  // Where lanes run along rows: how many rows make one pass before any makes
  // the next. A short row's work then overlaps the wait for another's
  // reduction.
  Expr rows_at_once = 1;
};

// Emits now what a pass computes that does not depend on `axes`.
void Hoist(BodyEmitter& emitter, const Kernel& kernel, const LoopPass& pass,
           uint64_t axes);

// Gives a node the value of a vector, or of one lane if it is the same in all.
void SetFromVector(BodyEmitter& emitter, const Kernel& kernel, NodeId node,
                   Value vector);

// Emits the loop body of an inner pass.
class PassEmitter {
 public:
  // The arrays of kept values have `kept_points` elements, if there are any.
  PassEmitter(CpuFunctionBuilder& function, const LoopPass& pass,
              Value kept_points = {});

  // One for each of the pass's reductions.
  std::vector<Accumulator> Accumulators(int lanes, bool precise = false) const;

  // Calls `loops` unless there are no inner points, with an emitter that has
  // what is the same for all of them. A scan starts afresh.
  void Enter(BodyEmitter& outer,
             absl::FunctionRef<void(const BodyEmitter&)> loops);
  // The pass at `point`, which is element `kept_index` of the kept arrays.
  void Emit(const BodyEmitter& outer, const Point& point, Value kept_index,
            absl::Span<const Accumulator> totals) const;
  // Calls `loop` with accumulators of `lanes`, and adds those to `totals`.
  void SumBlock(
      int lanes, absl::Span<const Accumulator> totals,
      absl::FunctionRef<void(absl::Span<const Accumulator>)> loop) const;
  // Where lanes run along an outer axis: reduces some of the inner points, at
  // most kSumBlock of them, into `totals`.
  void SumInnerPoints(const BodyEmitter& outer, Range numbers,
                      absl::Span<const Accumulator> totals) const;

 private:
  void EmitPrefetches(BodyEmitter& emitter) const;
  Value KeptPointer(const KeptValue& kept, Value index) const;
  bool along_rows() const { return pass_.axis.axis >= kernel_.outer_rank; }

  CpuFunctionBuilder& function_;
  const Kernel& kernel_;
  const LoopPass& pass_;
  Value scratch_;
  Value kept_points_;
  std::optional<Scanner> scanner_;
};

}  // namespace sirocco
