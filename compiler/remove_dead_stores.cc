#include <algorithm>

#include "compiler/fusion_support.h"
#include "compiler/passes.h"

namespace sirocco {
namespace {

auto CountChecks(const Kernel& kernel) {
  return std::ranges::count(kernel.nodes, Node::kCheck, &Node::kind);
}

}  // namespace

// A store that nothing reads stays if a check would go with it, since an op
// fails whether or not its result is used.
absl::StatusOr<bool> RemoveDeadStores(Compilation& compilation) {
  Plan& plan = *compilation.plan;
  std::vector<bool> is_live(plan.buffers.size());
  for (size_t id = 0; id < plan.buffers.size(); ++id) {
    is_live[id] = plan.buffers[id].home == Buffer::kInput;
  }
  for (const View& output : plan.outputs) is_live[output.buffer] = true;
  const auto is_dead = [&](const Store& store) {
    return !is_live[store.buffer];
  };

  bool changed = false;
  std::vector<Step> kept;
  for (auto step = plan.steps.rbegin(); step != plan.steps.rend(); ++step) {
    Kernel& kernel = step->kernel;
    const bool does_nothing =
        step->kind == Step::kTransfer
            ? !is_live[step->results[0]]
            : step->kind == Step::kKernel && CountChecks(kernel) == 0 &&
                  std::ranges::all_of(kernel.stores, is_dead);
    if (does_nothing) {
      changed = true;
      continue;
    }
    if (std::ranges::any_of(kernel.stores, is_dead)) {
      Kernel smaller = kernel;
      std::erase_if(smaller.stores, is_dead);
      smaller = Rebuild(KernelBuilder(smaller), smaller);
      if (CountChecks(smaller) == CountChecks(kernel) &&
          FindFlaw(plan, smaller).empty()) {
        kernel = std::move(smaller);
        changed = true;
      }
    }
    for (const int buffer : step->Reads()) is_live[buffer] = true;
    // A scatter builds on what its buffer holds.
    if (kernel.kind == Kernel::kScatter)
      is_live[kernel.stores[0].buffer] = true;
    kept.push_back(std::move(*step));
  }
  plan.steps.assign(std::make_move_iterator(kept.rbegin()),
                    std::make_move_iterator(kept.rend()));
  return changed;
}

}  // namespace sirocco
