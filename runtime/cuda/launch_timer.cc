#include "runtime/cuda/launch_timer.h"

#include <cmath>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

// An event before and an event after each launch.
class EventTimes final : public LaunchTimes {
 public:
  explicit EventTimes(std::shared_ptr<CudaContext> context)
      : context_(std::move(context)), driver_(context_->driver()) {}
  EventTimes(const EventTimes&) = delete;
  EventTimes& operator=(const EventTimes&) = delete;
  ~EventTimes() override {
    context_->Release([&] {
      for (CUevent event : events_) driver_.cuEventDestroy(event);
    });
  }

  // Makes every event beforehand, which keeps that work out of the times.
  absl::Status Prepare(CUstream stream, size_t launches) {
    SIROCCO_RETURN_IF_ERROR(Check(driver_.cuStreamGetId(stream, &stream_)));
    while (events_.size() < 2 * launches) {
      CUevent event = nullptr;
      SIROCCO_RETURN_IF_ERROR(
          Check(driver_.cuEventCreate(&event, CU_EVENT_DEFAULT)));
      events_.push_back(event);
    }
    return absl::OkStatus();
  }

  absl::Status Mark(CUstream stream) {
    return Check(driver_.cuEventRecord(events_[marks_++], stream));
  }

  uint64_t stream() const override { return stream_; }

  absl::StatusOr<std::vector<TimeSpan>> Read() override {
    SIROCCO_RETURN_IF_ERROR(context_->CheckNotForked());
    const CudaContext::RelaxedScope scope(*context_);
    SIROCCO_RETURN_IF_ERROR(Check(driver_.cuEventSynchronize(events_.back())));
    SIROCCO_ASSIGN_OR_RETURN(const int64_t first, TimeOfFirstEvent());
    std::vector<TimeSpan> spans;
    for (size_t i = 0; i < events_.size(); i += 2) {
      SIROCCO_ASSIGN_OR_RETURN(const int64_t offset,
                               Between(events_[0], events_[i]));
      SIROCCO_ASSIGN_OR_RETURN(const int64_t length,
                               Between(events_[i], events_[i + 1]));
      spans.push_back({first + offset, first + offset + length});
    }
    return spans;
  }

 private:
  absl::Status Check(CUresult result) const {
    return driver_.Check(result, "time a kernel");
  }

  absl::StatusOr<int64_t> Between(CUevent from, CUevent to) const {
    float milliseconds = 0;
    SIROCCO_RETURN_IF_ERROR(
        Check(driver_.cuEventElapsedTime(&milliseconds, from, to)));
    return std::llround(milliseconds * 1e6);
  }

  // An event on an idle stream happens at once, which ties the two clocks.
  absl::StatusOr<int64_t> TimeOfFirstEvent() const {
    CUstream idle = nullptr;
    SIROCCO_RETURN_IF_ERROR(
        Check(driver_.cuStreamCreate(&idle, CU_STREAM_NON_BLOCKING)));
    const absl::Cleanup end_stream = [&] { driver_.cuStreamDestroy(idle); };
    CUevent present = nullptr;
    SIROCCO_RETURN_IF_ERROR(
        Check(driver_.cuEventCreate(&present, CU_EVENT_DEFAULT)));
    const absl::Cleanup end_event = [&] { driver_.cuEventDestroy(present); };
    SIROCCO_RETURN_IF_ERROR(Check(driver_.cuEventRecord(present, idle)));
    SIROCCO_RETURN_IF_ERROR(Check(driver_.cuEventSynchronize(present)));
    const int64_t now = Now();
    SIROCCO_ASSIGN_OR_RETURN(const int64_t age, Between(events_[0], present));
    return now - age;
  }

  std::shared_ptr<CudaContext> context_;
  const CudaDriver& driver_;
  unsigned long long stream_ = 0;  // NOLINT(google-runtime-int): the driver's.
  std::vector<CUevent> events_;
  size_t marks_ = 0;
};

}  // namespace

absl::Status QueueObserved(int count,
                           absl::FunctionRef<absl::Status(int)> queue,
                           CUstream stream, bool is_capturing,
                           std::shared_ptr<CudaContext> context,
                           LaunchObserver& observer) {
  std::shared_ptr<EventTimes> times;
  if (observer.wants_times() && !is_capturing) {
    times = std::make_shared<EventTimes>(std::move(context));
    SIROCCO_RETURN_IF_ERROR(times->Prepare(stream, count));
  }
  for (int launch = 0; launch < count; ++launch) {
    observer.Begin();
    const absl::Cleanup done = [&] { observer.End(); };
    if (times) SIROCCO_RETURN_IF_ERROR(times->Mark(stream));
    SIROCCO_RETURN_IF_ERROR(queue(launch));
    if (times) SIROCCO_RETURN_IF_ERROR(times->Mark(stream));
  }
  if (times) observer.SetTimes(std::move(times));
  return absl::OkStatus();
}

}  // namespace sirocco
