#include "compiler/fusion_support.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "symbolic/expr_algebra.h"

namespace sirocco {
namespace {

std::vector<int> Aliases(const Plan& plan, std::vector<int> buffers) {
  for (int& buffer : buffers) buffer = plan.buffers[buffer].alias;
  std::sort(buffers.begin(), buffers.end());
  return buffers;
}

bool Intersect(const std::vector<int>& a, const std::vector<int>& b) {
  return std::ranges::any_of(a, [&](int item) {
    return std::binary_search(b.begin(), b.end(), item);
  });
}

bool IsReversedContraction(const Kernel& kernel) {
  if (kernel.kind < Kernel::kMatmul) return false;
  const auto is_reversed = [&](const Expr& address) {
    const std::optional<Layout> layout = LayoutOfAddress(kernel, address);
    return layout && IsReversed(*layout);
  };
  return std::ranges::any_of(kernel.stores, is_reversed, &Store::address) ||
         std::ranges::any_of(kernel.nodes, [&](const Node& node) {
           return node.kind == Node::kLoad && is_reversed(node.expr);
         });
}

// How deep // and % of axes nest.
int DivisionDepth(const Expr& expr) {
  int depth = 0;
  for (const Term& term : expr.terms()) {
    for (const AtomRef& atom : term.factors) {
      if (atom->kind <= Atom::kAxis || atom->axes == 0) continue;
      const int inner =
          std::max(DivisionDepth(atom->lhs), DivisionDepth(atom->rhs));
      depth = std::max(depth, inner + (atom->kind <= Atom::kMod ? 1 : 0));
    }
  }
  return depth;
}

}  // namespace

StepFootprint::StepFootprint(const Plan& plan, const Step& step)
    : reads(Aliases(plan, step.Reads())),
      writes(Aliases(plan, step.Writes())),
      may_fail(step.kind == Step::kHostCall || step.kind == Step::kGuard ||
               step.kernel.Find(Node::kCheck) != kNoNode),
      writes_input(std::ranges::any_of(writes,
                                       [&](int buffer) {
                                         return plan.buffers[buffer].home ==
                                                Buffer::kInput;
                                       })),
      is_guard(step.kind == Step::kGuard) {}

bool StepFootprint::ReadsFrom(const StepFootprint& other) const {
  return Intersect(other.writes, reads);
}

bool StepFootprint::MustStayInOrderWith(const StepFootprint& other) const {
  return ReadsFrom(other) || other.ReadsFrom(*this) ||
         Intersect(writes, other.writes) || (may_fail && other.writes_input) ||
         (writes_input && other.may_fail) || (is_guard && other.may_fail) ||
         (may_fail && other.is_guard);
}

std::optional<Layout> LayoutOfAddress(const Kernel& kernel,
                                      const Expr& address) {
  Layout layout{.offset = address};
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    const std::optional<Expr> stride = address.Stride(axis);
    if (!stride) return std::nullopt;
    layout.shape.push_back(address.UsesAxis(axis) ? kernel.extents[axis] : 1);
    layout.strides.push_back(*stride);
    layout.offset = layout.offset - *stride * kernel.Axis(axis);
  }
  return layout;
}

bool IsReversed(const Layout& layout) {
  return std::ranges::any_of(layout.strides, [](const Expr& stride) {
    return stride.Hint() <= 0 && !ProvablyNonNegative(stride);
  });
}

std::optional<Layout> LayoutIfWhole(const Plan& plan, const Kernel& kernel,
                                    int buffer, const Expr& address) {
  std::optional<Layout> layout = LayoutOfAddress(kernel, address);
  if (!layout || layout->offset != 0 || layout->IsEmpty() ||
      layout->ElementCount() != plan.buffers[buffer].size() ||
      !layout->IsDense()) {
    return std::nullopt;
  }
  // A store to a broadcast view writes nothing if a repeated axis is empty.
  const bool is_store = std::ranges::any_of(
      kernel.stores,
      [&](const Store& store) { return store.buffer == buffer; });
  for (int axis = 0; is_store && axis < kernel.outer_rank; ++axis) {
    if (!address.UsesAxis(axis) && !ProvablyAtMost(1, kernel.extents[axis])) {
      return std::nullopt;
    }
  }
  return layout;
}

KernelBuilder::Rewriting WithAxes(std::vector<Expr> values) {
  return {.expr = [values = std::move(values)](const Expr& expr) {
    return expr.SubstituteAxes(values);
  }};
}

Kernel Rebuild(KernelBuilder builder, const Kernel& kernel,
               const KernelBuilder::Rewriting& rewriting) {
  for (Store& store : builder.Import(kernel, rewriting)) {
    builder.AddStore(std::move(store));
  }
  return std::move(builder).Finish();
}

bool IsViable(const Plan& plan, const Kernel& kernel) {
  // Code generation grows faster than the body, and registers run out.
  constexpr size_t kMaxNodes = 320;
  constexpr size_t kMaxBuffers = 32;
  // Each reshaping copy in a chain can double an address.
  constexpr int kMaxDivisions = 4;
  if (kernel.nodes.size() > kMaxNodes || IsReversedContraction(kernel)) {
    return false;
  }
  absl::flat_hash_set<int> buffers;
  for (const Node& node : kernel.nodes) {
    if (node.kind == Node::kLoad) buffers.insert(node.buffer);
    if (node.expr.axes() == 0) continue;
    if (!IsTractable({node.expr}) || DivisionDepth(node.expr) > kMaxDivisions)
      return false;
  }
  for (const Store& store : kernel.stores) buffers.insert(store.buffer);
  return buffers.size() <= kMaxBuffers && FindFlaw(plan, kernel).empty();
}

void RenameBuffers(const std::vector<int>& renamed, Step& step) {
  for (Node& node : step.kernel.nodes) {
    if (node.kind == Node::kLoad) node.buffer = renamed[node.buffer];
  }
  for (Store& store : step.kernel.stores) store.buffer = renamed[store.buffer];
  for (auto& operand : step.operands) {
    if (auto* view = std::get_if<View>(&operand)) {
      view->buffer = renamed[view->buffer];
    }
  }
}

void PrependOrigins(const Step& earlier, Step& step) {
  // A long chain of copies would otherwise make the lists quadratic.
  constexpr size_t kMaxOrigins = 64;
  std::vector<OriginRef> origins = earlier.origins;
  for (OriginRef& origin : step.origins) {
    if (std::ranges::find(origins, origin) != origins.end()) continue;
    if (origins.size() == kMaxOrigins) origins.pop_back();
    origins.push_back(std::move(origin));
  }
  step.origins = std::move(origins);
}

}  // namespace sirocco
