// Spreads launches over a few lanes, so that a graph runs those side by side
// that touch no memory in common.
#pragma once

#include <array>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "runtime/device.h"

namespace sirocco {

class CudaLanes {
 public:
  static constexpr int kCount = 4;

  struct Place {
    int lane = 0;  // Launches of one lane run in order.
    // The launches that it must wait for, none of which implies another.
    absl::InlinedVector<int, 2> follows;
  };

  // Launches are numbered in the order in which they are added. One that names
  // no memory may touch any.
  Place Add(absl::Span<const Launch::Access> accesses, bool needs_first_lane);

 private:
  // For each lane, the last of its launches that something comes after, or -1.
  using Clock = std::array<int, kCount>;
  static constexpr Clock kStart = {-1, -1, -1, -1};
  struct Memory {
    Clock written = kStart;
    Clock touched = kStart;
  };

  static void Join(const Clock& other, Clock& clock);
  int ChooseLane(const Clock& needed) const;

  std::vector<Clock> clocks_;  // By launch, itself included.
  Clock last_ = kStart;
  Clock barrier_ = kStart;
  absl::flat_hash_map<int, Memory> memories_;
};

}  // namespace sirocco
