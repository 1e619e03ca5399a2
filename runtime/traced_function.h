// A host's function, recorded when needed and otherwise replayed.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/program_cache.h"
#include "runtime/tracer.h"
#include "runtime/variant.h"

namespace sirocco {

// Every method is safe to call from many threads.
class TracedFunction {
 public:
  TracedFunction(std::shared_ptr<ProgramCache> programs, HostFunction function,
                 size_t max_variants)
      : programs_(std::move(programs)),
        function_(std::move(function)),
        max_variants_(max_variants) {}

  // Each piece runs once at most. If a guard fails after a break, the body runs
  // from its start, but passes over the pieces that have run.
  absl::Status Call(absl::Span<const CallArgument> arguments,
                    absl::Span<const Context> contexts, RetainingHost& host);

  const HostFunction& function() const { return function_; }
  int64_t recording_count() const { return recording_count_; }
  size_t variant_count() const { return Snapshot()->size(); }
  // The graphs of the variant that was used last.
  std::string ToString() const;

  // The oldest first. A list is never changed once calls can see it.
  using Variants = std::vector<std::shared_ptr<const Variant>>;
  using VariantsRef = std::shared_ptr<const Variants>;
  VariantsRef Snapshot() const;

 private:
  VariantsRef Publish(Variants variants);
  // Leaves the frame on a variant that fits, which is one of those returned.
  absl::StatusOr<VariantsRef> Extend(Frame& frame,
                                     absl::Span<const Context> contexts);
  absl::StatusOr<VariantsRef> Record(Frame& frame,
                                     absl::Span<const Context> contexts,
                                     Variants variants);

  const std::shared_ptr<ProgramCache> programs_;
  const HostFunction function_;
  const size_t max_variants_;

  mutable std::mutex variants_mutex_;  // Held only to copy the pointer.
  VariantsRef variants_ = std::make_shared<Variants>();
  std::atomic<int64_t> clock_ = 0;

  std::mutex recording_mutex_;
  std::atomic<std::thread::id> recorder_;
  std::atomic<int64_t> recording_count_ = 0;
};

}  // namespace sirocco
