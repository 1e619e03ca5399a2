// How a device shows its launches to a profiler.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"

namespace sirocco {

// CLOCK_MONOTONIC, in nanoseconds.
inline int64_t Now() {
  return std::chrono::nanoseconds(
             std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

struct TimeSpan {
  int64_t start = 0;
  int64_t end = 0;
};

// When a GPU ran the launches of one run of a segment.
class LaunchTimes {
 public:
  virtual ~LaunchTimes() = default;
  // Waits for them, and gives an interval for each, on the clock of Now().
  virtual absl::StatusOr<std::vector<TimeSpan>> Read() = 0;
  // Launches with equal values ran one after another.
  virtual uint64_t stream() const = 0;
};

// Watches one run of a segment. Every method is called on the calling thread.
class LaunchObserver {
 public:
  virtual ~LaunchObserver() = default;

  // Around the run of each launch in turn, or on a GPU around its queueing.
  virtual void Begin() = 0;
  virtual void End() = 0;
  // Between those two: another thread took part. `thread` is the system's id.
  virtual void AddHelper(int64_t thread, TimeSpan interval) = 0;

  // If so, a GPU calls SetTimes after its last launch.
  virtual bool wants_times() const = 0;
  virtual void SetTimes(std::shared_ptr<LaunchTimes> times) = 0;
};

}  // namespace sirocco
