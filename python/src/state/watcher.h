// Tells guards which of their dicts are about to change.
#pragma once

#include <nanobind/nanobind.h>

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"

namespace sirocco::python {

class Guard;

// A process has only a few dict watchers, and their callbacks take no context,
// so all guards share one. The GIL protects it.
class Watcher {
 public:
  Watcher();
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  ~Watcher();

  // False if Python had no watcher to spare: the dict is then checked on every
  // call.
  bool Watch(PyObject* dict, Guard* guard, int node);
  void Unwatch(PyObject* dict, Guard* guard, int node);

 private:
  using Subscriber = std::pair<Guard*, int>;

  static int OnEvent(PyDict_WatchEvent event, PyObject* dict, PyObject* key,
                     PyObject* value);

  int id_;
  absl::flat_hash_map<PyObject*, absl::InlinedVector<Subscriber, 1>> watched_;
};

}  // namespace sirocco::python
