#include <algorithm>
#include <numeric>

#include "compiler/fusion_support.h"
#include "compiler/passes.h"

namespace sirocco {
namespace {

struct WholeCopy {
  int from;
  int to;
};

std::optional<WholeCopy> AsWholeCopy(const Plan& plan, const Step& step) {
  const Kernel& kernel = step.kernel;
  if (!kernel.IsPointwise() || kernel.nodes.size() != 1 ||
      kernel.stores.size() != 1) {
    return std::nullopt;
  }
  const Node& load = kernel.nodes[0];
  const Store& store = kernel.stores[0];
  if (load.kind != Node::kLoad || load.expr != store.address ||
      !LayoutIfWhole(plan, kernel, load.buffer, load.expr) ||
      !LayoutIfWhole(plan, kernel, store.buffer, store.address)) {
    return std::nullopt;
  }
  return WholeCopy{load.buffer, store.buffer};
}

// The steps that touch a buffer or any alias of it, in order.
struct History {
  std::vector<int> touches;
  int last_write = -1;
};

std::vector<History> Histories(const Plan& plan,
                               const std::vector<StepFootprint>& footprints) {
  std::vector<History> histories(plan.buffers.size());
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    const StepFootprint& footprint = footprints[index];
    for (const int alias : footprint.reads) {
      histories[alias].touches.push_back(index);
    }
    for (const int alias : footprint.writes) {
      histories[alias].touches.push_back(index);
      histories[alias].last_write = index;
    }
  }
  return histories;
}

}  // namespace

absl::StatusOr<bool> RestoreInPlaceWrites(PassRun& run) {
  Plan& plan = *run.compilation().plan;
  SIROCCO_ASSIGN_OR_RETURN(const auto* footprints,
                           run.Get<std::vector<StepFootprint>>(kFootprints));
  const std::vector<History> histories = Histories(plan, *footprints);
  std::vector<int> renamed(plan.buffers.size());
  std::iota(renamed.begin(), renamed.end(), 0);
  std::vector<bool> is_dropped(plan.steps.size());
  for (int back = 0; back < std::ssize(plan.steps); ++back) {
    const std::optional<WholeCopy> copy_back =
        AsWholeCopy(plan, plan.steps[back]);
    if (!copy_back) continue;
    const auto [work, input] = *copy_back;
    if (plan.buffers[input].home != Buffer::kInput ||
        plan.buffers[work].home != Buffer::kArena) {
      continue;
    }
    const int out = histories[work].touches.front();
    const std::optional<WholeCopy> copy_out =
        AsWholeCopy(plan, plan.steps[out]);
    if (!copy_out || copy_out->from != input) continue;
    // Nothing may see the input between the copies, or make the two differ
    // afterwards.
    const History& of_input = histories[plan.buffers[input].alias];
    if (*std::ranges::upper_bound(of_input.touches, out) != back ||
        of_input.last_write != back || histories[work].last_write > back) {
      continue;
    }
    // A guard that fails must find the input unchanged.
    if (std::any_of(footprints->begin() + out, footprints->begin() + back,
                    [](const StepFootprint& step) { return step.is_guard; })) {
      continue;
    }
    renamed[work] = input;
    is_dropped[out] = is_dropped[back] = true;
  }

  std::vector<Step> kept;
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    if (is_dropped[index]) continue;
    RenameBuffers(renamed, kept.emplace_back(std::move(plan.steps[index])));
  }
  const bool changed = kept.size() != plan.steps.size();
  plan.steps = std::move(kept);
  return changed;
}

}  // namespace sirocco
