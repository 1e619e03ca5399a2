// The type _native.Captured, which chooses how each call of a captured function
// runs.
#pragma once

#include <nanobind/nanobind.h>

namespace sirocco::python {

void BindCaptured(nanobind::module_& module);

}  // namespace sirocco::python
