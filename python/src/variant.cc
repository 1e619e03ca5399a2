#include "python/src/variant.h"

#include <algorithm>

namespace sirocco::python {
namespace {

bool IsPythonNumber(const nb::object& input) {
  return PyLong_Check(input.ptr()) || PyFloat_Check(input.ptr());
}

// A check that cannot be made, as on a tensor with no strides, does not hold.
bool Gives(PyObject* result, PyObject* expected) {
  const nb::object owned = nb::steal(result);
  const int equal = result == nullptr
                        ? -1
                        : PyObject_RichCompareBool(result, expected, Py_EQ);
  if (equal >= 0) return equal == 1;
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
  PyErr_Clear();
  return false;
}

}  // namespace

Variant::Variant(nb::object record)
    : record_(std::move(record)),
      modes_(nb::cast<nb::tuple>(record_.attr("modes"))),
      check_tensors_(record_.attr("check_tensors")),
      probe_(record_.attr("probe")),
      recovery_(record_.attr("recovery")),
      saves_(!recovery_.is_none() && nb::cast<bool>(recovery_.attr("saves"))),
      guard_(nb::cast<Guard*>(record_.attr("guard"))),
      effects_(nb::cast<const Effects*>(record_.attr("effects"))),
      program_(nb::cast<const Program*>(record_.attr("program"))) {}

nb::object Variant::Replay(CallArguments arguments, Miss& miss) const {
  miss.check = Miss::kModes;
  if (!ModesHold()) return {};
  miss.check = Miss::kState;
  Match match;
  if (!guard_->Check(arguments.items, arguments.count, arguments.names, match))
    return {};
  miss.check = Miss::kTensors;
  nb::object tensors = TensorsOf(match);
  if (!Gives(PyObject_Call(check_tensors_.ptr(), tensors.ptr(), nullptr),
             Py_True)) {
    miss.detail = std::move(tensors);
    return {};
  }
  miss.check = Miss::kProgram;
  Results leaves;
  const nb::object saved =
      saves_ ? recovery_.attr("save")(tensors) : nb::none();
  try {
    if (!Run(match, leaves, miss)) return {};
  } catch (const nb::python_error& error) {
    if (recovery_.is_none() ||
        !nb::cast<bool>(recovery_.attr("undo")(error.value(), saved))) {
      throw;
    }
    miss.check = Miss::kRaised;
    return {};
  }
  return effects_->Apply(match, leaves);
}

// Each mode is a tuple that starts with a getter and the value that it gave.
bool Variant::ModesHold() const {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(modes_.ptr()); ++i) {
    PyObject* mode = PyTuple_GET_ITEM(modes_.ptr(), i);
    if (!Gives(PyObject_CallNoArgs(PyTuple_GET_ITEM(mode, 0)),
               PyTuple_GET_ITEM(mode, 1)))
      return false;
  }
  return true;
}

nb::object Variant::TensorsOf(const Match& match) const {
  const auto numbers = std::ranges::count_if(match.inputs, IsPythonNumber);
  nb::object tensors =
      nb::steal(PyTuple_New(1 + std::ssize(match.inputs) - numbers));
  if (!tensors.is_valid()) throw nb::python_error();
  Py_ssize_t next = 0;
  PyTuple_SET_ITEM(tensors.ptr(), next++, Py_NewRef(probe_.ptr()));
  for (const nb::object& input : match.inputs) {
    if (numbers == 0 || !IsPythonNumber(input))
      PyTuple_SET_ITEM(tensors.ptr(), next++, Py_NewRef(input.ptr()));
  }
  return tensors;
}

bool Variant::Run(const Match& match, Results& leaves, Miss& miss) const {
  if (program_->checker.is_none()) {
    miss.status = program_->Try(match.inputs, leaves);
    return miss.status == nullptr;
  }
  nb::list inputs;
  for (const nb::object& input : match.inputs) inputs.append(input);
  const nb::object results = program_->checker(inputs);
  if (results.is_none()) return false;
  for (const nb::handle result : results) leaves.push_back(nb::borrow(result));
  return true;
}

}  // namespace sirocco::python
