#include "python/src/state/guard.h"

#include <bit>

#include "python/src/state/heap.h"

namespace sirocco::python {
namespace {

// A call that stores to its own model wakes it each time, and never gets here.
constexpr int kChecksBeforeSleep = 3;

}  // namespace

bool Guard::Check(PyObject* const* args, size_t count, PyObject* kwnames,
                  Match& match) {
  // Before anything is bound: dropping a reference can run any code.
  match.inputs.clear();
  match.objects.clear();
  // Reading an unusual object may run Python, and so let another thread in.
  if (is_busy_) return Fail({.cause = Miss::kBusy});
  is_busy_ = true;
  const bool probes_hold = ProbesHold();
  if (probes_hold) CheckSleepers();
  const bool holds = probes_hold && BindArguments(args, count, kwnames) &&
                     Sweep() && AreDistinct();
  is_busy_ = false;
  if (!holds) return false;
  if (quiet_checks_ < kChecksBeforeSleep) {
    if (++quiet_checks_ == kChecksBeforeSleep) Sleep();
  }
  match.inputs.reserve(inputs_.size());
  for (const int at : inputs_) {
    match.inputs.push_back(nb::borrow(nodes_[at].bound));
  }
  for (const int at : exported_) {
    match.objects.push_back(nb::borrow(nodes_[at].bound));
  }
  return true;
}

bool Guard::Check(const nb::tuple& args, const nb::dict& kwargs, Match& match) {
  std::vector<PyObject*> values;
  for (const nb::handle value : args) values.push_back(value.ptr());
  for (const auto [name, value] : kwargs) values.push_back(value.ptr());
  const nb::tuple names(kwargs.keys());
  return Check(values.data(), args.size(), names.ptr(), match);
}

bool Guard::BindArguments(PyObject* const* args, size_t count,
                          PyObject* kwnames) {
  const Node& positional = nodes_[Heap::kArguments];
  if (std::cmp_not_equal(count, positional.end - positional.first)) {
    return Fail({Miss::kSize, Heap::kArguments});
  }
  for (int at = positional.first; at < positional.end; ++at) {
    if (!Accept(Heap::kArguments, at, *args++)) return false;
  }
  const Node& keywords = nodes_[Heap::kKeywords];
  const Py_ssize_t names = kwnames == nullptr ? 0 : PyTuple_GET_SIZE(kwnames);
  if (2 * names != keywords.end - keywords.first) {
    return Fail({Miss::kSize, Heap::kKeywords});
  }
  for (int i = 0; i < names; ++i) {
    const int at = keywords.first + 2 * i;
    if (!Accept(Heap::kKeywords, at, PyTuple_GET_ITEM(kwnames, i)) ||
        !Accept(Heap::kKeywords, at + 1, args[i])) {
      return false;
    }
  }
  return true;
}

// A node comes after the one that binds it, and stays due after a miss. So by
// the time it is looked at, its object is known to be alive.
bool Guard::Sweep() {
  for (size_t word = 0; word < due_.size(); ++word) {
    for (uint64_t ahead = ~uint64_t{0}; (due_[word] & ahead) != 0;) {
      const int bit = std::countr_zero(due_[word] & ahead);
      const int at = static_cast<int>(word) * 64 + bit;
      if (!Verify(at)) return false;
      const Node& node = nodes_[at];
      if (!node.is_always_due || (IsDict(node.kind) && !node.is_watched)) {
        Settle(at);
      }
      ahead = ~uint64_t{1} << bit;
    }
  }
  return true;
}

bool Guard::Verify(int at) {
  const Node& node = nodes_[at];
  PyObject* object = node.bound;
  if (object == nullptr) return true;  // An optional dict.
  if (Py_TYPE(object) != node.type) {
    return Fail({.cause = Miss::kType, .at = at, .found = object});
  }
  if (node.is_pinned && object != details_[at].recorded) {
    return Fail({Miss::kAddress, at});
  }
  for (int each = node.first; each < node.first_item; ++each) {
    const Slot& slot = slots_[each];
    if (!Accept(at, each,
                ReadAttribute(object, slot.access, slot.index,
                              slot.test != Test::kBindOptional))) {
      return false;
    }
  }
  if (IsDict(node.kind) && !details_[at].filter.whole) {
    return details_[at].filter.may_grow ? VerifyCache(at) : VerifyNames(at);
  }
  return (node.first_item == node.end && ItemCount(node.kind, object) == 0) ||
         VerifyItems(at);
}

bool Guard::VerifyItems(int at) {
  const Node& node = nodes_[at];
  miss_ = {Miss::kSize, at};  // Unless an item has its own reason.
  int next = node.first_item;
  const auto accept = [&](PyObject* key, PyObject* value) {
    if (next == node.end) return false;
    if (key != nullptr && !Accept(at, next++, key)) return false;
    return Accept(at, next++, value);
  };
  return ForEachItem(node.kind, node.bound, accept) && next == node.end;
}

// The order of attributes does not matter, but is nearly always the same.
bool Guard::VerifyNames(int at) {
  const Node& node = nodes_[at];
  const Filter& filter = details_[at].filter;
  const Slot* slots = slots_.data() + node.first_item;
  const int count = node.end - node.first_item;
  values_.assign(count, nullptr);
  int next = 0;
  const auto gather = [&](PyObject* key, PyObject* value) {
    if (next == count || slots[next].key != key) {
      if (!filter.Covers(key)) return true;
      next = 0;
      while (next < count && !SameValue(slots[next].key, key)) ++next;
      if (next == count) {
        return Fail({.cause = Miss::kNewKey, .at = at, .found = key});
      }
    }
    values_[next++] = value;
    return true;
  };
  if (!ForEachItem(Kind::kDict, node.bound, gather)) return false;
  for (int i = 0; i < count; ++i) {
    if (!Accept(at, node.first_item + i, values_[i])) return false;
  }
  return true;
}

bool Guard::VerifyCache(int at) {
  const Node& node = nodes_[at];
  int next = node.first_item;
  ForEachItem(Kind::kDict, node.bound, [&](PyObject* key, PyObject* value) {
    if (next == node.end) return false;
    if (slots_[next].expected == key && slots_[next + 1].expected == value) {
      next += 2;
    }
    return true;
  });
  return next == node.end || Fail({Miss::kSize, at});
}

bool Guard::Examine(int holder, int at, PyObject* value) {
  const Slot& slot = slots_[at];
  switch (slot.test) {
    case Test::kSame:
      break;
    case Test::kEqual:
      if (SameValue(slot.expected, value)) return true;
      break;
    case Test::kAlias:
      if (value == nodes_[slot.child].bound) return true;
      break;
    case Test::kBind:
      if (value == nullptr) break;
      [[fallthrough]];
    case Test::kBindOptional:
      if (value != nodes_[slot.child].bound) Rebind(slot.child, value);
      // Even at the same address, it may be a new object.
      MarkDue(slot.child);
      return true;
  }
  return Fail({Miss::kSlot, holder, at, value});
}

void Guard::Rebind(int at, PyObject* object) {
  Node& node = nodes_[at];
  Detail& detail = details_[at];
  if (node.is_watched) watcher_->Unwatch(node.bound, this, at);
  if (node.bound != nullptr) detail.is_familiar = false;
  Unsettle(at);
  node.bound = object;
  for (const int sharer : detail.sharers) {
    if (sharer > Heap::kKeywords) MarkDue(sharer);
  }
  if (!detail.has_moved && !IsImmutable(node.kind)) {
    detail.has_moved = true;
    moved_.push_back(at);
  }
}

// Spares a node that has passed from the next checks, as far as is safe.
void Guard::Settle(int at) {
  Node& node = nodes_[at];
  Detail& detail = details_[at];
  if (IsDict(node.kind) && node.bound != nullptr && !node.is_watched) {
    // Watching a dict that lasts one call would cost more than it saves.
    if (!std::exchange(detail.is_familiar, true)) return;
    node.is_watched = watcher_->Watch(node.bound, this, at);
    if (!node.is_watched) return;
  }
  if (!node.is_always_due) ClearDue(at);
  const bool cannot_be_replaced =
      node.is_watched || node.bound == nullptr ||
      (detail.is_kept && node.bound == detail.recorded);
  if (cannot_be_replaced && detail.binder >= 0) {
    slots_[detail.binder].expected = node.bound;
  }
}

void Guard::Unsettle(int at) {
  nodes_[at].is_watched = false;
  const int binder = details_[at].binder;
  if (binder >= 0) slots_[binder].expected = Unsettled();
}

// Two objects that were different must still be.
bool Guard::AreDistinct() {
  for (const int at : moved_) {
    PyObject* old = std::exchange(details_[at].listed, nullptr);
    if (old != nullptr) distinct_.erase(old);
  }
  for (; !moved_.empty(); moved_.pop_back()) {
    const int at = moved_.back();
    PyObject* object = nodes_[at].bound;
    if (object != nullptr) {
      const auto [first, is_new] = distinct_.try_emplace(object, at);
      if (!is_new) return Fail({Miss::kShared, at, first->second});
    }
    details_[at].listed = object;
    details_[at].has_moved = false;
  }
  return true;
}

bool Guard::ProbesHold() {
  for (const Probe& probe : probes_) {
    const nb::object found =
        nb::steal(PyObject_Call(probe.function, probe.arguments, nullptr));
    if (!found.is_valid() ||
        PyObject_RichCompareBool(found.ptr(), probe.expected, Py_EQ) != 1) {
      PyErr_Clear();
      return Fail({Miss::kProbe, static_cast<int>(&probe - probes_.data())});
    }
  }
  return true;
}

void Guard::Touch(int node, PyObject* key) {
  const Filter& filter = details_[node].filter;
  if (key != nullptr && !filter.may_grow && !filter.Covers(key)) return;
  MarkDue(node);
  if (details_[node].is_anchored) Wake();
}

void Guard::Forget(int node) {
  nodes_[node].is_watched = false;
  Rebind(node, nullptr);
  details_[node].is_familiar = false;
  Touch(node, nullptr);
  const int parent = details_[node].parent;
  if (parent > Heap::kKeywords) MarkDue(parent);
}

int Guard::Visit(visitproc visit, void* arg) const {
  return references_.Visit(visit, arg);
}

void Guard::Clear() {
  is_busy_ = true;  // For good.
  for (int at = 0; std::cmp_less(at, nodes_.size()); ++at) {
    Node& node = nodes_[at];
    if (std::exchange(node.is_watched, false)) {
      watcher_->Unwatch(node.bound, this, at);
    }
  }
  references_.Clear();
}

}  // namespace sirocco::python
