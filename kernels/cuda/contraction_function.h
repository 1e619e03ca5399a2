// The steps that the functions of GPU matmuls and attention share.
#pragma once

#include <initializer_list>
#include <utility>
#include <vector>

#include "kernels/cuda/contraction.h"

namespace sirocco::cuda_contraction {

// A position on each of a kernel's axes, or none where it is not used.
using Axes = std::vector<Value>;

Axes With(Axes axes, std::initializer_list<std::pair<int, Value>> changes);

// Some of the outer axes, cut into tiles of `size`.
struct TiledAxis {
  int axis;
  int64_t size;
};
// The count of tiles over the batch axes and `tiled`, and where one starts.
Expr TileCount(const Kernel& kernel, absl::Span<const TiledAxis> tiled);
Axes TileOrigin(LoopFunction& function, Value tile,
                absl::Span<const TiledAxis> tiled);

// Moves a run that starts past the end of `axis` onto the last one, so that its
// loads need no branch. `position` lies in a tile that starts inside.
Value Clamp(LoopFunction& function, Value position, int axis, int64_t tile,
            int lanes = 1);
Value IsInside(LoopFunction& function, Value position, int axis, int64_t tile);

// The row-major position among the outer points.
Value FlatOuter(LoopFunction& function, const Axes& axes);

// One run of an operand. Making it emits only the loads, so that those of
// several runs are in flight before the first is used.
class OperandRun {
 public:
  OperandRun(LoopFunction& function, NodeId operand, const RunForm& form,
             Axes axes);
  // A single element.
  OperandRun(LoopFunction& function, NodeId operand, Axes axes);

  // In the type of the sums.
  Value Get();
  // The same, but zero unless `inside`.
  Value GetIf(Value inside);
  // The same, in the operand's own dtype.
  Value GetPackedIf(Value inside);

 private:
  void EmitLoads();

  LoopFunction* function_;
  NodeId operand_;
  BodyEmitter body_;
};

// Adds where the loads of an operand start, those through an index aside.
void LocateLoads(LoopFunction& function, NodeId operand, Axes axes,
                 std::vector<Value>& pointers);

// Adds the products of the lanes of `a` and `b` to a scalar.
Value AddProducts(Value a, Value b, Value sum);

// Sums several values over groups of `count` threads that lie `stride` apart.
// Either `stride` is 1, or the groups interleave over the whole block. Every
// thread must make it, and pass a barrier before it asks for a total.
class GroupSums {
 public:
  GroupSums(LoopFunction& function, int threads, int stride, int count,
            std::vector<Value> values);

  // Of value `slot` % values.size() in group `slot` / values.size().
  Value Total(Value slot);

 private:
  LoopFunction& function_;
  int slots_;
  int warps_;  // That each group spans.
  Value shared_;
};

// Emits the epilogue and the stores of `body`, given the main node's value.
void EmitEpilogue(LoopFunction& function, BodyEmitter& body, Value result);

// A grid of Tuning::kSmallBlock threads with one thread for each run over
// `axes`, the last of which is the form's.
Expr RunCount(const Kernel& kernel, absl::Span<const int> axes, int lanes);
CudaGrid GridFor(int64_t runs);
void ForThisThreadsRun(LoopFunction& function, absl::Span<const int> axes,
                       int lanes, absl::FunctionRef<void(const Axes&)> body);
std::vector<int> OuterAxes(const Kernel& kernel);

}  // namespace sirocco::cuda_contraction
