#include <algorithm>

#include "compiler/fusion_support.h"
#include "compiler/passes.h"

namespace sirocco {
namespace {

// The position of `item`, which is appended if it is new.
template <typename T>
int Number(std::vector<T>& items, const T& item) {
  auto found = std::find(items.begin(), items.end(), item);
  if (found == items.end()) found = items.insert(found, item);
  return static_cast<int>(found - items.begin());
}

void Bind(const Plan& plan, Step& step) {
  std::vector<Expr> local_symbols;
  const auto localize = [&](const Expr& expr) {
    return expr.Substitute([&](const Atom& atom) -> std::optional<Expr> {
      if (atom.kind != Atom::kSymbol) return std::nullopt;
      const int id = Number(step.symbols, Expr::Symbol(atom.id, atom.range));
      Number(local_symbols, Expr::Symbol(id, atom.range));
      return local_symbols[id];
    });
  };
  KernelBuilder builder(step.kernel);
  for (Expr& extent : builder.kernel().extents) extent = localize(extent);
  if (auto& convolution = builder.kernel().convolution) {
    for (Shape& shape : convolution->shapes) {
      std::ranges::transform(shape, shape.begin(), localize);
    }
  }
  Kernel kernel = Rebuild(std::move(builder), step.kernel, {.expr = localize});

  const auto bind_buffer = [&](int& id) -> Kernel::Buffer& {
    const Buffer& buffer = plan.buffers[id];
    id = Number(step.buffers, id);
    if (id == std::ssize(kernel.buffers)) {
      kernel.buffers.push_back(
          {.dtype = buffer.type.dtype,
           .size = localize(buffer.size()),
           .is_input = buffer.home == Buffer::kInput ||
                       buffer.home == Buffer::kHostResult});
    }
    return kernel.buffers[id];
  };
  for (Node& node : kernel.nodes) {
    if (node.kind == Node::kLoad) bind_buffer(node.buffer).loaded = true;
    if (node.kind == Node::kCheck) node.fault = Number(step.faults, node.fault);
  }
  for (Store& store : kernel.stores) bind_buffer(store.buffer).stored = true;
  kernel.symbols = std::move(local_symbols);
  step.kernel = std::move(kernel);
}

}  // namespace

absl::StatusOr<bool> BindKernels(Compilation& compilation) {
  Plan& plan = *compilation.plan;
  std::erase_if(plan.steps, [](const Step& step) {
    return step.kind == Step::kKernel && step.kernel.OuterCount() == 0;
  });
  for (Step& step : plan.steps) {
    if (step.kind == Step::kKernel) Bind(plan, step);
  }
  return true;
}

}  // namespace sirocco
