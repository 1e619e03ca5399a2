// Puts two kernels on one domain.
#pragma once

#include <optional>

#include "compiler/plan.h"
#include "compiler/target.h"

namespace sirocco {

// One kernel that does `first` and then `second`, which reads what `first`
// stores. Nothing if some point would need another point's result, or if the
// target would rather launch both. It keeps a store of `first` only if the
// buffer `is_needed` by something else.
std::optional<Kernel> MergeKernels(
    const Plan& plan, const Target& target, const Kernel& first,
    const Kernel& second, absl::FunctionRef<bool(int buffer)> is_needed);

}  // namespace sirocco
