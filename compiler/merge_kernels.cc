// One kernel, the host, keeps its domain. The other, the guest, is moved onto
// it through a link: a buffer that both access whole, each element at one
// point.
#include "compiler/merge_kernels.h"

#include <algorithm>

#include "compiler/fusion_support.h"

namespace sirocco {
namespace {

// The guest's axes in terms of the host's.
struct Placement {
  std::vector<Expr> axes;
  bool spans_inner_axes = false;  // For a pointwise guest's stores.
};

Expr FlatInnerPosition(const Kernel& kernel) {
  Expr position;
  for (int axis = kernel.outer_rank; axis < kernel.rank(); ++axis) {
    position = position * kernel.extents[axis] + kernel.Axis(axis);
  }
  return position;
}

// Whether each of the guest's rows falls on exactly one row of the host.
bool RowsLineUp(const Kernel& host, const Kernel& guest,
                const Placement& placement) {
  if (host.kind != Kernel::kLoops || host.OuterCount() != guest.OuterCount() ||
      host.InnerCount() != guest.InnerCount()) {
    return false;
  }
  for (int axis = 0; axis < guest.rank(); ++axis) {
    const uint64_t wrong_side =
        axis < guest.outer_rank ? host.inner_axes() : host.outer_axes();
    if ((placement.axes[axis].axes() & wrong_side) != 0) return false;
  }
  return true;
}

// Places a reader on the domain of the kernel that wrote `store`.
std::optional<Placement> PlaceReader(const Plan& plan, const Kernel& host,
                                     const Store& store, const Kernel& guest,
                                     const Node& load) {
  const Expr stored =
      host.OuterCount() * (store.per_inner_point ? host.InnerCount() : 1);
  if (guest.kind != Kernel::kLoops ||
      stored != plan.buffers[store.buffer].size()) {
    return std::nullopt;
  }
  const auto read = LayoutIfWhole(plan, guest, load.buffer, load.expr);
  if (!read) return std::nullopt;
  Placement placement{read->IndexAt(store.address), store.per_inner_point};

  // A row's result may be broadcast back along that row.
  Shape repeats = guest.extents;
  for (int axis = 0; axis < guest.rank(); ++axis) {
    if (load.expr.UsesAxis(axis)) repeats[axis] = 1;
  }
  if (Product(repeats) != 1) {
    if (host.kind != Kernel::kLoops || store.per_inner_point ||
        Product(repeats) != host.InnerCount()) {
      return std::nullopt;
    }
    const auto along =
        Layout::RowMajor(repeats).IndexAt(FlatInnerPosition(host));
    for (int axis = 0; axis < guest.rank(); ++axis) {
      placement.axes[axis] += along[axis];
    }
    placement.spans_inner_axes = true;
  }
  if (!guest.IsPointwise() && !RowsLineUp(host, guest, placement)) {
    return std::nullopt;
  }
  return placement;
}

// Places a pointwise writer on the domain of the kernel that does `load`.
std::optional<Placement> PlaceWriter(const Plan& plan, const Kernel& host,
                                     const Node& load, const Kernel& guest,
                                     const Store& store) {
  if (!guest.IsPointwise()) return std::nullopt;
  const auto written = LayoutIfWhole(plan, guest, store.buffer, store.address);
  const auto read = LayoutIfWhole(plan, host, load.buffer, load.expr);
  if (!written || !read) return std::nullopt;
  const bool spans_inner_axes = (load.axes & host.inner_axes()) != 0;
  if (spans_inner_axes && host.kind >= Kernel::kMatmul) return std::nullopt;
  const Expr points =
      host.OuterCount() * (spans_inner_axes ? host.InnerCount() : 1);
  if (points != read->ElementCount()) return std::nullopt;
  return Placement{written->IndexAt(load.expr), spans_inner_axes};
}

std::optional<Kernel> Combine(const Kernel& first, const Kernel& second,
                              bool first_is_host, const Placement& placement,
                              absl::FunctionRef<bool(int buffer)> is_needed) {
  KernelBuilder builder(first_is_host ? first : second);
  const auto import = [&](const Kernel& kernel, bool is_host,
                          std::function<NodeId(Node&)> on_node) {
    auto rewriting =
        is_host ? KernelBuilder::Rewriting() : WithAxes(placement.axes);
    rewriting.node = std::move(on_node);
    std::vector<Store> stores = builder.Import(kernel, rewriting);
    if (!is_host && kernel.IsPointwise()) {
      for (Store& store : stores)
        store.per_inner_point = placement.spans_inner_axes;
    }
    return stores;
  };
  std::vector<Store> stores = import(first, first_is_host, nullptr);
  const auto store_to = [&](int buffer) {
    return std::ranges::find(stores, buffer, &Store::buffer);
  };
  bool needs_another_point = false;
  const auto forward = [&](Node& node) {
    if (node.kind != Node::kLoad) return kNoNode;
    const auto store = store_to(node.buffer);
    if (store == stores.end()) return kNoNode;
    needs_another_point |=
        store->address != node.expr || !node.operands.empty();
    return store->value;
  };
  const std::vector<Store> later = import(second, !first_is_host, forward);
  if (needs_another_point) return std::nullopt;
  std::erase_if(stores,
                [&](const Store& store) { return !is_needed(store.buffer); });
  for (const Store& store : later) {
    const auto earlier = store_to(store.buffer);
    if (earlier != stores.end() && earlier->address == store.address) {
      stores.erase(earlier);
    }
    stores.push_back(store);
  }
  for (Store& store : stores) builder.AddStore(std::move(store));
  return std::move(builder).Finish();
}

// A // or % along n would turn an epilogue's vector accesses into gathers.
bool HasUnevenEpilogue(const Kernel& kernel) {
  if (kernel.kind < Kernel::kMatmul) return false;
  return std::ranges::any_of(kernel.stores, [&](const Store& store) {
    return !store.address.Stride(kernel.n_axis());
  });
}

}  // namespace

std::optional<Kernel> MergeKernels(
    const Plan& plan, const Target& target, const Kernel& first,
    const Kernel& second, absl::FunctionRef<bool(int buffer)> is_needed) {
  if (first.kind == Kernel::kScatter || second.kind == Kernel::kScatter ||
      first.convolution || second.convolution) {
    return std::nullopt;
  }
  for (const Store& store : first.stores) {
    for (const Node& load : second.nodes) {
      if (load.kind != Node::kLoad || load.buffer != store.buffer) continue;
      if (!load.operands.empty()) return std::nullopt;
      for (const bool first_is_host : {true, false}) {
        const std::optional<Placement> placement =
            first_is_host ? PlaceReader(plan, first, store, second, load)
                          : PlaceWriter(plan, second, load, first, store);
        if (!placement) continue;
        auto merged =
            Combine(first, second, first_is_host, *placement, is_needed);
        if (merged && IsViable(plan, *merged) && !HasUnevenEpilogue(*merged) &&
            target.Accepts(*merged)) {
          return merged;
        }
      }
    }
  }
  return std::nullopt;
}

}  // namespace sirocco
