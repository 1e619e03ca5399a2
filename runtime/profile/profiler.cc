#include "runtime/profile/profiler.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "symbolic/status.h"

namespace sirocco {
namespace {

// A trace of this many is about as large as viewers can open.
constexpr size_t kMaxRecords = 1'000'000;

absl::Status ReadTimes(absl::Span<const QueuedLaunches> queued,
                       std::vector<Record>& records) {
  std::map<std::pair<DeviceId, int64_t>, int64_t> ends;
  for (const auto& [labels, times] : queued) {
    SIROCCO_ASSIGN_OR_RETURN(const auto intervals, times->Read());
    const auto stream = static_cast<int64_t>(times->stream());
    int64_t& end = ends[{labels[0]->device, stream}];
    for (size_t i = 0; i < intervals.size(); ++i) {
      // The two clocks agree only to microseconds.
      const int64_t start = std::max(end, intervals[i].start);
      end = start + intervals[i].end - intervals[i].start;
      records.push_back({labels[i], Record::kOnGpu, stream, {start, end}});
    }
  }
  return absl::OkStatus();
}

}  // namespace

void Timeline::Add(absl::Span<const Record> records,
                   absl::Span<const QueuedLaunches> queued) {
  const std::scoped_lock lock(mutex_);
  if (is_closed_) return;
  if (records_.list.size() + records.size() > kMaxRecords) {
    records_.dropped += std::ssize(records);
    return;
  }
  records_.list.insert(records_.list.end(), records.begin(), records.end());
  queued_.insert(queued_.end(), queued.begin(), queued.end());
}

absl::Status Timeline::Close() {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(is_closed_, true)) return absl::OkStatus();
  records_.interval.end = Now();
  return ReadTimes(std::exchange(queued_, {}), records_.list);
}

const Records* Timeline::records() const {
  const std::scoped_lock lock(mutex_);
  return is_closed_ ? &records_ : nullptr;
}

std::shared_ptr<const Watchers> Profiler::watchers() const {
  const std::scoped_lock lock(mutex_);
  return watchers_;
}

void Profiler::Change(const std::function<void(Watchers&)>& edit) {
  std::shared_ptr<const Watchers> stale;  // Destroyed after the lock is let go.
  const std::scoped_lock lock(mutex_);
  auto fresh = std::make_shared<Watchers>(*watchers_);
  edit(*fresh);
  has_timelines_ = !fresh->timelines.empty();
  is_watched_ = has_timelines_ || fresh->host_ranges || fresh->nvtx_ranges;
  stale = std::exchange(watchers_, std::move(fresh));
}

void Profiler::AddSpan(Label label, int64_t start) const {
  const int64_t now = Now();
  Add(std::move(label), Record::kSpan, {std::min(start, now), now});
}

void Profiler::AddInstant(Label label) const {
  const int64_t now = Now();
  Add(std::move(label), Record::kInstant, {now, now});
}

void Profiler::Add(Label label, Record::Role role, TimeSpan interval) const {
  if (!has_timelines()) return;
  const Record record{std::make_shared<Label>(std::move(label)), role, gettid(),
                      interval};
  const std::shared_ptr<const Watchers> current = watchers();
  for (const auto& timeline : current->timelines) timeline->Add({record});
}

}  // namespace sirocco
