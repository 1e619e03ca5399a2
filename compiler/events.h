// Spans of compile work, reported to listeners as they start and end.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace sirocco {

struct Event {
  enum Kind : uint8_t { kPipeline, kPass, kKernel };
  Kind kind = kPass;
  std::string name;
  std::string graph;  // Its name.
  std::string flags;  // A pass's kind, or a kernel's device.
  std::string types;  // Of the graph's inputs.

  bool is_end = false;
  bool failed = false;
  int64_t thread = 0;  // The system's id for the thread that did the work.
  std::chrono::steady_clock::time_point time;
  double seconds = 0;  // Since the start.
};

// "pipeline", "pass" or "kernel".
absl::string_view Name(Event::Kind kind);
absl::StatusOr<Event::Kind> ParseEventKind(absl::string_view name);

// Called on the threads that compile, and with no lock held.
using Listener = std::function<void(const Event&)>;

// Safe to use from many threads.
class Events {
 public:
  // Spans also reach the listeners of `parent`, which must outlive this.
  explicit Events(const Events* parent = nullptr) : parent_(parent) {}

  // Gives an id for Unsubscribe. With no kind, the listener hears every kind.
  int64_t Subscribe(std::optional<Event::Kind> kind, Listener listener);
  // A span that has started still reports its end.
  void Unsubscribe(int64_t id);

  // Runs `work` between a start and an end event, also if it fails or throws.
  // `describe` fills in the event, and is called only if someone listens.
  absl::Status Span(Event::Kind kind, absl::FunctionRef<void(Event&)> describe,
                    absl::FunctionRef<absl::Status()> work) const;

 private:
  struct Subscription {
    std::optional<Event::Kind> kind;
    std::shared_ptr<const Listener> listener;
  };

  const Events* parent_;
  mutable std::mutex mutex_;
  std::map<int64_t, Subscription> subscriptions_;
  int64_t last_id_ = 0;
};

class ScopedListener {
 public:
  ScopedListener(Events& events, std::optional<Event::Kind> kind,
                 Listener listener)
      : events_(events), id_(events.Subscribe(kind, std::move(listener))) {}
  ScopedListener(const ScopedListener&) = delete;
  ScopedListener& operator=(const ScopedListener&) = delete;
  ~ScopedListener() { events_.Unsubscribe(id_); }

 private:
  Events& events_;
  int64_t id_;
};

// A listener that adds up each thread's outermost spans. Copies share a total.
class EventTimer {
 public:
  void operator()(const Event& event) const;
  double seconds() const;

 private:
  struct State {
    std::mutex mutex;
    std::map<int64_t, int> depths;  // By thread.
    double seconds = 0;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

// A listener that keeps every event. Copies share them.
class EventRecorder {
 public:
  void operator()(const Event& event) const;
  std::vector<Event> events() const;

 private:
  struct State {
    std::mutex mutex;
    std::vector<Event> events;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

// JSON that chrome://tracing and Perfetto open.
std::string ChromeTrace(const std::vector<Event>& events);

}  // namespace sirocco
