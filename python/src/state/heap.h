// The objects that a call can reach with the names that it uses, and what each
// held when it was reached.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "python/src/state/rules.h"
#include "python/src/state/trail.h"
#include "python/src/state/uses.h"

namespace sirocco::python {

// A heap that is told of each name just before its use grows with the call: an
// object is always reached before the call can touch it.
class Heap {
 public:
  static constexpr int kNone = -1;
  static constexpr int kArguments = 0;
  static constexpr int kKeywords = 1;

  struct Slot : Entry {
    int holder = kNone;
    Shape::Need need = Shape::Need::kAlways;
    bool is_followed = false;
    int child = kNone;      // None for a constant.
    int key_child = kNone;  // Likewise.
    int next_waiting = kNone;
  };
  struct Node {
    nb::object object;
    const Shape* shape = nullptr;
    int found_in = kNone;  // A slot.
    // Its slots: attributes, then items.
    int first = 0;
    int first_item = 0;
    int end = 0;
    int input = kNone;
    bool is_root = false;    // It is this very object on every call.
    bool is_pinned = false;  // The call took its address.
    bool from_arguments = false;
    Filter filter;
    nb::object lookups;  // Owns the filter's.
    nb::object owner;    // The class whose dict this is.

    Kind kind() const { return shape->kind; }
  };
  // The inputs that an earlier walk found, by themselves and their stand-ins.
  struct Given {
    int position;
    PyObject* original;
  };
  using Givens = absl::flat_hash_map<PyObject*, Given>;
  struct Options {
    // Without any, every attribute of an instance is followed, and no class.
    std::shared_ptr<const Uses> uses;
    absl::flat_hash_set<std::string> varying;  // Paths of numbers.
    std::optional<Givens> givens;
  };

  // `function` may be null.
  Heap(const Policy& policy, Options options, nb::handle function,
       nb::handle args, nb::handle kwargs);

  // Each follows a change to `uses`.
  void NoteAttribute(PyObject* name);
  void NoteLookup(const Lookup& lookup);
  void NoteCode(PyObject* code);
  void NoteOpened(PyObject* object);
  void Pin(PyObject* object);
  // Why what has been reached since the last time cannot be guarded.
  std::optional<std::string> TakeProblem();
  // Reaches what `other` calls `node` the way it did. Gives kNone on failure.
  int Retrace(const Heap& other, int node);

  bool HasFunction(PyObject* code) const { return functions_.contains(code); }
  bool IsCached(PyObject* code) const { return cached_code_.contains(code); }
  bool Ran(const Node& function) const;
  int Find(PyObject* object) const;
  int size() const { return static_cast<int>(nodes_.size()); }
  const Node& node(int at) const { return nodes_[at]; }
  const Slot& slot(int at) const { return slots_[at]; }
  const std::deque<Slot>& slots() const { return slots_; }
  // The node of each input.
  const std::vector<int>& inputs() const { return inputs_; }
  const Uses* uses() const { return options_.uses.get(); }
  const Trail& trail() const { return trail_; }
  static Trail::Step StepTo(const Slot& slot);
  Rules& rules() { return rules_; }

 private:
  // How the walk came to an object.
  struct Route {
    Trail::Step step;
    int slot = kNone;
    bool from_arguments = false;
  };
  static Route RootRoute(nb::object name, Access access = Access::kField);

  void Drain();
  void Follow(int at);
  void Judge(const Slot& slot);
  int Reach(PyObject* object, const Route& route);
  int ReachGiven(const Given& given, PyObject* object, const Route& route);
  int ReachAttributes(PyObject* dict, const Route& route, bool whole);
  int ReachNamespace(PyObject* dict, nb::object name = {});
  void ReachRoot(PyObject* object, const Route& route);
  void ReachSingular(PyObject* object, const Shape& shape, const Route& route);
  void ReachClass(PyTypeObject* type);
  void ReachCache(PyObject* cache, const Route& route);
  int AddNode(PyObject* object, const Shape& shape, const Route& route,
              const Filter& filter = {.whole = true});
  void AddSlots(int at);
  void AddSlot(int holder, Entry entry, Shape::Need need);
  void Widen(int dict, const Filter& filter);
  void LookUp(int dict, PyObject* name);
  void Wake(PyObject* name);
  void Revisit(int at);
  void Offer(int at);
  bool IsNeeded(const Slot& slot) const;
  void Complain(const Trail::Step& where, absl::string_view why);

  Rules rules_;
  Options options_;
  std::deque<Node> nodes_;
  std::deque<Slot> slots_;
  Trail trail_;  // One step for each node.
  std::vector<int> inputs_;
  absl::flat_hash_map<PyObject*, int> index_;
  std::deque<int> queue_;  // Slots to follow.
  // The first of the slots that wait for a name, by its hash.
  absl::flat_hash_map<Py_hash_t, int> waiting_;
  absl::flat_hash_map<PyObject*, std::vector<int>> functions_;  // By code.
  absl::flat_hash_set<PyObject*> cached_code_;
  std::optional<std::string> problem_;
};

}  // namespace sirocco::python
