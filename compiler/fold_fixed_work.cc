// Finds the steps that depend on fixed inputs alone. Their results are folded:
// the first call makes them, and later calls find them made.
#include <algorithm>

#include "compiler/fusion_support.h"
#include "compiler/passes.h"

namespace sirocco {
namespace {

bool HasSymbols(const Kernel& kernel) {
  bool found = false;
  const auto search = [&](const Expr& expr) {
    expr.ForEachSymbol([&](const Atom&) { found = true; });
  };
  std::ranges::for_each(kernel.extents, search);
  std::ranges::for_each(kernel.nodes, search, &Node::expr);
  std::ranges::for_each(kernel.stores, search, &Store::address);
  return found;
}

double Bytes(const Buffer& buffer) {
  return static_cast<double>(buffer.size().Hint()) *
         ByteSize(buffer.type.dtype);
}

class FixedWork {
 public:
  explicit FixedWork(const Plan& plan)
      : plan_(plan),
        writers_(plan.buffers.size()),
        source_bytes_(plan.buffers.size()) {
    for (const Step& step : plan.steps) {
      for (const int id : step.Writes()) ++writers_[plan.buffers[id].alias];
    }
    for (size_t id = 0; id < plan.buffers.size(); ++id) {
      const Buffer& buffer = plan.buffers[id];
      if (buffer.is_fixed && writers_[buffer.alias] == 0) {
        source_bytes_[id] = Bytes(buffer);
      }
    }
    for (const Step& step : plan.steps) Visit(step);
  }

  bool IsFixed(int buffer) const { return source_bytes_[buffer].has_value(); }
  // The size of the fixed inputs that a fixed buffer comes from.
  double SourceBytes(int buffer) const {
    return source_bytes_[buffer].value_or(0);
  }
  // The fixed temporaries that other work reads.
  const std::vector<int>& results() const { return results_; }

 private:
  void Visit(const Step& step) {
    const std::vector<int> reads = step.Reads();
    const std::vector<int> writes = step.Writes();
    const auto is_own = [&](int id) {
      const Buffer& buffer = plan_.buffers[id];
      return buffer.home == Buffer::kArena && writers_[id] == 1 &&
             buffer.size().constant();
    };
    if (step.kind == Step::kKernel &&
        std::ranges::all_of(reads, [&](int id) { return IsFixed(id); }) &&
        std::ranges::all_of(writes, is_own) && !HasSymbols(step.kernel) &&
        step.kernel.Find(Node::kCheck) == kNoNode) {
      double bytes = 0;
      for (const int id : reads) bytes += SourceBytes(id);
      for (const int id : writes) source_bytes_[id] = bytes;
      return;
    }
    for (const int id : reads) {
      if (IsFixed(id) && plan_.buffers[id].home == Buffer::kArena) {
        results_.push_back(id);
      }
    }
  }

