// The native half of sirocco.capturing.state.
#pragma once

#include <nanobind/nanobind.h>

namespace sirocco::python {

void BindState(nanobind::module_& module);

}  // namespace sirocco::python
