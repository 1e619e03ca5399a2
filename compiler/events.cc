#include "compiler/events.h"

#include <unistd.h>

#include <array>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace sirocco {
namespace {

constexpr std::array<absl::string_view, 3> kKindNames = {"pipeline", "pass",
                                                         "kernel"};

}  // namespace

absl::string_view Name(Event::Kind kind) { return kKindNames[kind]; }

absl::StatusOr<Event::Kind> ParseEventKind(absl::string_view name) {
  for (size_t kind = 0; kind < kKindNames.size(); ++kind) {
    if (kKindNames[kind] == name) return static_cast<Event::Kind>(kind);
  }
  return absl::InvalidArgumentError(
      absl::StrCat("'", name, "' is not a kind of event; expected one of ",
                   absl::StrJoin(kKindNames, ", ")));
}

int64_t Events::Subscribe(std::optional<Event::Kind> kind, Listener listener) {
  auto shared = std::make_shared<const Listener>(std::move(listener));
  const std::scoped_lock lock(mutex_);
  subscriptions_[++last_id_] = {kind, shared};
  return last_id_;
}

void Events::Unsubscribe(int64_t id) {
  decltype(subscriptions_)::node_type removed;  // Outlives the lock.
  const std::scoped_lock lock(mutex_);
  removed = subscriptions_.extract(id);
}

absl::Status Events::Span(Event::Kind kind,
                          absl::FunctionRef<void(Event&)> describe,
                          absl::FunctionRef<absl::Status()> work) const {
  std::vector<std::shared_ptr<const Listener>> listeners;
  for (const Events* events = this; events; events = events->parent_) {
    const std::scoped_lock lock(events->mutex_);
    for (const auto& [id, wanted] : events->subscriptions_) {
      if (wanted.kind.value_or(kind) != kind) continue;
      listeners.push_back(wanted.listener);
    }
  }
  if (listeners.empty()) return work();

  Event event{.kind = kind, .thread = gettid()};
  describe(event);
  event.time = std::chrono::steady_clock::now();
  for (const auto& listener : listeners) (*listener)(event);
  const auto end = [&](bool failed) {
    event.is_end = true;
    event.failed = failed;
    const auto now = std::chrono::steady_clock::now();
    event.seconds = std::chrono::duration<double>(now - event.time).count();
    event.time = now;
    for (const auto& listener : listeners) (*listener)(event);
  };
  absl::Status status;
  try {
    status = work();
  } catch (...) {
    end(/*failed=*/true);
    throw;
  }
  end(!status.ok());
  return status;
}

void EventTimer::operator()(const Event& event) const {
  const std::scoped_lock lock(state_->mutex);
  int& depth = state_->depths[event.thread];
  depth += event.is_end ? -1 : 1;
  if (depth > 0) return;
  state_->depths.erase(event.thread);
  state_->seconds += event.seconds;
}

double EventTimer::seconds() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->seconds;
}

void EventRecorder::operator()(const Event& event) const {
  const std::scoped_lock lock(state_->mutex);
  state_->events.push_back(event);
}

std::vector<Event> EventRecorder::events() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->events;
}

std::string ChromeTrace(const std::vector<Event>& events) {
  using nlohmann::json;
  json records = json::array();
  for (const Event& event : events) {
    json arguments = {
        {"graph", event.graph}, {"flags", event.flags}, {"types", event.types}};
    if (event.is_end) arguments["failed"] = event.failed;
    const std::chrono::duration<double, std::micro> time =
        event.time.time_since_epoch();
    records.push_back({{"cat", std::string(Name(event.kind))},
                       {"pid", getpid()},
                       {"tid", event.thread},
                       {"ph", event.is_end ? "E" : "B"},
                       {"name", event.name},
                       {"args", std::move(arguments)},
                       {"ts", time.count()}});
  }
  return records.dump(-1, ' ', false, json::error_handler_t::replace) + "\n";
}

}  // namespace sirocco
