#include "runtime/profile/profile.h"

#include <cmath>
#include <utility>

#include "compiler/compiler.h"

namespace sirocco {
namespace {

Record ToRecord(const Event& end) {
  const bool is_kernel = end.kind == Event::kKernel;
  Label label{
      .kind = is_kernel ? kCodeGenerationKind : std::string(Name(end.kind)),
      .name = end.name,
      .details = {{"graph", end.graph}}};
  if (is_kernel) label.details.emplace_back("device", end.flags);
  if (end.failed) label.details.emplace_back("failed", "true");
  const int64_t time =
      std::chrono::nanoseconds(end.time.time_since_epoch()).count();
  return {.label = std::make_shared<Label>(std::move(label)),
          .track = end.thread,
          .interval = {time - std::llround(end.seconds * 1e9), time}};
}

}  // namespace

Profile::Profile(Runtime runtime)
    : runtime_(std::move(runtime)),
      listener_(runtime_.compiler().events().Subscribe(
          {}, [timeline = timeline_](const Event& event) {
            if (event.is_end) timeline->Add({ToRecord(event)});
          })) {
  runtime_.profiler().Change(
      [&](Watchers& watchers) { watchers.timelines.push_back(timeline_); });
}

void Profile::Detach() {
  runtime_.compiler().events().Unsubscribe(listener_);
  runtime_.profiler().Change(
      [&](Watchers& watchers) { std::erase(watchers.timelines, timeline_); });
}

absl::Status Profile::Stop() {
  Detach();
  return timeline_->Close();
}

absl::StatusOr<const Records*> Profile::records() const {
  if (const Records* records = timeline_->records()) return records;
  return absl::FailedPreconditionError(
      "the profile is still on; stop it first");
}

}  // namespace sirocco
