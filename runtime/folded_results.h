// Keeps a plan's folded buffers from call to call.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/bound_plan.h"
#include "runtime/lru_map.h"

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
  // Drops the entries that have a fixed input at one of the addresses.
  void Forget(absl::Span<const void* const> addresses) const;

 private:
  using Addresses = absl::InlinedVector<const void*, 32>;  // By fixed input.
  struct Entry {
    std::vector<std::shared_ptr<void>> memory;  // By device.
    Buffers buffers;
  };

  absl::StatusOr<std::shared_ptr<const Entry>> Allocate() const;
  // Waits until the entry is written, since a later call may use another
  // stream.
  absl::Status Await(const Entry& entry, Host& host) const;

  const LoadedPlan& loaded_;
  std::vector<int> fixed_inputs_;
  std::vector<BoundPlan::Place> places_;
  std::vector<int64_t> bytes_;  // By device.
  std::vector<bool> folded_steps_;
  mutable SharedLruMap<Addresses, const Entry> entries_;
};

}  // namespace sirocco
