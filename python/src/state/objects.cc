#include "python/src/state/objects.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>

namespace sirocco::python {
namespace {

using Need = Shape::Need;

// T_OBJECT, whose public name comes with a header of unprefixed macros.
constexpr int kNullableObject = 6;

bool SameBits(double a, double b) {
  return std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b);
}

bool SameBytes(PyObject* a, PyObject* b) {
  const nb::object first = nb::steal(PyBytes_FromObject(a));
  const nb::object second = nb::steal(PyBytes_FromObject(b));
  return first.is_valid() && second.is_valid() &&
         PyObject_RichCompareBool(first.ptr(), second.ptr(), Py_EQ) == 1;
}

// For a new reference to an object that something else keeps alive.
PyObject* Borrowed(PyObject* result) {
  if (result == nullptr) PyErr_Clear();
  Py_XDECREF(result);
  return result;
}

// Asking a tensor that cannot have a gradient would warn.
PyObject* ReadGradient(PyObject* tensor) {
  for (const char* name : {"is_leaf", "retains_grad"}) {
    if (Borrowed(PyObject_GetAttrString(tensor, name)) == Py_True) {
      return Borrowed(PyObject_GetAttrString(tensor, "grad"));
    }
  }
  return Py_None;
}

Need NeedOfMember(const PyMemberDef& member, bool is_slot) {
  if (is_slot) return Need::kNamed;
  for (const char* name :
       {"__func__", "func", "fget", "fset", "fdel", "default_factory"}) {
    if (std::strcmp(member.name, name) == 0) return Need::kCalled;
  }
  return Need::kAlways;
}

void AddMembers(PyTypeObject* type, Shape& shape) {
  for (; type != nullptr; type = type->tp_base) {
    const PyMemberDef* member = type->tp_members;
    for (; member != nullptr && member->name != nullptr; ++member) {
      const bool is_writable = (member->flags & Py_READONLY) == 0;
      const bool is_slot = member->type == Py_T_OBJECT_EX && is_writable;
      const bool is_object =
          member->type == Py_T_OBJECT_EX || member->type == kNullableObject;
      // A struct sequence's members are its elements.
      if (!is_object || (IsTuple(shape.kind) && !is_slot) ||
          std::strcmp(member->name, "__dict__") == 0 ||
          std::strcmp(member->name, "__callback__") == 0) {
        continue;
      }
      shape.attributes.push_back(
          {is_writable ? Access::kField : Access::kReadOnlyField,
           static_cast<int>(member->offset), Interned(member->name),
           NeedOfMember(*member, is_slot)});
    }
  }
}

void AddFunctionFields(Shape& shape) {
  const auto add = [&](const char* name, size_t offset, Need need) {
    shape.attributes.push_back(
        {Access::kField, static_cast<int>(offset), Interned(name), need});
  };
  using Function = PyFunctionObject;
  add("__code__", offsetof(Function, func_code), Need::kAlways);
  add("__globals__", offsetof(Function, func_globals), Need::kRunning);
  add("__defaults__", offsetof(Function, func_defaults), Need::kRunning);
  add("__kwdefaults__", offsetof(Function, func_kwdefaults), Need::kRunning);
  add("__name__", offsetof(Function, func_name), Need::kNamed);
  add("__qualname__", offsetof(Function, func_qualname), Need::kNamed);
  add("__module__", offsetof(Function, func_module), Need::kNamed);
}

int WriteField(Kind kind, PyObject* object, int offset, PyObject* name,
               PyObject* value) {
  // The interpreter specialises calls on what a function's fields hold.
  if (kind == Kind::kFunction) {
    return PyObject_GenericSetAttr(object, name, value);
  }
  PyObject** field = AddressOf(object, Access::kField, offset);
  Py_XDECREF(std::exchange(*field, Py_XNewRef(value)));
  return 0;
}

int WriteAttributes(PyObject* object, PyObject* dict) {
#ifdef Py_TPFLAGS_INLINE_VALUES
  // In 3.13.0, the direct way leaves the attributes inside the object in use.
  if (PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_INLINE_VALUES) != 0) {
    return PyObject_GenericSetAttr(object, Interned("__dict__").ptr(), dict);
  }
#endif
  return PyObject_GenericSetDict(object, dict, nullptr);
}

int WriteItem(Kind kind, PyObject* object, PyObject* key, PyObject* value) {
  if (kind == Kind::kType) return PyType_Type.tp_setattro(object, key, value);
  const PyTypeObject& type =
      kind == Kind::kOrderedDict ? PyODict_Type : PyDict_Type;
  return type.tp_as_mapping->mp_ass_subscript(object, key, value);
}

int Clear(Kind kind, PyObject* object) {
  if (kind == Kind::kList) {
    return PyList_SetSlice(object, 0, PyList_GET_SIZE(object), nullptr);
  }
  if (kind == Kind::kSet) return PySet_Clear(object);
  PyTypeObject& type = kind == Kind::kOrderedDict ? PyODict_Type : PyDict_Type;
  nb::handle(AsObject(&type)).attr("clear")(nb::handle(object));
  return 0;
}

}  // namespace