  const Plan& plan_;
  std::vector<int> writers_;
  std::vector<std::optional<double>> source_bytes_;  // None if not fixed.
  std::vector<int> results_;
};

bool HasFixedInputs(const Plan& plan) {
  return std::ranges::any_of(plan.buffers, &Buffer::is_fixed);
}

// The load behind a matmul's second operand, if that is a fixed matrix of
// floats. Integers would grow too much.
const Node* FixedWeights(const Kernel& kernel, const FixedWork& fixed) {
  if (kernel.kind != Kernel::kMatmul || kernel.convolution) return nullptr;
  const Node* node =
      &kernel.nodes[kernel.nodes[kernel.Find(Node::kDot)].operands[1]];
  if (node->kind == Node::kCast) node = &kernel.nodes[node->operands[0]];
  bool is_static = kernel.extents[kernel.n_axis()].constant().value_or(0) > 0 &&
                   kernel.InnerCount().constant().value_or(0) > 0;
  node->expr.ForEachSymbol([&](const Atom&) { is_static = false; });
  const bool fits = node->kind == Node::kLoad && node->operands.empty() &&
                    IsFloat(node->dtype) && fixed.IsFixed(node->buffer);
  return fits && is_static ? node : nullptr;
}

// Gives a step that writes `weights` as [batch..., panel, k, column], and has
// `step` read them there. The last panel repeats its last column.
Step PackWeights(Plan& plan, Step& step, const Node& weights, int width) {
  const Kernel& matmul = step.kernel;
  const int batch_rank = matmul.m_axis();
  const Expr& columns = matmul.extents[matmul.n_axis()];
  const Expr n = matmul.Axis(matmul.n_axis());
  Shape shape;
  std::vector<Expr> read;
  for (int axis = 0; axis < batch_rank; ++axis) {
    const bool is_used = weights.expr.UsesAxis(axis);
    shape.push_back(is_used ? matmul.extents[axis] : 1);
    read.push_back(is_used ? matmul.Axis(axis) : 0);
  }
  shape.insert(shape.end(),
               {CeilDiv(columns, width), matmul.InnerCount(), width});
  read.insert(read.end(), {FloorDiv(n, width), matmul.Axis(matmul.k_axis()),
                           Mod(n, width)});
  const Layout layout = Layout::RowMajor(shape);
  const Node& dot = matmul.nodes[matmul.Find(Node::kDot)];
  const DType dtype = matmul.nodes[dot.operands[1]].dtype;
  const int packed = plan.AddBuffer({dtype, step.device, layout});

  KernelBuilder packer(Kernel::kLoops, shape);
  std::vector<Expr> written(shape.size());
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    written[axis] = packer.Axis(axis);
  }
  std::vector<Expr> source(written.begin(), written.begin() + batch_rank);
  source.insert(
      source.end(),
      {0, Min(written[batch_rank] * width + written.back(), columns - 1),
       written[batch_rank + 1]});
  const NodeId weight = packer.Load(weights.buffer, weights.dtype,
                                    weights.expr.SubstituteAxes(source));
  packer.AddStore({.buffer = packed,
                   .address = layout.Address(written),
                   .value = packer.Cast(weight, dtype)});

  KernelBuilder reader(matmul);
  const auto redirect = [&](Node& node) {
    if (node.kind == Node::kDot) {
      node.operands[1] = reader.Load(packed, dtype, layout.Address(read));
    }
    return kNoNode;
  };
  for (Store& store : reader.Import(matmul, {.node = redirect})) {
    reader.AddStore(std::move(store));
  }
  step.kernel = std::move(reader).Finish();
  return {.origins = {step.origins.begin(),
                      step.origins.begin() + (step.origins.empty() ? 0 : 1)},
          .device = step.device,
          .kernel = std::move(packer).Finish()};
}

}  // namespace

absl::StatusOr<bool> StageFixedResults(Compilation& compilation) {
  Plan& plan = *compilation.plan;
  if (!HasFixedInputs(plan)) return false;
  const FixedWork fixed(plan);
  bool changed = false;
  for (const int id : fixed.results()) {
    Buffer& buffer = plan.buffers[id];
    if (buffer.is_staged || Bytes(buffer) > fixed.SourceBytes(id)) continue;
    buffer.is_staged = changed = true;
  }
  return changed;
}

absl::StatusOr<bool> PackFixedWeights(PassRun& run) {
  Plan& plan = *run.compilation().plan;
  if (!HasFixedInputs(plan)) return false;
  SIROCCO_ASSIGN_OR_RETURN(const auto* targets, run.Get<Targets>(kTargets));
  const FixedWork fixed(plan);
  const size_t count = plan.steps.size();
  for (Step& step : std::exchange(plan.steps, {})) {
    if (const Node* weights = FixedWeights(step.kernel, fixed)) {
      if (const int width = targets->at(step.device)->PanelWidth(step.kernel)) {
        plan.steps.push_back(PackWeights(plan, step, *weights, width));
      }
    }
    plan.steps.push_back(std::move(step));
  }
  return plan.steps.size() != count;
}

absl::StatusOr<bool> FoldFixedResults(Compilation& compilation) {
  Plan& plan = *compilation.plan;
  if (!HasFixedInputs(plan)) return false;
  const FixedWork fixed(plan);
  for (const int id : fixed.results()) plan.buffers[id].home = Buffer::kFolded;
  return !fixed.results().empty();
}

}  // namespace sirocco
