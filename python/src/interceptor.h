// How the state walk knows Sirocco's own callables.
#pragma once

#include <Python.h>

namespace sirocco::python {

// Whether this stands in a module's `_compiled_call_impl` for a while, to send
// the module's calls from a layer that runs in Python to compiled code.
bool IsInterceptor(PyObject* object);
// The function that a Captured object wraps, borrowed, or null for any other.
PyObject* CapturedFunction(PyObject* object);

}  // namespace sirocco::python
