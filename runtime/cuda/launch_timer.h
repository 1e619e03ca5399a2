// Times launches with events.
#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "runtime/cuda/context.h"
#include "runtime/launch_observer.h"

namespace sirocco {

// Has `queue` put each of `count` launches on the stream, with the context
// current. While the stream is capturing nothing runs, so nothing is timed.
absl::Status QueueObserved(int count,
                           absl::FunctionRef<absl::Status(int)> queue,
                           CUstream stream, bool is_capturing,
                           std::shared_ptr<CudaContext> context,
                           LaunchObserver& observer);

}  // namespace sirocco
