// Reads, writes and rebuilds Python objects without running their own code.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <vector>

#include "python/src/interceptor.h"

namespace sirocco::python {

namespace nb = nanobind;

// What is known of a type. The native class under it decides.
enum class Kind : uint8_t {
  kValue,   // Immutable, and as good as any equal one.
  kFixed,   // Known by identity, with nothing inside that could change.
  kOpaque,  // Has state that cannot be seen.
  // Known by their contents.
  kPlain,
  kNamespace,  // Native code reads all its attributes.
  kDict,
  kOrderedDict,
  kList,
  kSet,
  kFunction,
  kTensor,
  kThreadLocal,
  kWeakReference,
  // Also immutable, so that it does not matter which are the same object.
  kTuple,
  kRecord,  // A struct sequence.
  kFrozenSet,
  kWrapper,  // Such as a bound method or a property.
  kView,     // Of a dict.
  kNumber,   // An int or float that is an input.
  // Known by identity, and looked into.
  kMember,  // Of an enumeration.
  kType,
  kModule,
  kBuiltin,
  kContextVariable,
  kCache,  // A function under functools.lru_cache.
};

inline bool IsDict(Kind kind) {
  return kind == Kind::kDict || kind == Kind::kOrderedDict;
}
inline bool IsTuple(Kind kind) {
  return kind >= Kind::kTuple && kind <= Kind::kFrozenSet;
}
inline bool HasItems(Kind kind) {
  return (kind >= Kind::kDict && kind <= Kind::kSet) || IsTuple(kind);
}
inline bool IsImmutable(Kind kind) {
  return kind >= Kind::kTuple && kind <= Kind::kNumber;
}
inline bool IsSingular(Kind kind) { return kind >= Kind::kMember; }

// How an object holds another.
enum class Access : uint8_t {
  kField,          // At byte offset `index`.
  kReadOnlyField,  // Likewise.
  kAttributes,     // The instance dict.
  kLocals,         // This thread's dict in a threading.local.
  kClosure,        // A function's cell number `index`.
  kContent,        // A context variable's value.
  kReferent,       // Of a weak reference.
  kGradient,       // Of a tensor.
  kItem,           // Of a dict, under `key`.
  kElement,        // Of a sequence or set. Writing one appends it.
  kClear,          // Only written: drops every item or element.
};

// A null value is an absent one.
struct Entry {
  Access access;
  int index = 0;
  nb::object key;  // For an attribute, its name.
  nb::object value;
};

struct Shape {
  enum class Need : uint8_t {
    kAlways,
    kCalled,   // Always, and native code calls the value.
    kNamed,    // If the call uses the name.
    kRunning,  // If it does, or this function ran.
  };
  struct Attribute {
    Access access;
    int index;
    nb::object name;
    Need need;
  };

  Kind kind;
  std::vector<Attribute> attributes;  // Without a function's cells.
};

Shape ShapeOf(PyTypeObject* type, Kind kind);

// Tells the classes that Python code defines from native ones.
class Classes {
 public:
  explicit Classes(nb::handle example)
      : traverse_(reinterpret_cast<PyTypeObject*>(example.ptr())->tp_traverse) {
  }
  PyTypeObject* NativeBase(PyTypeObject* type) const {
    while (type->tp_traverse == traverse_) type = type->tp_base;
    return type;
  }

 private:
  traverseproc traverse_;
};

inline bool IsScalar(PyObject* object) {
  return object == Py_None || PyBool_Check(object) ||
         PyUnicode_CheckExact(object) || PyLong_CheckExact(object) ||
         PyFloat_CheckExact(object) || PyBytes_CheckExact(object);
}
inline bool IsNumber(PyObject* object) {
  return PyLong_CheckExact(object) || PyFloat_CheckExact(object);
}

// Whether nothing tells `found` from `value`, whose kind is kValue. So 1, 1.0
// and True all differ, as do 0.0 and -0.0, and a NaN equals itself.
bool SameValue(PyObject* value, PyObject* found);

// Where an attribute is kept, or null if it has to be computed.
inline PyObject** AddressOf(PyObject* object, Access access, int index) {
  if (access == Access::kField || access == Access::kReadOnlyField) {
    return reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) +
                                        index);
  }
  if (access == Access::kAttributes) return _PyObject_GetDictPtr(object);
  if (access != Access::kClosure) return nullptr;
  PyObject* cells = PyFunction_GET_CLOSURE(object);
  const bool has = cells != nullptr && index < PyTuple_GET_SIZE(cells);
  return has ? PySequence_Fast_ITEMS(cells) + index : nullptr;
}

