#include "python/src/state/rules.h"

#include <cstring>

namespace sirocco::python {
namespace {

// A slot wrapper bound to an object. Python does not publish its layout.
struct MethodWrapper {
  PyObject base;
  PyObject* descriptor;
  PyObject* self;
};

const MethodWrapper* AsMethodWrapper(PyObject* object) {
  const PyTypeObject* type = Py_TYPE(object);
  const bool is = (type->tp_flags & Py_TPFLAGS_HEAPTYPE) == 0 &&
                  std::strcmp(type->tp_name, "method-wrapper") == 0;
  return is ? reinterpret_cast<MethodWrapper*>(object) : nullptr;
}

// Callables that are made anew for each use share one answer.
std::pair<void*, void*> KeyOf(PyObject* callee) {
  if (PyCFunction_Check(callee)) {
    const auto* function = reinterpret_cast<PyCFunctionObject*>(callee);
    PyObject* self = function->m_self;
    const bool is_class = self != nullptr && PyType_Check(self);
    return {function->m_ml, is_class ? self : nullptr};
  }
  if (PyType_Check(callee) || Py_IS_TYPE(callee, &PyMethodDescr_Type) ||
      Py_IS_TYPE(callee, &PyWrapperDescr_Type) ||
      Py_IS_TYPE(callee, &PyClassMethodDescr_Type)) {
    return {callee, nullptr};
  }
  if (const MethodWrapper* wrapper = AsMethodWrapper(callee)) {
    return {wrapper->descriptor, nullptr};
  }
  return {nullptr, Py_TYPE(callee)};
}

}  // namespace

Policy::Policy(nb::handle purity_module)
    : purity(nb::borrow(purity_module)),
      classes(nb::getattr(purity, "Probe")),
      opcodes(nb::module_::import_("opcode")) {}

const Shape& Rules::ShapeFor(PyObject* object) {
  if (PyType_Check(object) &&
      policy_.classes.NativeBase(AsType(object)) == AsType(object)) {
    return fixed_;
  }
  PyTypeObject* type = Py_TYPE(object);
  auto found = shapes_.find(type);
  if (found == shapes_.end()) {
    const nb::handle key = AsObject(type);
    const nb::handle base = AsObject(policy_.classes.NativeBase(type));
    const Kind kind =
        IsInterceptor(object) || CapturedFunction(object) != nullptr
            ? Kind::kBuiltin
            : nb::cast<Kind>(policy_.purity.attr("kind_of")(key, base));
    found =
        shapes_.try_emplace(type, nb::borrow(key), ShapeOf(type, kind)).first;
  }
  return found->second.second;
}

PyTypeObject* Rules::Maker(PyTypeObject* type, Kind kind) const {
  // This passes by the checks of torch.Size, which would refuse placeholders.
  return kind == Kind::kTuple ? &PyTuple_Type
                              : policy_.classes.NativeBase(type);
}

Role Rules::RoleOf(PyObject* callee) {
  if (PyFunction_Check(callee)) return Role::kPure;  // Its frame is observed.
  if (PyMethod_Check(callee)) return RoleOf(PyMethod_GET_FUNCTION(callee));
  if (PyInstanceMethod_Check(callee)) {
    return RoleOf(PyInstanceMethod_GET_FUNCTION(callee));
  }
  const std::pair<void*, void*> key = KeyOf(callee);
  if (const auto found = roles_.find(key); found != roles_.end()) {
    return found->second.second;
  }
  const Role role =
      IsInterceptor(callee) || CapturedFunction(callee) != nullptr
          ? Role::kPure
          : nb::cast<Role>(policy_.purity.attr("role_of")(nb::handle(callee)));
  roles_.try_emplace(key, nb::borrow(callee), role);
  return role;
}

Treatment Rules::TreatmentOf(PyObject* code) const {
  return nb::cast<Treatment>(
      policy_.purity.attr("treatment_of")(nb::handle(code)));
}

std::string Rules::Describe(PyObject* object) const {
  return nb::str(policy_.purity.attr("describe")(nb::handle(object))).c_str();
}

PyObject* BoundObject(PyObject* callee) {
  if (PyMethod_Check(callee)) return PyMethod_GET_SELF(callee);
  if (PyCFunction_Check(callee)) {
    PyObject* self = PyCFunction_GET_SELF(callee);
    return self == nullptr || PyModule_Check(self) ? nullptr : self;
  }
  const MethodWrapper* wrapper = AsMethodWrapper(callee);
  return wrapper == nullptr ? nullptr : wrapper->self;
}

}  // namespace sirocco::python
