// Compiles each distinct graph once, and keeps the programs last used.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "runtime/lru_map.h"
#include "runtime/program.h"

namespace sirocco {

using ProgramRef = std::shared_ptr<const Program>;

// Safe to call from many threads. Graphs share a program if they have the same
// structure, which covers devices and fast math, and the same origins, which
// errors and profiles cite. The runtime fixes the target of each device.
class ProgramCache {
 public:
  explicit ProgramCache(Runtime runtime, int64_t capacity = 256)
      : runtime_(std::move(runtime)), entries_(capacity) {}

  // Waits if another thread is compiling the same graph. No failure is kept.
  absl::StatusOr<ProgramRef> Get(Graph graph);
  // For when the runtime's passes or rules change.
  void Clear() { entries_.Clear(); }
  Runtime& runtime() { return runtime_; }

 private:
  struct Entry {
    std::mutex compiling;
    ProgramRef program;
  };

  Runtime runtime_;
  SharedLruMap<std::string, Entry> entries_;
};

// A graph that compiles when it is first run, on any number of threads.
class Callable {
 public:
  Callable(std::shared_ptr<ProgramCache> programs, Graph graph)
      : programs_(std::move(programs)),
        graph_(std::make_shared<Graph>(std::move(graph))) {}

  const GraphRef& graph() const { return graph_; }
  int64_t operation_count() const { return OperationCount(*graph_); }
  // An empty graph is never compiled.
  absl::Status Run(absl::Span<const CallArgument> arguments, Host& host);

 private:
  std::shared_ptr<ProgramCache> programs_;
  GraphRef graph_;
  std::mutex compiling_;
  std::atomic<bool> is_compiled_ = false;
  ProgramRef program_;
};

}  // namespace sirocco
