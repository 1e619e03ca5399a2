#include "runtime/cuda/lanes.h"

#include <algorithm>

namespace sirocco {

void CudaLanes::Join(const Clock& other, Clock& clock) {
  for (int lane = 0; lane < kCount; ++lane)
    clock[lane] = std::max(clock[lane], other[lane]);
}

// Best is the lane of the latest launch that it waits for anyway. Otherwise it
// is the lane that was last used longest ago.
int CudaLanes::ChooseLane(const Clock& needed) const {
  int best = -1;
  for (int lane = 0; lane < kCount; ++lane) {
    if (needed[lane] == last_[lane] && (best < 0 || last_[lane] > last_[best]))
      best = lane;
  }
  return best >= 0 ? best
                   : static_cast<int>(std::ranges::min_element(last_) -
                                      last_.begin());
}

CudaLanes::Place CudaLanes::Add(absl::Span<const Launch::Access> accesses,
                                bool needs_first_lane) {
  Clock needed = accesses.empty() ? last_ : barrier_;
  for (const Launch::Access& access : accesses) {
    const Memory& memory = memories_[access.memory];
    Join(access.writes ? memory.touched : memory.written, needed);
  }
  Place place{.lane = needs_first_lane ? 0 : ChooseLane(needed)};
  if (last_[place.lane] >= 0) Join(clocks_[last_[place.lane]], needed);

  Clock covered = kStart;
  while (covered != needed) {
    int latest = -1;
    for (int lane = 0; lane < kCount; ++lane) {
      if (covered[lane] < needed[lane]) latest = std::max(latest, needed[lane]);
    }
    place.follows.push_back(latest);
    Join(clocks_[latest], covered);
  }

  needed[place.lane] = last_[place.lane] = static_cast<int>(clocks_.size());
  clocks_.push_back(needed);
  if (accesses.empty()) barrier_ = needed;
  for (const Launch::Access& access : accesses) {
    Memory& memory = memories_[access.memory];
    Join(needed, memory.touched);
    if (access.writes) memory.written = needed;
  }
  return place;
}

}  // namespace sirocco
