// Checks that Python's state is what a recorded call relied on.
#pragma once

#include <cstddef>

#include "python/src/state/match.h"

namespace sirocco::python {

// Bound as _native.Guard: nb::cast<Guard*> finds it in what `conclude` gives.
// It takes part in Python's GC.
class Guard {
 public:
  // Takes a call in vectorcall form: `count` positional arguments, then one
  // for each of `kwnames`, which may be null. Overwrites `match`, which means
  // nothing after a miss. Needs the GIL, and does not throw.
  bool Check(PyObject* const* args, size_t count, PyObject* kwnames,
             Match& match);
};

}  // namespace sirocco::python
