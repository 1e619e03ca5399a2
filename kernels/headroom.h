// LLVM aborts when an allocation fails, so it is entered only with memory to
// spare. This matters under a limit on address space or on overcommitting.
#pragma once

#include <cstdint>

#include "absl/status/status.h"

namespace sirocco {

// What compiling one kernel is allowed for.
inline constexpr int64_t kCompileBytes = 64 << 20;

// ResourceExhausted unless the process could map that much more.
absl::Status CheckHeadroom(int64_t bytes = kCompileBytes);

}  // namespace sirocco
