#include "runtime/cuda/segment.h"

#include <algorithm>
#include <utility>

#include "symbolic/status.h"

namespace sirocco {

CudaSegment::CudaSegment(std::vector<Launch> launches,
                         std::vector<bool> in_arena)
    : launches_(std::move(launches)), in_arena_(std::move(in_arena)) {
  for (const Launch& launch : launches_) {
    slots_.insert(slots_.end(), launch.buffers.begin(), launch.buffers.end());
  }
  std::ranges::sort(slots_);
  slots_.erase(std::unique(slots_.begin(), slots_.end()), slots_.end());
}

absl::StatusOr<std::shared_ptr<const CudaCommandList>> CudaSegment::CommandsFor(
    const CudaCommandList::Services& services,
    absl::Span<void* const> pointers) const {
  std::vector<int> misaligned;
  for (int slot : slots_) {
    if (IsMisaligned(pointers[slot])) misaligned.push_back(slot);
  }
  const auto serves = [](const SharedList* list) {
    return list != nullptr && !(*list)->is_refused();
  };
  if (const SharedList* list = aligned_; misaligned.empty() && serves(list)) {
    return *list;
  }

  const std::lock_guard lock(mutex_);
  SharedList* found = by_misaligned_slots_.Find(misaligned);
  const SharedList* known = misaligned.empty() ? aligned_.load() : found;
  if (serves(known)) return *known;
  SIROCCO_ASSIGN_OR_RETURN(
      SharedList list,
      CudaCommandList::Resolve(services, launches_, in_arena_, pointers));
  if (misaligned.empty()) {
    aligned_ = &ever_aligned_.emplace_front(list);
  } else if (found != nullptr) {
    *found = list;
  } else {
    by_misaligned_slots_.Insert(misaligned, list);
  }
  return list;
}

}  // namespace sirocco
