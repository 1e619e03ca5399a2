// What sirocco.capturing.purity says of types, callables and code.
#pragma once

#include <array>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "python/src/state/bytecode.h"
#include "python/src/state/objects.h"

namespace sirocco::python {

// What calling a native callable means.
enum class Role : uint8_t {
  kPure,  // It touches only what its arguments show.
  kRefused,
  kGetAttribute,
  kSetAttribute,
  kDeleteAttribute,
  kEdit,         // It changes the items of its first argument.
  kAppend,       // Likewise, by adding one to the end of a list.
  kOpen,         // It reads all the attributes of its first argument.
  kIdentify,     // Its result is its first argument's address.
  kHigherOrder,  // It calls its first argument.
  kAsk,          // Python decides, call by call.
};

// What becomes of the frames of a code object.
enum class Treatment : uint8_t {
  kObserved,
  kLayer,    // Observed, and `self` is a layer that is being called.
  kIgnored,  // But what it calls is observed.
  kTrusted,  // Neither it nor what it calls is observed.
  kNoted,    // Trusted, but Python is told as it starts.
  kRefused,
};

// The part that never changes.
struct Policy {
  explicit Policy(nb::handle purity_module);

  nb::object purity;
  Classes classes;
  Opcodes opcodes;
};

// Remembers the answers, and so keeps what was asked about alive: it lasts for
// one observation or snapshot.
class Rules {
 public:
  explicit Rules(const Policy& policy) : policy_(policy) {}

  const Policy& policy() const { return policy_; }
  const Shape& ShapeFor(PyObject* object);
  const Shape& number_shape() const { return number_; }
  // The native class whose constructor makes a `type` of this kind.
  PyTypeObject* Maker(PyTypeObject* type, Kind kind) const;
  Role RoleOf(PyObject* callee);
  Treatment TreatmentOf(PyObject* code) const;
  // A name for a callable, a type or a code object.
  std::string Describe(PyObject* object) const;

 private:
  template <typename T>
  using Answer = std::pair<nb::object, T>;

  const Policy& policy_;
  const Shape number_ = {.kind = Kind::kNumber};
  const Shape fixed_ = {.kind = Kind::kFixed};
  absl::node_hash_map<PyTypeObject*, Answer<Shape>> shapes_;
  absl::flat_hash_map<std::pair<void*, void*>, Answer<Role>> roles_;
};

// The object that a callable is bound to, or null.
PyObject* BoundObject(PyObject* callee);

}  // namespace sirocco::python
