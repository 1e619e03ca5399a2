// What a call needs from the framework that embeds Sirocco.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "symbolic/tensor_ref.h"

namespace sirocco {

class ParallelFor {
 public:
  virtual ~ParallelFor() = default;
  virtual int thread_count() const = 0;
  // Runs `worker` on the calling thread and on up to thread_count() - 1 others,
  // each with its own index below thread_count(), and returns when all have.
  // Workers claim their own tasks, so any one of them can finish the job.
  virtual void Run(absl::FunctionRef<void(int index)> worker) = 0;
};

// Every method is called on the thread that made the call, with no lock held.
class Host {
 public:
  virtual ~Host() = default;

  // Given a dtype, device and dense layout, sets `data` (aligned to 64 bytes)
  // and `owner`. Device memory is for use on Stream().
  virtual absl::Status Allocate(TensorRef& tensor) = 0;
  // Drops the reference that Allocate or Call handed over.
  virtual void Release(void* owner) = 0;
  // Runs a host call. Each result arrives with the dtype, device and layout
  // that it must have; the host sets `data` and `owner`, to memory that nothing
  // else writes. On failure no reference is handed over.
  virtual absl::Status Call(int64_t id, absl::Span<const CallArgument> operands,
                            absl::Span<TensorRef> results) = 0;
  // Delivers the outputs, each a layout over an input's or an allocation's
  // owner. The host takes its own reference to what it keeps.
  virtual absl::Status Return(absl::Span<const TensorRef> outputs) = 0;

  // Long CPU work always runs inside this, even with one thread, so a host can
  // let go of its own locks there.
  virtual ParallelFor& threads() = 0;
  // The caller's current CUstream on a device.
  virtual absl::StatusOr<void*> Stream(int device_index) = 0;
};

}  // namespace sirocco
