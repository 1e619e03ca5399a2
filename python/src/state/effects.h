// What a recorded call did to Python's objects, and what it returned.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "python/src/state/match.h"
#include "python/src/state/objects.h"
#include "python/src/state/references.h"

namespace sirocco::python {

class Heap;

// Bound as _native.Obstacle: why a call cannot be replayed.
class Obstacle : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Bound as _native.Effects. It takes part in Python's GC.
class Effects {
 public:
  // What Apply must be given.
  struct Needs {
    std::vector<int> objects;  // Nodes of the heap.
    nb::list leaves;
  };

  // Finds the stores since `heap` was walked. May throw Obstacle.
  Effects(Heap& heap, nb::handle result, nb::handle is_leaf, Needs& needs);

  // Replays the stores and builds the result. `match` comes from the guard
  // that was concluded with these effects. Needs the GIL. Throws nb errors.
  nb::object Apply(const Match& match,
                   absl::Span<const nb::object> leaves) const {
    return Run(steps_, match, leaves);
  }
  // The same without the stores.
  nb::object BuildResult(const Match& match,
                         absl::Span<const nb::object> leaves) const {
    return Run(absl::MakeSpan(steps_).first(result_steps_), match, leaves);
  }

  // The one that they were concluded with.
  nb::handle guard() const { return guard_; }
  void set_guard(nb::handle guard) { guard_ = references_.Keep(guard.ptr()); }
  size_t leaf_count() const { return leaf_count_; }
  const std::vector<std::string>& stores() const { return stores_; }

  int Visit(visitproc visit, void* arg) const {
    return references_.Visit(visit, arg);
  }
  void Clear();

 private:
  struct Source {
    enum From : uint8_t { kConstant, kInput, kLeaf, kObject, kBuilt };
    From from = kConstant;
    int index = 0;
    PyObject* constant = nullptr;  // Null stands for an absent value.
  };
  struct Edit {
    Access access;
    int index;
    Source key;
    Source value;
  };
  // Makes the next new object if it has a type, or else writes to `target`.
  struct Step {
    Kind kind;
    PyTypeObject* type = nullptr;
    PyTypeObject* maker = nullptr;
    Source target;
    std::vector<Edit> edits;  // For a new tuple, its elements.
  };
  class Planner;

  nb::object Run(absl::Span<const Step> steps, const Match& match,
                 absl::Span<const nb::object> leaves) const;

  std::vector<Step> steps_;
  size_t result_steps_ = 0;
  Source result_;
  size_t leaf_count_ = 0;
  std::vector<std::string> stores_;
  PyObject* guard_ = Py_None;
  References references_;
};

}  // namespace sirocco::python