Shape ShapeOf(PyTypeObject* type, Kind kind) {
  Shape shape = {.kind = kind};
  const auto add = [&](Access access, const char* name, size_t offset = 0,
                       Need need = Need::kAlways) {
    shape.attributes.push_back(
        {access, static_cast<int>(offset), Interned(name), need});
  };
  switch (kind) {
    case Kind::kValue:
    case Kind::kFixed:
    case Kind::kOpaque:
    case Kind::kNumber:
    case Kind::kModule:
    case Kind::kBuiltin:
      return shape;
    case Kind::kType:
      add(Access::kReadOnlyField, "__mro__", offsetof(PyTypeObject, tp_mro));
      return shape;
    case Kind::kView:
      add(Access::kReadOnlyField, "mapping", sizeof(PyObject));
      return shape;
    case Kind::kThreadLocal:
      add(Access::kLocals, "__dict__");
      return shape;
    case Kind::kContextVariable:
      add(Access::kContent, "get()");
      return shape;
    case Kind::kFunction:
      AddFunctionFields(shape);
      break;
    case Kind::kTensor:
      add(Access::kGradient, "grad", 0, Need::kNamed);
      break;
    case Kind::kWeakReference:
      add(Access::kReferent, "__call__()");
      [[fallthrough]];
    default:
      AddMembers(type, shape);
  }
  if (type == &PyCell_Type) {
    add(Access::kField, "cell_contents", offsetof(PyCellObject, ob_ref));
  }
  if (type->tp_dictoffset != 0 ||
      PyType_HasFeature(type, Py_TPFLAGS_MANAGED_DICT) != 0) {
    add(Access::kAttributes, "__dict__");
  }
  return shape;
}

bool SameValue(PyObject* value, PyObject* found) {
  if (value == found) return true;
  if (found == nullptr || Py_TYPE(value) != Py_TYPE(found)) return false;
  if (PyFloat_Check(value)) {
    return SameBits(PyFloat_AS_DOUBLE(value), PyFloat_AS_DOUBLE(found));
  }
  if (PyComplex_Check(value)) {
    const Py_complex a = PyComplex_AsCComplex(value);
    const Py_complex b = PyComplex_AsCComplex(found);
    return SameBits(a.real, b.real) && SameBits(a.imag, b.imag);
  }
  bool same = false;
  if (PyRange_Check(value)) {  // Equal ranges may have different bounds.
    same = nb::repr(value).equal(nb::repr(found));
  } else if (!IsScalar(value) && PyObject_CheckBuffer(value) != 0) {
    same = SameBytes(value, found);
  } else {
    same = PyObject_RichCompareBool(value, found, Py_EQ) == 1;
  }
  if (!same) PyErr_Clear();
  return same;
}

PyObject* ReadComputed(PyObject* object, Access access) {
  switch (access) {
    case Access::kAttributes:
      return Borrowed(PyObject_GenericGetDict(object, nullptr));
    case Access::kLocals:
      return Borrowed(PyObject_GetAttrString(object, "__dict__"));
    case Access::kContent: {
      PyObject* value = nullptr;
      PyContextVar_Get(object, nullptr, &value);
      return Borrowed(value);
    }
    case Access::kReferent: {
      const nb::tuple no_arguments = nb::make_tuple();
      return Borrowed(
          _PyWeakref_RefType.tp_call(object, no_arguments.ptr(), nullptr));
    }
    case Access::kGradient:
      return ReadGradient(object);
    default:
      return nullptr;
  }
}

nb::object OrderedKeys(PyObject* dict) {
  const nb::object keys = nb::steal(PyODict_Type.tp_iter(dict));
  PyObject* list = keys.is_valid() ? PySequence_List(keys.ptr()) : nullptr;
  if (list == nullptr) PyErr_Clear();
  return nb::steal(list);
}

std::vector<PyObject*> Referents(PyObject* object) {
  std::vector<PyObject*> referents;
  const auto add = [](PyObject* each, void* list) {
    static_cast<std::vector<PyObject*>*>(list)->push_back(each);
    return 0;
  };
  Py_TYPE(object)->tp_traverse(object, add, &referents);
  return referents;
}

void Write(Kind kind, PyObject* object, Access access, int index, PyObject* key,
           PyObject* value) {
  int status = 0;
  if (access == Access::kItem) {
    status = WriteItem(kind, object, key, value);
  } else if (access == Access::kElement) {
    status = kind == Kind::kList ? PyList_Append(object, value)
                                 : PySet_Add(object, value);
  } else if (access == Access::kAttributes) {
    status = WriteAttributes(object, value);
  } else if (access == Access::kField) {
    status = WriteField(kind, object, index, key, value);
  } else if (access == Access::kClear) {
    status = Clear(kind, object);
  } else if (access == Access::kContent && value != nullptr) {
    Checked(PyContextVar_Set(object, value));
  }
  if (status != 0) throw nb::python_error();
}

bool CanRebuild(const Shape& shape) {
  const bool is_container =
      shape.kind >= Kind::kPlain && shape.kind <= Kind::kSet;
  return (is_container || IsTuple(shape.kind)) &&
         std::ranges::none_of(shape.attributes, [](const auto& attribute) {
           return attribute.access == Access::kReadOnlyField;
         });
}

nb::object Allocate(PyTypeObject* type, PyTypeObject* base) {
  return Checked(base->tp_new(type, nb::make_tuple().ptr(), nullptr));
}

nb::object MakeTuple(PyTypeObject* type, PyTypeObject* base, nb::object items) {
  if (type == &PyTuple_Type) return items;
  return Checked(base->tp_new(type, nb::make_tuple(items).ptr(), nullptr));
}

}  // namespace sirocco::python
