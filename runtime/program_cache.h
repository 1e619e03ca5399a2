// Compiles each distinct graph once, and keeps the programs last used.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "runtime/program.h"

namespace sirocco {

using ProgramRef = std::shared_ptr<const Program>;

// Safe to call from many threads. A graph's structure covers its devices and
// fast math, and the runtime fixes the target of each device.
class ProgramCache {
 public:
  explicit ProgramCache(Runtime runtime, size_t capacity = 256)
      : runtime_(std::move(runtime)), capacity_(capacity) {}

  // Waits if another thread is compiling the same graph. No failure is kept.
  absl::StatusOr<ProgramRef> Get(Graph graph);
  // For when the runtime's passes or rules change.
  void Clear();
  Runtime& runtime() { return runtime_; }

 private:
  struct Entry {
    int64_t last_used = 0;
    std::mutex compiling;
    ProgramRef program;
  };
  using Entries = absl::flat_hash_map<std::string, std::shared_ptr<Entry>>;

  std::shared_ptr<Entry> Find(const std::string& key);

  Runtime runtime_;
  const size_t capacity_;
  std::mutex mutex_;
  Entries entries_;
  int64_t clock_ = 0;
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
