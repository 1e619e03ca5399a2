#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>
#include <numeric>

#include "compiler/fusion_support.h"
#include "compiler/passes.h"

namespace sirocco {
namespace {

// Splitting stops here, well short of Expr::kMaxAxes.
constexpr int kMaxKernelRank = 24;

// Stores first.
std::vector<Expr> Expressions(const Kernel& kernel) {
  std::vector<Expr> exprs;
  exprs.reserve(kernel.stores.size());
  for (const Store& store : kernel.stores) exprs.push_back(store.address);
  for (const Node& node : kernel.nodes) {
    if (node.expr.axes() != 0) exprs.push_back(node.expr);
  }
  return exprs;
}

// Whether the kernel's kind gives the axis no meaning of its own.
bool IsFree(const Kernel& kernel, int axis) {
  if (kernel.kind >= Kernel::kMatmul) return axis < kernel.m_axis();
  return axis < kernel.outer_rank || kernel.kind == Kernel::kLoops;
}

// Replaces `removed` axes from `first` on by axes of the given extents. `old`
// gives the old axes' values from the new axes'.
Kernel Splice(
    const Kernel& kernel, int first, int removed, const Shape& added,
    absl::FunctionRef<std::vector<Expr>(absl::Span<const Expr>)> old) {
  KernelBuilder builder(kernel);
  Kernel& domain = builder.kernel();
  const auto position = domain.extents.begin() + first;
  domain.extents.insert(domain.extents.erase(position, position + removed),
                        added.begin(), added.end());
  if (first < kernel.outer_rank) {
    domain.outer_rank += static_cast<int>(added.size()) - removed;
  }
  std::vector<Expr> axes(domain.rank());
  for (int axis = 0; axis < domain.rank(); ++axis)
    axes[axis] = domain.Axis(axis);
  std::vector<Expr> values(axes.begin(), axes.begin() + first);
  std::ranges::copy(old(absl::MakeSpan(axes).subspan(first, added.size())),
                    std::back_inserter(values));
  values.insert(values.end(), axes.begin() + first + std::ssize(added),
                axes.end());
  return Rebuild(std::move(builder), kernel, WithAxes(std::move(values)));
}

// A // or % of one free axis by a factor of its extent.
const Atom* FindSplit(const Kernel& kernel, const Expr& expr) {
  for (const Term& term : expr.terms()) {
    for (const AtomRef& factor : term.factors) {
      if (factor->kind <= Atom::kAxis || factor->axes == 0) continue;
      const Atom* axis = factor->lhs.AsAtom();
      if (factor->kind <= Atom::kMod && axis != nullptr &&
          axis->kind == Atom::kAxis && IsFree(kernel, axis->id) &&
          ExactDiv(kernel.extents[axis->id], factor->rhs)) {
        return factor.get();
      }
      if (const Atom* nested = FindSplit(kernel, factor->lhs)) return nested;
    }
  }
  return nullptr;
}

// A % that cuts a matmul's rows into long runs, along which a store steps by
// one element, as where a batch of images gets its channels first. With a batch
// axis for the runs, the result is transposed in blocks, and not scattered.
const Atom* FindRunsOfRows(const Kernel& kernel) {
  constexpr int64_t kLongRun = 128;
  if (kernel.kind != Kernel::kMatmul) return nullptr;
  const int rows = kernel.m_axis();
  for (const Store& store : kernel.stores) {
    for (const Term& term : store.address.terms()) {
      const Atom& run = *term.factors[0];
      if (term.coefficient == 1 && term.factors.size() == 1 &&
          run.kind == Atom::kMod && run.lhs == kernel.Axis(rows) &&
          run.rhs.Hint() >= kLongRun &&
          ExactDiv(kernel.extents[rows], run.rhs)) {
        return &run;
      }
    }
  }
  return nullptr;
}

bool SplitOneAxis(Kernel& kernel) {
  if (kernel.rank() >= kMaxKernelRank) return false;
  const Atom* split = FindRunsOfRows(kernel);
  for (const Expr& expr : Expressions(kernel)) {
    if (split == nullptr) split = FindSplit(kernel, expr);
  }
  if (split == nullptr) return false;
  const int axis = split->lhs.AsAtom()->id;
  const Expr width = split->rhs;
  kernel =
      Splice(kernel, axis, 1, {*ExactDiv(kernel.extents[axis], width), width},
             [&](absl::Span<const Expr> parts) {
               return std::vector{parts[0] * width + parts[1]};
             });
  return true;
}

// The axes along which an address steps evenly.
int EvenAxisCount(const Expr& address) {
  int count = 0;
  for (uint64_t axes = address.axes(); axes != 0; axes &= axes - 1) {
    count += address.Stride(std::countr_zero(axes)) ? 1 : 0;
  }
  return count;
}

// Orders axes by their strides in the access that spans the most of them.
bool SortAxes(Kernel& kernel, int first, int end) {
  const std::vector<Expr> exprs = Expressions(kernel);
  const Expr& widest = *std::ranges::max_element(exprs, {}, EvenAxisCount);
  std::vector<int> order(end - first);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int axis) {
    const int64_t stride = widest.Stride(first + axis).value_or(1).Hint();
    return stride != 0 ? std::abs(stride) : std::numeric_limits<int64_t>::max();
  });
  if (std::ranges::is_sorted(order)) return false;
  Shape extents;
  for (const int axis : order) extents.push_back(kernel.extents[first + axis]);
  kernel = Splice(kernel, first, end - first, extents,
                  [&](absl::Span<const Expr> sorted) {
                    std::vector<Expr> values(order.size());
                    for (size_t i = 0; i < order.size(); ++i) {
                      values[order[i]] = sorted[i];
                    }
                    return values;
                  });
  return true;
}

