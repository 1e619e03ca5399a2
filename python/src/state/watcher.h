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
  // `example` is an instance of an ordinary class.
  explicit Watcher(nanobind::handle example);
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  ~Watcher();

  // False if its changes would go unreported: the dict is then checked on every
  // call.
  bool Watch(PyObject* dict, Guard* guard, int node);
  void Unwatch(PyObject* dict, Guard* guard, int node);

 private:
  using Subscriber = std::pair<Guard*, int>;

  static int OnEvent(PyDict_WatchEvent event, PyObject* dict, PyObject* key,
                     PyObject* value);

  int id_;
  bool has_heard_ = false;
  // Early releases of Python 3.13 report no store to an attribute that is kept
  // inside its object.
  bool hears_of_attributes_ = false;
  absl::flat_hash_map<PyObject*, absl::InlinedVector<Subscriber, 1>> watched_;
};

}  // namespace sirocco::python
