// What a guard found on one call.
#pragma once

#include <nanobind/nanobind.h>

#include "absl/container/inlined_vector.h"

namespace sirocco::python {

namespace nb = nanobind;

// Each call has its own, so many threads may be between Check and Apply.
struct Match {
  // The tensors and varying numbers, in the order of the snapshot's inputs.
  absl::InlinedVector<nb::object, 16> inputs;
  // The other objects that stores write to, or that the result holds.
  absl::InlinedVector<nb::object, 4> objects;
};

}  // namespace sirocco::python
