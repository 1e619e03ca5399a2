// The references that a native object owns, in one place for Python's GC.
#pragma once

#include <nanobind/nanobind.h>

#include <utility>

#include "absl/container/flat_hash_set.h"

namespace sirocco::python {

class References {
 public:
  References() = default;
  References(const References&) = delete;
  References& operator=(const References&) = delete;
  ~References() { Clear(); }

  // Gives `object`, which may be null, and keeps it alive until Clear.
  template <typename T>
  T* Keep(T* object) {
    auto* kept = reinterpret_cast<PyObject*>(object);
    if (kept != nullptr && objects_.insert(kept).second) Py_INCREF(kept);
    return object;
  }
  int Visit(visitproc visit, void* arg) const {
    for (PyObject* object : objects_) Py_VISIT(object);
    return 0;
  }
  void Clear() {
    for (PyObject* object : std::exchange(objects_, {})) Py_DECREF(object);
  }

 private:
  absl::flat_hash_set<PyObject*> objects_;
};

}  // namespace sirocco::python
