// The steps that the pointwise, reduction and scan schedules share.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "kernels/cuda/cuda_function.h"

namespace sirocco {

// Where one of a thread's runs starts. A run past the end repeats the thread's
// first, so that loads need no branch and all of them are in flight together.
struct RunStart {
  Value position;
  Value inside;
};

class LoopFunction : public CudaFunctionBuilder {
 public:
  // The reciprocals of `divisors` follow the parameters that `options` counts.
  LoopFunction(Module& module, const std::string& name, const Kernel& kernel,
               const CudaMachine& machine, const Options& options,
               std::vector<Expr> divisors);
  static void AppendReciprocal(int64_t divisor,
                               std::vector<int64_t>& parameters);

  const Kernel& kernel() { return frame().kernel; }
  Value Index(int64_t value) { return code().Int(value, frame().index_type); }
  Value True() { return code().Int(1, DType::kBool); }
  // A tree has shorter chains than a fold, and less rounding error.
  Value CombineInTree(ScalarOp op, std::vector<Value> terms);
  Value Identity(const Node& node, int lanes = 1);

  // The positions of element `flat` of a row-major array.
  std::vector<Value> Split(Value flat, absl::Span<const Expr> extents);
  // These fill in the outer or the inner axes of `point`.
  Point AtOuter(Value flat, Point point = {});
  Point AtInner(Value flat, Point point);

  // position < end, for a position that is known to lie below the next multiple
  // of `tile` from `end` on, and so folds away if `end` is such a multiple.
  Value Below(Value position, const Expr& end, int64_t tile);

  // `count` runs, `stride` apart. With `all_inside`, none is checked.
  std::vector<RunStart> Runs(Value first, Value end, int64_t stride, int count,
                             bool all_inside = false);
  // Combines `load` of each position from `first`, in steps of `stride`, up to
  // `end`, by the op of each of `nodes`. For partial results in scratch.
  std::vector<Value> CombineRange(
      absl::Span<const NodeId> nodes, int lanes, Value first, Value end,
      int64_t stride, absl::FunctionRef<Value(NodeId, Value position)> load);

  // Emits the loads that `roots` need for every run, ahead of the arithmetic,
  // whose branches would otherwise hold later loads back.
  void EmitLoads(absl::Span<BodyEmitter> runs, absl::Span<const NodeId> roots);
  // Emits every run's loads and values, and only then the stores.
  void EmitStores(absl::Span<BodyEmitter> runs, absl::Span<const Store> stores);

 private:
  Value Divide(Value dividend, const Expr& divisor);

  int first_reciprocal_;
  std::vector<Expr> divisors_;
};

// The values, offsets and masks of `stores`.
std::vector<NodeId> RootsOf(absl::Span<const Store> stores);

}  // namespace sirocco
