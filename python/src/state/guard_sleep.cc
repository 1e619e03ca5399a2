// Checks the objects that seldom change as a flat list of words in memory.
//
// A sleeper is anchored: it can be freed only after a watched dict on the way
// to it has changed, which wakes it, or an earlier word has.
#include <utility>

#include "python/src/state/guard.h"
#include "python/src/state/heap.h"

namespace sirocco::python {

// Every node has just passed.
void Guard::Sleep() {
  for (int at = Heap::kKeywords + 1; std::cmp_less(at, nodes_.size()); ++at) {
    const int parent = details_[at].parent;
    details_[at].is_anchored =
        parent < 0 || (parent > Heap::kKeywords &&
                       details_[parent].is_anchored && !IsDue(parent));
    if (!details_[at].is_anchored || !IsDue(at)) continue;
    const size_t size = words_.size();
    if (AddWords(at)) {
      sleepers_.push_back(at);
      ClearDue(at);
    } else {
      words_.resize(size);
    }
  }
}

// False if words cannot stand for a check of this node.
bool Guard::AddWords(int at) {
  const Node& node = nodes_[at];
  PyObject* object = node.bound;
  if (!node.is_always_due || HasItems(node.kind)) return false;
  const auto add = [&](PyObject* const* address) {
    words_.push_back({address, *address});
  };
  add(reinterpret_cast<PyObject**>(&object->ob_type));
  if (node.kind == Kind::kFunction) {
    add(&reinterpret_cast<PyFunctionObject*>(object)->func_closure);
  }
  for (int each = node.first; each < node.end; ++each) {
    const Slot& slot = slots_[each];
    PyObject** address = AddressOf(object, slot.access, slot.index);
    if (address == nullptr) return false;
    // A new object at the old address must not pass unseen.
    const bool is_checked_anyway =
        slot.child >= 0 &&
        (slot.test == Test::kAlias || nodes_[slot.child].is_always_due);
    if (*address != slot.expected && !is_checked_anyway) return false;
    add(address);
  }
  return true;
}

void Guard::CheckSleepers() {
  for (const auto& [address, expected] : words_) {
    if (*address != expected) return Wake();
  }
}

void Guard::Wake() {
  for (const int at : sleepers_) MarkDue(at);
  sleepers_.clear();
  words_.clear();
  quiet_checks_ = 0;
}

}  // namespace sirocco::python
