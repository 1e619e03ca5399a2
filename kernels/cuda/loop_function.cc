#include "kernels/cuda/loop_function.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/algorithm/container.h"
#include "kernels/cuda/tuning.h"

namespace sirocco {
namespace {

// A multiplier and a shift.
constexpr int kReciprocalParameters = 2;

CudaFunctionBuilder::Options WithReciprocals(
    CudaFunctionBuilder::Options options, size_t count) {
  options.parameter_count += kReciprocalParameters * static_cast<int>(count);
  return options;
}

}  // namespace

LoopFunction::LoopFunction(Module& module, const std::string& name,
                           const Kernel& kernel, const CudaMachine& machine,
                           const Options& options, std::vector<Expr> divisors)
    : CudaFunctionBuilder(module, name, kernel, machine,
                          WithReciprocals(options, divisors.size())),
      first_reciprocal_(options.parameter_count),
      divisors_(std::move(divisors)) {}

// With 2^(shift - 31) >= divisor, the rounded-up reciprocal fits 32 bits, and
// its error cannot change the quotient of a dividend below 2^31.
void LoopFunction::AppendReciprocal(int64_t divisor,
                                    std::vector<int64_t>& parameters) {
  divisor = std::clamp<int64_t>(divisor, 1, int64_t{1} << 31);
  const int shift =
      31 + static_cast<int>(std::bit_width<uint64_t>(divisor - 1));
  parameters.push_back(DivideRoundingUp(int64_t{1} << shift, divisor));
  parameters.push_back(shift);
}

Value LoopFunction::Divide(Value dividend, const Expr& divisor) {
  const auto known = absl::c_find(divisors_, divisor);
  if (known == divisors_.end() || dividend.dtype != DType::kI32) {
    return code().DivUnsigned(dividend, frame().Emit(Max(divisor, 1)));
  }
  const int first =
      first_reciprocal_ +
      (kReciprocalParameters * static_cast<int>(known - divisors_.begin()));
  const auto widen = [&](Value value) {
    return code().Convert(value, DType::kI64) & int64_t{0xffffffff};
  };
  return code().Convert(
      code().ShiftRightUnsigned(widen(dividend) * widen(Parameter(first)),
                                widen(Parameter(first + 1))),
      DType::kI32);
}

Value LoopFunction::CombineInTree(ScalarOp op, std::vector<Value> terms) {
  for (size_t gap = 1; gap < terms.size(); gap *= 2) {
    for (size_t i = 0; i + gap < terms.size(); i += 2 * gap) {
      terms[i] = Combine(op, terms[i], terms[i + gap]);
    }
  }
  return terms[0];
}

Value LoopFunction::Identity(const Node& node, int lanes) {
  return code().Constant(ReductionIdentity(node.op, node.dtype), lanes);
}

std::vector<Value> LoopFunction::Split(Value flat,
                                       absl::Span<const Expr> extents) {
  std::vector<Value> positions(extents.size(), flat);
  for (auto axis = std::ssize(extents) - 1; axis > 0; --axis) {
    positions[axis - 1] = Divide(positions[axis], extents[axis]);
    positions[axis] =
        positions[axis] - positions[axis - 1] * frame().Emit(extents[axis]);
  }
  return positions;
}

Point LoopFunction::AtOuter(Value flat, Point point) {
  const auto extents = absl::MakeConstSpan(kernel().extents);
  point.axes = Split(flat, extents.first(kernel().outer_rank));
  point.axes.resize(extents.size());
  return point;
}

Point LoopFunction::AtInner(Value flat, Point point) {
  const auto extents = absl::MakeConstSpan(kernel().extents);
  absl::c_copy(Split(flat, extents.subspan(kernel().outer_rank)),
               point.axes.begin() + kernel().outer_rank);
  return point;
}

Value LoopFunction::Below(Value position, const Expr& end, int64_t tile) {
  return Mod(end, tile) == Expr(0) ? True() : position < frame().Emit(end);
}

std::vector<RunStart> LoopFunction::Runs(Value first, Value end, int64_t stride,
                                         int count, bool all_inside) {
  std::vector<RunStart> runs = {{first, True()}};
  for (int run = 1; run < count; ++run) {
    const Value position = first + (run * stride);
    const Value inside = all_inside ? True() : position < end;
    runs.push_back({code().Select(inside, position, first), inside});
  }
  return runs;
}

std::vector<Value> LoopFunction::CombineRange(
    absl::Span<const NodeId> nodes, int lanes, Value first, Value end,
    int64_t stride, absl::FunctionRef<Value(NodeId, Value position)> load) {
  std::vector<Variable> totals;
  for (const NodeId id : nodes) {
    totals.emplace_back(Identity(kernel().nodes[id], lanes));
  }
  const int count = lanes * nodes.size() <= CudaTuning::kWideRuns
                        ? CudaTuning::kNarrowRuns
                        : CudaTuning::kWideRuns;
  code().For(first, end, stride * count, [&](Value base) {
    for (const RunStart& run : Runs(base, end, stride, count)) {
      for (size_t i = 0; i < nodes.size(); ++i) {
        const Node& node = kernel().nodes[nodes[i]];
        const Value part = code().Select(
            run.inside, load(nodes[i], run.position), Identity(node, lanes));
        totals[i].Set(Combine(node.op, totals[i].Get(), part));
      }
    }
  });
  std::vector<Value> values;
  values.reserve(totals.size());
  for (const Variable& total : totals) values.push_back(total.Get());
  return values;
}

void LoopFunction::EmitLoads(absl::Span<BodyEmitter> runs,
                             absl::Span<const NodeId> roots) {
  // A root that combines over inner axes already has its value.
  std::vector<NodeId> pending(roots.begin(), roots.end());
  std::erase_if(pending, [&](NodeId id) {
    return kernel().nodes[id].CombinesInnerAxes();
  });
  const std::vector<bool> needed = kernel().NodesNeededBy(pending);
  for (NodeId id = 0; id < std::ssize(needed); ++id) {
    const Node& node = kernel().nodes[id];
    if (!needed[id] || node.kind != Node::kLoad) continue;
    // What is the same along a whole row is not loaded per run.
    if (kernel().inner_rank() > 0 && (node.axes & kernel().inner_axes()) == 0)
      continue;
    for (BodyEmitter& run : runs) run.Emit(id);
  }
}

void LoopFunction::EmitStores(absl::Span<BodyEmitter> runs,
                              absl::Span<const Store> stores) {
  const std::vector<NodeId> roots = RootsOf(stores);
  EmitLoads(runs, roots);
  for (BodyEmitter& run : runs) {
    for (const NodeId root : roots) run.Emit(root);
  }
  for (BodyEmitter& run : runs) run.EmitStores(stores);
}

std::vector<NodeId> RootsOf(absl::Span<const Store> stores) {
  std::vector<NodeId> roots;
  for (const Store& store : stores) {
    for (const NodeId id : {store.value, store.offset, store.mask}) {
      if (id != kNoNode) roots.push_back(id);
    }
  }
  return roots;
}

}  // namespace sirocco
