#include "python/src/interceptor.h"

#include <algorithm>

namespace sirocco::python {

Interceptor::Interceptor(const nb::tuple& arguments)
    : attributes_(nb::cast<nb::dict>(arguments.attr("__getitem__")(0))),
      captured_(arguments.attr("__getitem__")(1)),
      key_(nb::steal(PyUnicode_InternFromString("_compiled_call_impl"))) {
  if (CapturedFunction(captured_.ptr()) == nullptr)
    throw nb::type_error("expected a captured function");
}

void Interceptor::Enter(PyObject* self) {
  // What the user compiled with `module.compile()` stays.
  if (threads_.empty() &&
      PyDict_SetDefault(attributes_.ptr(), key_.ptr(), self) == nullptr) {
    throw nb::python_error();
  }
  threads_.push_back(std::this_thread::get_id());
}

void Interceptor::Leave(PyObject* self) {
  threads_.erase(std::ranges::find(threads_, std::this_thread::get_id()));
  if (threads_.empty() &&
      PyDict_GetItem(attributes_.ptr(), key_.ptr()) == self) {
    PyDict_DelItem(attributes_.ptr(), key_.ptr());
  }
}

nb::object Interceptor::Call(PyObject* /*self*/,
                             CallArguments arguments) const {
  const bool is_inside =
      std::ranges::count(threads_, std::this_thread::get_id()) > 0;
  return arguments.PassTo(is_inside ? captured_.ptr()
                                    : CapturedFunction(captured_.ptr()));
}

int Interceptor::Visit(visitproc visit, void* arg) const {
  Py_VISIT(attributes_.ptr());
  Py_VISIT(captured_.ptr());
  return 0;
}

// Its dict and its captured function each break any cycle through it.
void Interceptor::Clear() {}

}  // namespace sirocco::python
