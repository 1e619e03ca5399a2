// Runs consecutive launches on the CPU's threads.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "kernels/cpu/cpu_kernel.h"
#include "runtime/cpu_device_memory.h"
#include "runtime/device.h"

namespace sirocco {

// The kernel of every launch in a CpuSegment.
struct CpuDeviceKernel : DeviceKernel {
  CpuSchedule schedule;
  std::vector<CpuFunction> functions;  // As in schedule.functions.
  std::shared_ptr<const void> code;    // Keeps them alive.
};

struct CpuAgenda;

class CpuSegment final : public Segment {
 public:
  explicit CpuSegment(std::vector<Launch> launches);
  ~CpuSegment() override;

  // `scratch` is the call's alone. Once it is large enough, and the thread
  // count has been seen before, nothing is allocated.
  absl::Status Run(absl::Span<void* const> pointers, Host& host,
                   PageBlock& scratch) const;
  // Cuts the work as Run does, but gathers the threads for each launch.
  absl::Status RunObserved(absl::Span<void* const> pointers, Host& host,
                           PageBlock& scratch, LaunchObserver& observer) const;

 private:
  const CpuAgenda& AgendaFor(int threads) const;
  // Sets `threads`, unless the work is too small to ask the host for them.
  const CpuAgenda& Choose(Host& host, ParallelFor*& threads) const;

  std::vector<Launch> launches_;
  std::vector<int> buffers_;  // Those of all launches, end to end.
  std::unique_ptr<const CpuAgenda> serial_;
  // A list that only grows, with an agenda for each larger thread count seen.
  mutable std::atomic<CpuAgenda*> threaded_ = nullptr;
};

}  // namespace sirocco
