// Turns what a traced function recorded into what a file holds.
#pragma once

#include <string>

#include "runtime/files/save.h"

namespace sirocco {

// Whether no weight of the variant has been freed or reshaped.
bool IsCurrent(const Variant& variant);

// Makes one graph of the pieces, in which each value that was read is a guard.
// The draft has no result yet, and points into `variant`. `names` are those of
// the first arguments.
absl::StatusOr<Draft> JoinPieces(const std::string& name,
                                 const Variant& variant,
                                 absl::Span<const std::string> names);

}  // namespace sirocco