// Whether a contraction's last batch axis only brings more rows, which then
// share the other operands.
bool IsMoreRows(const Kernel& kernel, int axis) {
  if (kernel.kind < Kernel::kMatmul || kernel.causal) return false;
  if (axis + 1 != kernel.m_axis()) return false;
  const bool is_matmul = kernel.kind == Kernel::kMatmul;
  const NodeId found = kernel.Find(is_matmul ? Node::kDot : Node::kAttend);
  if (found == kNoNode) return false;  // Folded away, which Verify reports.
  const Node& main = kernel.nodes[found];
  const uint64_t shared = kernel.nodes[main.operands[1]].axes |
                          kernel.nodes[main.operands[is_matmul ? 1 : 2]].axes;
  return ((shared >> axis) & 1) == 0;
}

bool MergeWithNext(Kernel& kernel, int axis) {
  const bool are_alike = IsFree(kernel, axis) && IsFree(kernel, axis + 1) &&
                         axis + 1 != kernel.outer_rank;
  if (!are_alike && !IsMoreRows(kernel, axis)) return false;
  const Expr width = kernel.extents[axis + 1];
  for (const Expr& expr : Expressions(kernel)) {
    const std::optional<Expr> inner = expr.Stride(axis + 1);
    if (width != 1 && (!inner || expr.Stride(axis) != *inner * width)) {
      return false;
    }
  }
  kernel = Splice(kernel, axis, 2, {kernel.extents[axis] * width},
                  [&](absl::Span<const Expr> merged) {
                    return width == 1 ? std::vector<Expr>{merged[0], 0}
                                      : std::vector<Expr>{0, merged[0]};
                  });
  return true;
}

bool Normalize(Kernel& kernel) {
  bool changed = false;
  while (SplitOneAxis(kernel)) changed = true;
  for (int axis = kernel.rank() - 1; axis >= 0; --axis) {
    if (kernel.extents[axis] != 1 || !IsFree(kernel, axis)) continue;
    kernel = Splice(kernel, axis, 1, {}, [](absl::Span<const Expr>) {
      return std::vector<Expr>(1);
    });
    changed = true;
  }
  // A scatter's order decides which of two colliding writes stays.
  if (kernel.kind <= Kernel::kScan) {
    changed |= SortAxes(kernel, 0, kernel.outer_rank);
    changed |= SortAxes(kernel, kernel.outer_rank, kernel.rank());
  }
  for (int axis = kernel.rank() - 2; axis >= 0; --axis) {
    changed |= MergeWithNext(kernel, axis);
  }
  return changed;
}

}  // namespace

absl::StatusOr<bool> NormalizeAxes(Compilation& compilation) {
  bool changed = false;
  for (Step& step : compilation.plan->steps) {
    if (step.kind == Step::kKernel) changed |= Normalize(step.kernel);
  }
  return changed;
}

}  // namespace sirocco
