// Hands what a runtime does to whoever is watching.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "runtime/profile/record.h"

namespace sirocco {

// Shows kernels to another profiler.
class Ranges {
 public:
  virtual ~Ranges() = default;
  virtual void* Begin(const std::string& kernel) const = 0;
  virtual void End(void* range) const = 0;
};

// One run of a segment on a GPU, which may not have happened yet.
struct QueuedLaunches {
  std::vector<LabelRef> labels;
  std::shared_ptr<LaunchTimes> times;
};

// The records of one profile. Safe to use from many threads.
class Timeline {
 public:
  // Does nothing once it is closed.
  void Add(absl::Span<const Record> records,
           absl::Span<const QueuedLaunches> queued = {});
  // Waits for what was queued.
  absl::Status Close();
  // Null until it is closed.
  const Records* records() const;

 private:
  mutable std::mutex mutex_;
  Records records_{.interval = {.start = Now()}};
  std::vector<QueuedLaunches> queued_;
  bool is_closed_ = false;
};

// Never changed once a call can see it.
struct Watchers {
  std::vector<std::shared_ptr<Timeline>> timelines;
  std::shared_ptr<const Ranges> host_ranges;
  std::shared_ptr<const Ranges> nvtx_ranges;
};

// Safe to use from many threads.
class Profiler {
 public:
  // All that a call pays when nobody watches.
  bool is_watched() const {
    return is_watched_.load(std::memory_order_relaxed);
  }
  bool has_timelines() const {
    return has_timelines_.load(std::memory_order_relaxed);
  }
  std::shared_ptr<const Watchers> watchers() const;
  void Change(const std::function<void(Watchers&)>& edit);

  // On the calling thread. A span ends now.
  void AddSpan(Label label, int64_t start) const;
  void AddInstant(Label label) const;

 private:
  void Add(Label label, Record::Role role, TimeSpan interval) const;

  std::atomic<bool> is_watched_ = false;
  std::atomic<bool> has_timelines_ = false;
  mutable std::mutex mutex_;
  std::shared_ptr<const Watchers> watchers_ = std::make_shared<Watchers>();
};

}  // namespace sirocco
