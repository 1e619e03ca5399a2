// A segment's launches, resolved to calls of the driver and the libraries.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/cuda/context.h"
#include "runtime/cuda/fault_log.h"
#include "runtime/cuda/lanes.h"
#include "runtime/cuda/libraries.h"
#include "runtime/cuda/loaded_kernel.h"
#include "runtime/device.h"

namespace sirocco {

// Where a call's memory lies. A slot is a position in `pointers`.
struct CudaBindings {
  absl::Span<void* const> pointers;
  void* scratch = nullptr;
};

inline bool IsMisaligned(const void* pointer) {
  return DeviceAddress(pointer) % kFullAlignment != 0;
}

// Serves every call whose pointers are misaligned in the same slots. Many
// threads may run it at once, with the context current.
class CudaCommandList {
 public:
  struct Services {
    std::shared_ptr<CudaContext> context;
    std::shared_ptr<CudaFaultLog> faults;
    std::shared_ptr<CudaLibraries> libraries;
  };

  struct Command {
    // The slots that it uses and that may differ between calls.
    std::vector<int> moving_slots;
    // The commands that it waits for in a graph.
    absl::InlinedVector<int, 2> follows;
    int64_t scratch_offset = 0;  // Each lane has scratch of its own.

    // A kernel of ours.
    CUfunction function = nullptr;
    std::array<unsigned, 3> blocks = {};
    unsigned threads = 0;
    std::vector<int> buffer_slots;
    std::vector<int64_t> constants;  // The parameters after the scratch.

    // Or a library's call. Its operands' `buffer` is a slot, or kScratch.
    std::shared_ptr<CudaLibraryPlan> library;
    PerOperand<std::optional<CudaOperand>> operands;
    int64_t workspace_offset = 0;  // In the scratch.
  };

  static absl::StatusOr<std::shared_ptr<const CudaCommandList>> Resolve(
      const Services& services, absl::Span<const Launch> launches,
      const std::vector<bool>& in_arena, absl::Span<void* const> pointers);

  CudaContext& context() const { return *context_; }
  const std::vector<Command>& commands() const { return commands_; }
  int size() const { return static_cast<int>(commands_.size()); }
  int launch_count() const { return static_cast<int>(launch_ends_.size()); }
  int64_t scratch_bytes() const { return scratch_bytes_; }
  // Whether a call has queued it to the end, so that its libraries work.
  bool has_run() const { return has_run_; }
  void NoteRun() const { has_run_ = true; }
  // Whether a library has failed, so that the launches must be resolved anew.
  bool is_refused() const { return is_refused_; }

  // Queues a launch's commands. If its library fails, the list is refused, and
  // the launch has written only its scratch.
  absl::Status QueueLaunch(int launch, bool may_start_early,
                           const CudaBindings& bindings, CUstream stream) const;
  // Queues commands `begin` to `end`, one by one.
  absl::Status Queue(int begin, int end, const CudaBindings& bindings,
                     CUstream stream) const;
  // Queues one. If it `follows_another` of the list, it may start early.
  absl::Status QueueOne(int index, bool follows_another,
                        const CudaBindings& bindings, CUstream stream) const;
  // Gives new bindings to a graph's node that runs kernel `index`.
  absl::Status Patch(int index, const CudaBindings& bindings, CUgraphExec graph,
                     CUgraphNode node) const;

 private:
  class Resolver;
  bool FollowsGeneratedKernel(int index) const;
  void SpreadOverLanes(absl::Span<const Launch> launches,
                       absl::Span<const int64_t> scratch_bytes);
  CudaCommandList() = default;

  std::shared_ptr<CudaContext> context_;
  std::vector<Command> commands_;
  std::vector<int> launch_ends_;  // Where the commands of each launch end.
  int64_t scratch_bytes_ = 0;
  std::vector<std::shared_ptr<const void>> needs_;  // Kernels and fault tags.
  mutable std::atomic<bool> has_run_ = false;
  mutable std::atomic<bool> is_refused_ = false;
};

}  // namespace sirocco
