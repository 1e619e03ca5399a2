#include "python/src/variant.h"

#include <nanobind/stl/vector.h>

#include <vector>

namespace sirocco::python {
namespace {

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

bool Passes(nb::handle check, nb::handle tensors) {
  return Gives(PyObject_Call(check.ptr(), tensors.ptr(), nullptr), Py_True);
}

}  // namespace

Variant::Variant(nb::object record)
    : record_(std::move(record)),
      modes_(nb::cast<nb::tuple>(record_.attr("modes"))),
      tensors_(nb::cast<nb::tuple>(record_.attr("tensors"))),
      check_tensors_(record_.attr("check_tensors")),
      weights_(record_.attr("weights")),
      others_(nb::cast<nb::tuple>(record_.attr("others"))),
      check_others_(record_.attr("check_others")),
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
  if (!TensorsFit(match, miss)) return {};
  miss.check = Miss::kProgram;
  Results leaves;
  const nb::object saved =
      saves_ ? recovery_.attr("save")(TensorsAt(match, tensors_)) : nb::none();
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

bool Variant::TensorsFit(const Match& match, Miss& miss) const {
  WeightSnapshots& snapshots = program_->snapshots;
  if (Passes(check_others_, TensorsAt(match, others_)) &&
      snapshots.Hold(match.inputs)) {
    return true;
  }
  nb::object tensors = TensorsAt(match, tensors_);
  if (!Passes(check_tensors_, tensors)) {
    miss.detail = std::move(tensors);
    return false;
  }
  snapshots.Take(program_->runtime(), match.inputs,
                 nb::cast<std::vector<size_t>>(weights_));
  return true;
}

nb::object Variant::TensorsAt(const Match& match, nb::handle positions) const {
  const Py_ssize_t count = PyTuple_GET_SIZE(positions.ptr());
  nb::object tensors = nb::steal(PyTuple_New(1 + count));
  if (!tensors.is_valid()) throw nb::python_error();
  PyTuple_SET_ITEM(tensors.ptr(), 0, Py_NewRef(probe_.ptr()));
  for (Py_ssize_t i = 0; i < count; ++i) {
    const auto position =
        nb::cast<size_t>(nb::handle(PyTuple_GET_ITEM(positions.ptr(), i)));
    PyTuple_SET_ITEM(tensors.ptr(), 1 + i,
                     Py_NewRef(match.inputs.at(position).ptr()));
  }
  return tensors;
}

bool Variant::Run(const Match& match, Results& leaves, Miss& miss) const {
  if (program_->checker.is_none()) {
    miss.status = program_->Try(match.inputs, leaves, &program_->snapshots);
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
