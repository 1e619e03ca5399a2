// Keeps a plan's folded buffers from call to call.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/bound_plan.h"

namespace sirocco {

// Safe to use from many threads. One program may serve many sets of weights,
// such as those of equal layers, so there is an entry for each.
class FoldedResults {
 public:
  // The plan's number for each buffer, and its memory.
  using Buffers = std::vector<std::pair<int, void*>>;
  // The first call with some fixed inputs must run every step.
  using Call = absl::FunctionRef<absl::Status(const Buffers&, bool is_first)>;

  // `loaded` must outlive this.
  explicit FoldedResults(const LoadedPlan& loaded);

  bool empty() const { return places_.empty(); }
  // By step, whether it serves only to make folded buffers.
  const std::vector<bool>& folded_steps() const { return folded_steps_; }

  absl::Status Run(absl::Span<const CallArgument> arguments, Host& host,
                   Call call) const;

 private:
  struct Entry {
    std::vector<const void*> addresses;         // Of the fixed inputs.
    std::vector<std::shared_ptr<void>> memory;  // By device.
    Buffers buffers;
  };

  // Null unless a call with the same fixed inputs has been kept.
  std::shared_ptr<const Entry> Find(
      absl::Span<const CallArgument> arguments) const;
  absl::StatusOr<std::shared_ptr<const Entry>> Allocate(
      absl::Span<const CallArgument> arguments) const;
  // Waits for the devices first, since a later call may use another stream.
  absl::Status Keep(std::shared_ptr<const Entry> entry, Host& host) const;

  const LoadedPlan& loaded_;
  std::vector<int> fixed_inputs_;
  std::vector<BoundPlan::Place> places_;
  std::vector<int64_t> bytes_;  // By device.
  std::vector<bool> folded_steps_;
  mutable std::mutex mutex_;
  mutable std::list<std::shared_ptr<const Entry>> entries_;  // Last used first.
};

}  // namespace sirocco
