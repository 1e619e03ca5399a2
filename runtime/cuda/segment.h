// A GPU's Segment.
#pragma once

#include <atomic>
#include <forward_list>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/cuda/command_list.h"
#include "runtime/device.h"
#include "runtime/lru_map.h"

namespace sirocco {

class CudaSegment final : public Segment {
 public:
  CudaSegment(std::vector<Launch> launches, std::vector<bool> in_arena);

  // The commands for pointers that are aligned as these are. A list that has
  // been refused is replaced.
  absl::StatusOr<std::shared_ptr<const CudaCommandList>> CommandsFor(
      const CudaCommandList::Services& services,
      absl::Span<void* const> pointers) const;

 private:
  using SharedList = std::shared_ptr<const CudaCommandList>;

  std::vector<Launch> launches_;
  std::vector<bool> in_arena_;
  std::vector<int> slots_;  // Those that a launch uses.

  mutable std::mutex mutex_;
  // The latest of `ever_aligned_`. It is read with no lock, so none is dropped.
  mutable std::atomic<const SharedList*> aligned_ = nullptr;
  mutable std::forward_list<SharedList> ever_aligned_;
  mutable LruMap<std::vector<int>, SharedList> by_misaligned_slots_{16};
};

}  // namespace sirocco
