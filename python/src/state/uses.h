// The names that a call used, and so the parts of Python's state that it could
// have seen.
#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "python/src/state/objects.h"

namespace sirocco::python {

// A name that was looked up in one known dict, such as a global.
struct Lookup {
  nb::object dict;
  nb::object name;
  // Whether a module found there may be asked for any attribute. It is not if
  // the next instruction asks it for one, which is then a lookup of its own.
  bool escapes;
};

// How a call changed the items of one list, dict or set.
struct Editing {
  std::vector<Py_ssize_t> appended_at;
  bool in_other_ways = false;
};

struct Uses {
  nb::set attributes;  // Of any object: the receiver is seldom known.
  nb::set stored;      // The attributes, globals and cells assigned or deleted.
  std::vector<Lookup> lookups;
  // Addresses only, which keep nothing alive. A stale one makes a walk longer.
  absl::flat_hash_set<PyObject*> code;
  absl::flat_hash_set<PyObject*> opened;  // Any attribute may have been used.
  absl::flat_hash_map<PyObject*, Editing> edited;
  bool edits_unknown = false;  // It may have edited any container.
};

// Which keys of a dict matter. It borrows its sets of names.
struct Filter {
  bool Covers(PyObject* key) const {
    if (whole) return true;
    return PyUnicode_CheckExact(key) &&
           ((attributes != nullptr && PySet_Contains(attributes, key) == 1) ||
            LooksUp(key));
  }
  bool LooksUp(PyObject* name) const {
    return lookups != nullptr && PySet_Contains(lookups, name) == 1;
  }

  bool whole = false;
  bool may_grow = false;  // A cache: only the entries that it had matter.
  PyObject* attributes = nullptr;
  PyObject* lookups = nullptr;
};

}  // namespace sirocco::python
