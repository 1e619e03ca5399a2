#include <algorithm>
#include <numeric>

#include "absl/container/flat_hash_map.h"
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

// Where the one store of a pointwise step starts.
std::optional<Expr> StartOfPiece(const Step& step) {
  if (step.kind != Step::kKernel || !step.kernel.IsPointwise() ||
      step.kernel.stores.size() != 1) {
    return std::nullopt;
  }
  const std::optional<Layout> layout =
      LayoutOfAddress(step.kernel, step.kernel.stores[0].address);
  return layout ? std::optional(layout->offset) : std::nullopt;
}

// Steps that fill parts of one shape in one buffer, as those of a
// concatenation do. Told where to start at launch, they can share a kernel.
class Pieces {
 public:
  explicit Pieces(Plan& plan) {
    for (Step& step : plan.steps) {
      const std::optional<Expr> start = StartOfPiece(step);
      if (!start || !ProvablyNonNegative(*start)) continue;
      Family& family =
          families_[{step.kernel.stores[0].buffer, step.kernel.extents}];
      family.steps.push_back({&step, *start});
      family.alignment = std::gcd(family.alignment, start->Hint());
    }
  }

  // Call it once the steps are bound.
  void PassStartsAtLaunch() {
    constexpr size_t kFewestPieces = 3;
    for (auto& [key, family] : families_) {
      if (family.steps.size() < kFewestPieces) continue;
      for (auto& [step, start] : family.steps) {
        Kernel& kernel = step->kernel;
        const int id = static_cast<int>(kernel.symbols.size());
        kernel.symbols.push_back(Expr::Symbol(id, {.hint = family.alignment}));
        step->symbols.push_back(start);
        kernel.stores[0].address +=
            kernel.symbols[id] - StartOfPiece(*step).value_or(0);
      }
    }
  }

 private:
  struct Family {
    std::vector<std::pair<Step*, Expr>> steps;  // With their starts.
    int64_t alignment = 16;  // A GPU's widest access, in the least elements.
  };

  absl::flat_hash_map<std::pair<int, std::vector<Expr>>, Family> families_;
};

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
  Pieces pieces(plan);
  for (Step& step : plan.steps) {
    if (step.kind == Step::kKernel) Bind(plan, step);
  }
  pieces.PassStartsAtLaunch();
  return true;
}

}  // namespace sirocco
