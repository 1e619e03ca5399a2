// Where loaded functions lie, for profilers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/jit.h"

namespace sirocco {

struct JitFunction {
  std::string name;
  uintptr_t address = 0;
  uint64_t bytes = 0;
};

// Those that `object` exports, and their helpers. `code` was loaded from it.
absl::StatusOr<std::vector<JitFunction>> FunctionsOf(const CpuObject& object,
                                                     const JitCode& code);

}  // namespace sirocco
