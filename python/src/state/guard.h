// Checks that Python's state is what a recorded call relied on.
//
// A guard is the outline of a heap: types, constants, and which slots share an
// object. A check binds each node to an object of today's heap, parents first.
// The bindings are borrowed, and stay from call to call. A node is checked
// again only while it is due: a watched dict when it changes, an immutable
// object when its parent is checked, and anything else always. Of those last,
// a model's layers and weights seldom change, so they are put to sleep: one
// tight loop then compares a few words of each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"
#include "python/src/state/match.h"
#include "python/src/state/references.h"
#include "python/src/state/trail.h"
#include "python/src/state/uses.h"
#include "python/src/state/watcher.h"

namespace sirocco::python {

class Heap;

// Bound as _native.Guard: nb::cast<Guard*> finds it in what `conclude` gives.
// It takes part in Python's GC.
class Guard {
 public:
  // The recorded ints and floats, by the hash of their paths.
  using Numbers = absl::flat_hash_map<size_t, nb::object>;

  // `exported` are the nodes for Match::objects. Each of `probes` is a native
  // function, its arguments and what it must give.
  Guard(std::shared_ptr<Watcher> watcher, Heap& heap, std::vector<int> exported,
        nb::handle probes, Numbers numbers);
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;
  ~Guard() { Clear(); }

  // Takes a call in vectorcall form: `count` positional arguments, then one
  // for each of `kwnames`, which may be null. Overwrites `match`, which means
  // nothing after a miss. Needs the GIL, and does not throw.
  bool Check(PyObject* const* args, size_t count, PyObject* kwnames,
             Match& match);
  bool Check(const nb::tuple& args, const nb::dict& kwargs, Match& match);
  std::optional<std::string> ExplainMiss(const nb::tuple& args,
                                         const nb::dict& kwargs);
  // Copies of the recorded objects, with `make_input(position)` for each input.
  nb::tuple DescribeArguments(nb::handle make_input) const;
  Match DescribeMatch(nb::handle make_input) const;
  const Numbers& numbers() const { return numbers_; }

  // For the watcher. A null key is any.
  void Touch(int node, PyObject* key);
  void Forget(int node);

  int Visit(visitproc visit, void* arg) const;
  void Clear();

 private:
  enum class Test : uint8_t {
    kSame,
    kEqual,
    kBind,          // The first slot that holds a node.
    kBindOptional,  // An instance dict in which nothing is expected.
    kAlias,         // A later one.
  };
  struct Slot {
    // What passes at once. For kBind, the bound object once it is settled.
    PyObject* expected = nullptr;
    PyObject* key = nullptr;
    int index = 0;
    int child = -1;
    Access access = Access::kElement;
    Test test = Test::kSame;
  };
  struct Node {
    PyObject* bound = nullptr;
    PyTypeObject* type = nullptr;
    // Its slots. A whole dict has one for each key, then one for its value.
    int first = 0;
    int first_item = 0;
    int end = 0;
    Kind kind = Kind::kPlain;
    bool is_always_due = false;
    bool is_pinned = false;
    bool is_watched = false;
  };
  // What a warm check seldom needs of a node.
  struct Detail {
    PyObject* recorded = nullptr;   // An address, unless the node is kept.
    PyObject* listed = nullptr;     // Its entry in `distinct_`.
    PyTypeObject* maker = nullptr;  // Null if it cannot be copied.
    Filter filter;
    int parent = -1;
    int binder = -1;           // The slot that binds it.
    std::vector<int> sharers;  // The nodes with an alias of it.
    bool is_kept = false;
    bool has_moved = false;
    bool is_familiar = false;  // A dict that is worth watching.
    bool is_anchored = false;  // Nothing on the way to it from a root is due.
  };
  struct Word {
    PyObject* const* address;
    PyObject* expected;
  };
  struct Probe {
    PyObject* function;
    PyObject* arguments;
    PyObject* expected;
  };
  struct Miss {
    enum Cause {
      kSlot,
      kType,
      kAddress,
      kSize,
      kNewKey,
      kShared,
      kProbe,
      kBusy
    };
    Cause cause = kBusy;
    int at = 0;     // A node, or a probe.
    int other = 0;  // A slot, or a second node.
    PyObject* found = nullptr;
  };
  class Copier;

  void AddNode(Heap& heap, int at);
  void AddSlot(Heap& heap, int holder, Slot slot, PyObject* value, int child);

  bool BindArguments(PyObject* const* args, size_t count, PyObject* kwnames);
  bool Sweep();
  bool Verify(int at);
  bool VerifyItems(int at);
  bool VerifyNames(int at);
  bool VerifyCache(int at);
  bool Accept(int holder, int slot, PyObject* value) {
    return value == slots_[slot].expected || Examine(holder, slot, value);
  }
  bool Examine(int holder, int at, PyObject* value);
  void Rebind(int at, PyObject* object);
  void Settle(int at);
  void Unsettle(int at);
  bool AreDistinct();
  bool ProbesHold();
  void Sleep();
  bool AddWords(int at);
  void CheckSleepers();
  void Wake();
  bool IsDue(int at) const { return (due_[at / 64] >> (at % 64) & 1) != 0; }
  void ClearDue(int at) { due_[at / 64] &= ~(uint64_t{1} << (at % 64)); }
  void MarkDue(int at) { due_[at / 64] |= uint64_t{1} << (at % 64); }
  bool Fail(Miss miss) {
    miss_ = miss;
    return false;
  }
  // Equal to no value, not even an absent one.
  PyObject* Unsettled() { return reinterpret_cast<PyObject*>(this); }

  std::string Explain(const Miss& miss) const;
  std::string ExplainSlot(const Miss& miss) const;

  std::vector<Node> nodes_;
  std::vector<Slot> slots_;
  std::vector<uint64_t> due_;  // A bit for each node.
  std::vector<Word> words_;    // Of the sleepers, parents first.
  std::vector<int> sleepers_;
  int quiet_checks_ = 0;  // Since they were last woken.
  std::vector<int> inputs_;
  std::vector<int> exported_;
  std::vector<Probe> probes_;
  std::vector<int> moved_;  // Nodes whose entry in `distinct_` is out of date.
  bool is_busy_ = false;
  std::vector<Detail> details_;
  absl::flat_hash_map<PyObject*, int> distinct_;
  std::vector<PyObject*> values_;  // Scratch.
  Miss miss_;
  Trail trail_;
  Numbers numbers_;
  std::shared_ptr<Watcher> watcher_;
  References references_;
};

}  // namespace sirocco::python
