#include <algorithm>
#include <cmath>

#include "compiler/passes.h"

namespace sirocco {
namespace {

struct Slot {
  int id;
  DeviceId device;
  double bytes;  // With the symbols at their hints.
};

// Takes the free slot that is nearest in size. Of equals it takes the one freed
// last, which is the likeliest to be in cache.
std::optional<Slot> TakeNearest(std::vector<Slot>& free, const Slot& wanted) {
  // Past this ratio, a small tenant keeps too much from a large one.
  constexpr double kMaxRatio = 8;
  constexpr ptrdiff_t kMaxCandidates = 64;
  auto best = free.end();
  double best_ratio = kMaxRatio;
  for (auto slot = free.end() - std::min(std::ssize(free), kMaxCandidates);
       slot != free.end(); ++slot) {
    const double ratio =
        std::max(slot->bytes / wanted.bytes, wanted.bytes / slot->bytes);
    if (slot->device != wanted.device || ratio > best_ratio) continue;
    best = slot;
    best_ratio = ratio;
  }
  if (best == free.end()) return std::nullopt;
  const Slot taken{best->id, best->device, std::max(best->bytes, wanted.bytes)};
  free.erase(best);
  return taken;
}

}  // namespace

absl::StatusOr<bool> PlanMemory(PassRun& run) {
  Plan& plan = *run.compilation().plan;
  SIROCCO_ASSIGN_OR_RETURN(const auto* analysis,
                           run.Get<std::vector<Lifetime>>(kLifetimes));
  const std::vector<Lifetime>& lifetimes = *analysis;
  plan.slot_count = 0;
  std::vector<std::vector<int>> born(plan.steps.size());
  for (int id = 0; id < std::ssize(plan.buffers); ++id) {
    plan.buffers[id].slot = -1;
    if (plan.buffers[id].home == Buffer::kArena && lifetimes[id].first >= 0) {
      born[lifetimes[id].first].push_back(id);
    }
  }
  std::vector<Slot> free;
  std::vector<std::vector<Slot>> freed_after(plan.steps.size());
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    for (const int id : born[step]) {
      Buffer& buffer = plan.buffers[id];
      const double elements = std::max<double>(buffer.size().Hint(), 1);
      const Slot fresh{plan.slot_count, buffer.type.device,
                       elements * ByteSize(buffer.type.dtype)};
      const Slot slot = TakeNearest(free, fresh).value_or(fresh);
      if (slot.id == fresh.id) ++plan.slot_count;
      buffer.slot = slot.id;
      freed_after[lifetimes[id].last].push_back(slot);
    }
    std::ranges::copy(freed_after[step], std::back_inserter(free));
  }
  return true;
}

}  // namespace sirocco
