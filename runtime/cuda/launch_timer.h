// Times a command list's launches with events.
#pragma once

#include "runtime/cuda/command_list.h"
#include "runtime/launch_observer.h"

namespace sirocco {

// Queues the list one launch at a time, with the context current. While the
// stream is capturing nothing runs, so nothing is timed.
absl::Status QueueObserved(const CudaCommandList& list,
                           const CudaBindings& bindings, CUstream stream,
                           bool is_capturing,
                           std::shared_ptr<CudaContext> context,
                           LaunchObserver& observer);

}  // namespace sirocco
