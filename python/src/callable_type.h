// Makes a Python type whose instances hold a C++ object and are called through
// vectorcall, which nanobind's classes are not.
#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <memory>
#include <utility>

namespace sirocco::python {

namespace nb = nanobind;

// A call's arguments: the positional ones, and then one for each of `names`.
struct CallArguments {
  PyObject* const* items;
  size_t count;  // Of the positional ones.
  PyObject* names;

  size_t total() const {
    return count + (names == nullptr ? 0 : PyTuple_GET_SIZE(names));
  }
  nb::object PassTo(nb::handle function) const {
    PyObject* result = PyObject_Vectorcall(function.ptr(), items, count, names);
    if (result == nullptr) throw nb::python_error();
    return nb::steal(result);
  }
};

// T is made from the tuple that the type is called with. It has Call(self,
// arguments), and Visit(visit, arg) and Clear() for the garbage collector.
template <typename T>
class CallableType {
 public:
  static nb::object Make(const char* name) {
    PyMemberDef members[] = {{"__vectorcalloffset__", Py_T_PYSSIZET,
                              offsetof(Object, call), Py_READONLY},
                             {}};
    PyType_Slot slots[] = {
        {Py_tp_new, reinterpret_cast<void*>(New)},
        {Py_tp_dealloc, reinterpret_cast<void*>(Free)},
        {Py_tp_traverse, reinterpret_cast<void*>(Traverse)},
        {Py_tp_clear, reinterpret_cast<void*>(Clear)},
        {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
        {Py_tp_members, members},
        {}};
    PyType_Spec spec = {name, sizeof(Object), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE |
                            Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
                        slots};
    PyObject* type = PyType_FromSpec(&spec);
    if (type == nullptr) throw nb::python_error();
    return nb::steal(type);
  }

  // Null if the object is something else.
  static T* Find(PyObject* object) {
    return PyVectorcall_Function(object) == Call ? As(object).value : nullptr;
  }
  static T& Get(nb::handle object) {
    T* value = Find(object.ptr());
    if (value == nullptr) throw nb::type_error("expected a captured function");
    return *value;
  }

 private:
  struct Object {
    PyObject head;
    vectorcallfunc call;
    T* value;
  };
  static Object& As(PyObject* object) {
    return *reinterpret_cast<Object*>(object);
  }

  template <typename Work>
  static PyObject* Catching(const Work& work) {
    try {
      return work().release().ptr();
    } catch (nb::python_error& error) {
      error.restore();
    } catch (const std::bad_alloc&) {
      PyErr_NoMemory();
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    return nullptr;
  }

  static PyObject* New(PyTypeObject* type, PyObject* arguments,
                       PyObject* /*keywords*/) {
    return Catching([&] {
      auto value = std::make_unique<T>(nb::borrow<nb::tuple>(arguments));
      nb::object self = nb::steal(type->tp_alloc(type, 0));
      if (!self.is_valid()) throw nb::python_error();
      As(self.ptr()).value = value.release();
      As(self.ptr()).call = Call;
      return self;
    });
  }

  static void Free(PyObject* self) {
    PyObject_GC_UnTrack(self);
    delete std::exchange(As(self).value, nullptr);
    PyTypeObject* type = Py_TYPE(self);
    type->tp_free(self);
    Py_DECREF(type);
  }

  static int Traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    const T* value = As(self).value;
    return value == nullptr ? 0 : value->Visit(visit, arg);
  }

  static int Clear(PyObject* self) {
    if (T* value = As(self).value) value->Clear();
    return 0;
  }

  static PyObject* Call(PyObject* self, PyObject* const* items, size_t flags,
                        PyObject* names) {
    const auto count = static_cast<size_t>(PyVectorcall_NARGS(flags));
    return Catching([&] {
      return As(self).value->Call(self, CallArguments{items, count, names});
    });
  }
};

}  // namespace sirocco::python
