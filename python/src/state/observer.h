// Learns which names and native callables one call uses, on one thread.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "python/src/state/heap.h"
#include "python/src/state/inspector.h"

namespace sirocco::python {

// It reports to `host`, in Python: `refuse(reason, layers)`, which may raise to
// stop the call; `ask(callee, count, first)`, which gives a reason or None;
// `meet(layer, caller)`; and, in a rehearsal, `note()`.
class Observer {
 public:
  // A rehearsal has a heap, which grows with `uses`.
  Observer(Inspector& inspector, nb::object host, std::shared_ptr<Uses> uses,
           std::shared_ptr<Heap> heap, bool follows_branches);
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  ~Observer();

  // Gives the digest of the branches taken.
  size_t Finish();

  const PyThreadState* thread() const { return thread_; }
  bool IsRehearsal() const { return heap_ != nullptr; }
  bool FollowsBranches() const { return follows_branches_; }
  bool IsPaused() const { return pauses_ > 0 || is_in_collector_; }
  void set_in_collector(bool is_in) { is_in_collector_ = is_in; }

  // Events. Execute says whether there is no more to learn at that place.
  void Start(PyObject* code);
  void Leave(PyObject* code);
  bool Execute(PyObject* code, int offset);
  void Call(PyObject* code, int offset, PyObject* callee, PyObject* first);
  void Branch(PyObject* code, int from, int to);

 private:
  struct Code {
    nb::object object;
    Treatment treatment;
    nb::object globals;  // Those that `is_done` holds for.
    std::optional<Bytecode> bytecode;
    std::vector<bool> is_done;  // By instruction.
  };
  // A running frame whose end matters.
  struct Frame {
    PyObject* code;
    PyFrameObject* frame;
    nb::object layer;  // Without one, the frame goes unobserved.
  };

  Code* FindObserved(PyObject* code);
  void Learn(Code& code);
  void EnterLayer(PyObject* code);
  bool Interpret(Code& code, int at);
  void LoadGlobal(Code& code, int at);
  bool LoadAttribute(const Bytecode& bytecode, int at);
  void MatchClass(const Bytecode& bytecode, int at);
  void Import(const Bytecode& bytecode, int at);
  void HandOver(PyObject* function, PyObject* callee);
  void CallWithName(const Bytecode& bytecode, int at, Role role,
                    PyObject* subject);
  void Ask(const Bytecode& bytecode, int at, PyObject* callee, PyObject* first);

  // `receiver` is null if it is not known.
  void UseSpecial(PyObject* name, PyObject* receiver, bool stores);
  bool IsSpecial(PyObject* name, bool stores) const;
  void UseAttribute(PyObject* name, bool stores = false);
  void LookUp(PyObject* dict, PyObject* name, bool escapes);
  // `container` is null if it is not known.
  void Edit(PyObject* container, bool appends = false);
  void Open(PyObject* object, bool with_classes);
  void OpenOne(PyObject* object);
  // Refuses if using `cause` has led the heap to what cannot be guarded.
  void CheckHeap(PyObject* cause);
  void Refuse(const std::string& reason);

  Inspector& inspector_;
  Rules rules_;
  nb::object host_;
  std::shared_ptr<Uses> uses_;
  std::shared_ptr<Heap> heap_;
  const PyThreadState* thread_;
  bool follows_branches_;
  nb::object missing_;
  nb::object special_reads_;
  nb::object special_stores_;

  int pauses_ = 0;
  bool is_in_collector_ = false;
  size_t branches_ = 0;
  absl::flat_hash_map<PyObject*, std::unique_ptr<Code>> code_;
  std::vector<Frame> frames_;
  absl::flat_hash_set<PyObject*> made_;  // The code of new functions.
  absl::flat_hash_map<std::pair<PyObject*, PyObject*>, bool> lookups_;
  absl::flat_hash_map<PyObject*, std::string> offenders_;
};

}  // namespace sirocco::python
