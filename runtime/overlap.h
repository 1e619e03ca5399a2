// Finds the arguments of a call that may share memory.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "symbolic/tensor_ref.h"

namespace sirocco {

// Visits the positions of each two tensors whose ranges of addresses meet.
void ForEachOverlap(absl::Span<const CallArgument> arguments,
                    absl::FunctionRef<void(int, int)> visit);

}  // namespace sirocco
