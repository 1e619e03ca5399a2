// What a recorded call did to Python's objects, and what it returned.
#pragma once

#include "absl/types/span.h"
#include "python/src/state/match.h"

namespace sirocco::python {

// Bound as _native.Effects. It takes part in Python's GC.
class Effects {
 public:
  // Replays the stores and builds the result. `match` comes from the guard
  // that was concluded with these effects. Needs the GIL. Throws nb errors.
  nb::object Apply(const Match& match,
                   absl::Span<const nb::object> leaves) const;
};

}  // namespace sirocco::python
