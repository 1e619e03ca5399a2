// Turns a GPU's own operations into calls of the engine's hooks, and puts a
// check ahead of every access to global or shared memory.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/code_builder.h"
#include "kernels/jit.h"

namespace sirocco::cuda_double {

struct Rewritten {
  SymbolTable symbols;              // What the functions now call.
  uint64_t shared_word_bytes = 16;  // See SharedLayout.
};

absl::StatusOr<Rewritten> Rewrite(Module& module,
                                  absl::Span<const LLVMValueRef> functions);

}  // namespace sirocco::cuda_double
