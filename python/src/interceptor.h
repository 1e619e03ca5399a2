// Sends a module's calls to compiled code while a layer above it runs in
// Python.
#pragma once

#include <thread>

#include "absl/container/inlined_vector.h"
#include "python/src/callable_type.h"

namespace sirocco::python {

// It stands in the module's `_compiled_call_impl` only while some thread is
// between Enter and Leave, and serves only those threads. So the module itself
// goes on running in eager.
class Interceptor {
 public:
  // Takes the module's `__dict__`, and its captured `_call_impl`.
  explicit Interceptor(const nb::tuple& arguments);

  void Enter(PyObject* self);
  void Leave(PyObject* self);

  nb::object Call(PyObject* self, CallArguments arguments) const;
  int Visit(visitproc visit, void* arg) const;
  void Clear();

 private:
  nb::object attributes_;
  nb::object captured_;
  nb::object key_;
  absl::InlinedVector<std::thread::id, 2> threads_;
};

inline bool IsInterceptor(PyObject* object) {
  return CallableType<Interceptor>::Find(object) != nullptr;
}
// The function that a Captured object wraps, borrowed, or null for any other.
PyObject* CapturedFunction(PyObject* object);

}  // namespace sirocco::python