PyObject* ReadComputed(PyObject* object, Access access);

// A borrowed reference, or null. An instance dict is made only if `create`.
inline PyObject* ReadAttribute(PyObject* object, Access access, int index,
                               bool create = true) {
  PyObject** address = AddressOf(object, access, index);
  const bool is_missing = access == Access::kAttributes && create &&
                          address != nullptr && *address == nullptr;
  return address == nullptr || is_missing ? ReadComputed(object, access)
                                          : *address;
}

// The keys of an OrderedDict in its own order, or null on failure.
nb::object OrderedKeys(PyObject* dict);

// An upper bound on what ForEachItem gives.
inline Py_ssize_t ItemCount(Kind kind, PyObject* object) {
  if (IsDict(kind)) return PyDict_GET_SIZE(object);
  if (kind == Kind::kSet || kind == Kind::kFrozenSet) {
    return PySet_GET_SIZE(object);
  }
  return kind == Kind::kList || IsTuple(kind) ? Py_SIZE(object) : 0;
}

// Calls `visit(key, value)` in order until it gives false. Only dicts have
// keys. Interceptors come and go, and count as absent.
template <typename Visit>
bool ForEachItem(Kind kind, PyObject* object, Visit visit) {
  if (kind == Kind::kOrderedDict && PyDict_GET_SIZE(object) > 1) {
    const nb::object keys = OrderedKeys(object);
    if (!keys.is_valid()) return false;
    for (const nb::handle key : nb::borrow<nb::list>(keys)) {
      PyObject* value = PyDict_GetItem(object, key.ptr());
      if (value == nullptr || !visit(key.ptr(), value)) return false;
    }
  } else if (IsDict(kind)) {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(object, &at, &key, &value) != 0;) {
      if (!IsInterceptor(value) && !visit(key, value)) return false;
    }
  } else if (kind == Kind::kSet || kind == Kind::kFrozenSet) {
    const auto* set = reinterpret_cast<PySetObject*>(object);
    for (Py_ssize_t i = 0; i <= set->mask; ++i) {
      const setentry& each = set->table[i];
      const bool is_live = each.key != nullptr && each.hash != -1;
      if (is_live && !visit(nullptr, each.key)) return false;
    }
  } else if (kind == Kind::kList || IsTuple(kind)) {
    for (Py_ssize_t i = 0; i < Py_SIZE(object); ++i) {
      if (!visit(nullptr, PySequence_Fast_GET_ITEM(object, i))) return false;
    }
  }
  return true;
}

// What the garbage collector sees in `object`, borrowed.
std::vector<PyObject*> Referents(PyObject* object);

// An item of a class is its attribute.
void Write(Kind kind, PyObject* object, Access access, int index, PyObject* key,
           PyObject* value);

// Whether Allocate or MakeTuple, and then Write, can make such an object.
bool CanRebuild(const Shape& shape);
nb::object Allocate(PyTypeObject* type, PyTypeObject* base);
nb::object MakeTuple(PyTypeObject* type, PyTypeObject* base, nb::object items);

// Takes a new reference from the C API, or raises its error.
inline nb::object Checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}
inline nb::object Interned(const char* text) {
  return Checked(PyUnicode_InternFromString(text));
}
inline PyObject* AsObject(PyTypeObject* type) {
  return reinterpret_cast<PyObject*>(type);
}
inline PyTypeObject* AsType(PyObject* type) {
  return reinterpret_cast<PyTypeObject*>(type);
}
inline bool IsText(PyObject* object, const char* text) {
  return object != nullptr && PyUnicode_Check(object) &&
         PyUnicode_CompareWithASCIIString(object, text) == 0;
}

}  // namespace sirocco::python
