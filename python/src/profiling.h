// Profiles and reports, and the kernels' names in torch.profiler.
#pragma once

#include <nanobind/nanobind.h>

#include "sirocco/c_api.h"

namespace sirocco::python {

// Gives each kernel a range while torch's profiler is on.
class TorchProfiler {
 public:
  // `torch` is the module sirocco._torch.
  explicit TorchProfiler(nanobind::handle torch);

  // For the start of each call.
  sirocco_status* Follow(sirocco_runtime* runtime) {
    const bool is_on = PyDict_GetItem(state_.ptr(), flag_.ptr()) == Py_True;
    return is_on == is_on_ ? nullptr : Switch(runtime);
  }

 private:
  sirocco_status* Switch(sirocco_runtime* runtime);

  nanobind::object state_;  // A dict,
  nanobind::object flag_;   // and the key in it.
  nanobind::object range_type_;
  bool is_on_ = false;
};

void BindProfiling(nanobind::module_& module);

}  // namespace sirocco::python
