// Emits a kernel's nodes at one point of its domain, or at a short run of
// points along one axis. Every schedule on every target is built on it.
#pragma once

#include <functional>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "compiler/kernel.h"
#include "kernels/code_builder.h"
#include "kernels/math.h"

namespace sirocco {

// What is fixed for a whole function.
struct KernelFrame {
  const Kernel& kernel;
  CodeBuilder& code;
  MathTarget math;
  // Of symbols, axes and addresses: i64, or i32 where the sizes allow.
  DType index_type = DType::kI64;
  std::vector<Value> buffers;
  std::vector<Value> symbols;
  // Emits the report of a failed check, given its scalar i64 culprit.
  std::function<void(int fault, Value culprit)> report_fault;
  // For a GPU, where a vector access must be aligned: the bytes to which a run
  // of `lanes` elements from `address` is known to be aligned. The emitter
  // splits a run into pieces of that size. If unset, as on a CPU, any run is
  // one unaligned access.
  std::function<int(int buffer, const Expr& address, int lanes)> run_alignment;
  // Whether loads from buffers that the kernel does not store are invariant.
  // Turn it off where an earlier kernel may still be running.
  bool invariant_loads = true;

  // An expression of symbols alone, as a scalar of `index_type`.
  Value Emit(const Expr& expr) const;
};

struct Point {
  // The position on each axis, as a scalar. Leave out those that are not used.
  std::vector<Value> axes;
  // Lane i stands `i` further along `vector_axis`.
  int vector_axis = -1;
  int lanes = 1;
  // The lanes that lie inside the domain: none for all, a scalar for all or
  // nothing, or a vector with lane 0 on. The others touch no memory and report
  // no fault, and their values are arbitrary.
  Value mask;
  bool aligned = false;  // Whether lane 0 stands at a multiple of `lanes`.
};

// Remembers what it has emitted, so use one only within the region of code that
// those values dominate. A copy starts with the same values.
class BodyEmitter {
 public:
  BodyEmitter(const KernelFrame& frame, Point point);
  // An emitter for `point`, which differs from this one's only on the axes in
  // `changed`. It keeps the values that depend on none of them, so a scalar
  // mask that is off here must be off there too.
  BodyEmitter At(Point point, uint64_t changed) const;

  const Point& point() const { return point_; }

  // Gives a node's value. The schedule must do so for those that combine over
  // inner axes, and may for any that it has kept.
  void Set(NodeId node, Value value);
  // A scalar if the node does not depend on the vector axis. Loads along it
  // become vector loads where the stride is 1, and gathers otherwise.
  Value Emit(NodeId node);
  Value EmitVector(NodeId node);  // Always point().lanes wide.
  // The address of lane 0.
  Value Emit(const Expr& address);

  // Emits every value of `stores` and then the stores, so loads come first.
  // A store with `accumulate` is left to the schedule.
  void EmitStores(absl::Span<const Store> stores);

  // The address of every lane: a scalar if it does not use the vector axis.
  Value EmitLanes(const Expr& address);

 private:
  // Where the lanes of a load or store lie.
  struct Place {
    int buffer;
    const Expr& address;
    NodeId offset;
  };

  // In body_emitter.cc.
  Value EmitNode(const Node& node);
  Value EmitCheck(const Node& node);
  uint64_t VectorAxisBit() const;

  // In body_indices.cc. With `all_lanes` false, only lane 0 is emitted.
  Value EmitExpr(const Expr& expr, DType dtype, bool all_lanes);
  Value EmitSum(const Expr& expr, DType dtype, bool all_lanes);
  Value EmitAtom(const Atom& atom, DType dtype, bool all_lanes);
  Value EmitDivision(const Atom& atom, DType dtype, bool all_lanes);
  Value EmitIndex(const Expr& expr);

  // In body_accesses.cc.
  Value EmitLoad(const Node& node);
  void EmitStore(const Store& store);
  Value LoadStrided(const Place& place, const Access& access);
  void StoreStrided(const Place& place, Value run);
  Value FirstPointer(const Place& place);
  Value LanePointers(const Place& place);
  bool IsUniform(const Place& place);
  bool IsContiguous(const Place& place);
  bool HasEvenStride(const Place& place);
  int PieceLanes(const Place& place) const;
  Value ScalarMask() const;

  const KernelFrame* frame_;
  Point point_;
  std::vector<Value> values_;
  absl::flat_hash_map<std::tuple<Expr, DType, bool>, Value> expressions_;
};

}  // namespace sirocco
