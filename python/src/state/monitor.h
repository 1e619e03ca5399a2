// Hands the events of sys.monitoring to the observers of the thread that they
// happen on. It holds a tool's id only while there is an observer.
#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "python/src/state/objects.h"

namespace sirocco::python {

class Observer;

// The GIL protects it.
class Monitor {
 public:
  Monitor();
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;

  void Add(Observer* observer);
  void Remove(Observer* observer);
  // Turns on the events within `code`, with those that were turned off once
  // they had been seen.
  void Arm(PyObject* code, bool observed, bool returns);
  // In a forked child: ends the observers whose threads it does not have.
  void NoteFork();
  // Calls `function` with the garbage collector off. Threads may overlap in it.
  nb::object WithoutCollector(nb::handle function);

 private:
  using Handler = bool (*)(Observer& observer, PyObject* const* args);

  template <Handler kHandler, bool kWhilePaused>
  static PyObject* Dispatch(PyObject* capsule, PyObject* const* args,
                            Py_ssize_t count);
  template <bool kStarts>
  static PyObject* OnCollection(PyObject* capsule, PyObject* const* args,
                                Py_ssize_t count);
  void WatchCollector(bool on);
  void PauseCollector();
  void ResumeCollector();
  void Start();
  void Stop();
  void Register(bool on);
  int Event(const char* name) const;

  nb::object monitoring_;
  nb::object disable_;
  nb::list collector_callbacks_;  // gc.callbacks
  nb::object on_collection_start_;
  nb::object on_collection_stop_;
  int tool_ = -1;
  // Registering runs audit hooks, during which other threads get the GIL.
  const PyThreadState* registering_ = nullptr;
  std::vector<Observer*> observers_;
  absl::flat_hash_map<PyObject*, nb::object> armed_;
  int pauses_ = 0;
  bool was_collecting_ = false;
};

}  // namespace sirocco::python
