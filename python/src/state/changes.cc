#include "python/src/state/changes.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace sirocco::python {
namespace {

bool IsSame(PyObject* before, PyObject* after) {
  return before == after ||
         (before != nullptr && IsScalar(before) && SameValue(before, after));
}

bool IsSame(const Entry& before, const Entry& after) {
  return before.key.is(after.key) &&
         IsSame(before.value.ptr(), after.value.ptr());
}

// The others follow from the state of something else.
bool IsStored(const Heap::Slot& slot) {
  return slot.is_followed && slot.access != Access::kGradient &&
         slot.access != Access::kReferent;
}

void Refill(const std::vector<Entry>& items, std::vector<Entry>& edits) {
  edits.push_back({.access = Access::kClear});
  edits.insert(edits.end(), items.begin(), items.end());
}

void EditSequence(const std::vector<Entry>& from, const std::vector<Entry>& to,
                  std::vector<Entry>& edits) {
  const auto [old_end, new_end] = std::ranges::mismatch(
      from, to, [](const Entry& a, const Entry& b) { return IsSame(a, b); });
  if (old_end != from.end()) return Refill(to, edits);
  edits.insert(edits.end(), new_end, to.end());
}

void EditDict(const std::vector<Entry>& from, const std::vector<Entry>& to,
              bool keeps_order, std::vector<Entry>& edits) {
  absl::flat_hash_map<PyObject*, const Entry*> gone;
  for (const Entry& item : from) gone.try_emplace(item.key.ptr(), &item);
  std::vector<Entry> writes;
  const Entry* last_kept = nullptr;
  bool has_added = false;
  for (const Entry& item : to) {
    const auto old = gone.extract(item.key.ptr());
    if (old.empty() || !IsSame(*old.mapped(), item)) writes.push_back(item);
    has_added |= old.empty();
    if (old.empty()) continue;
    const bool has_moved =
        has_added || (last_kept != nullptr && old.mapped() < last_kept);
    if (keeps_order && has_moved) return Refill(to, edits);
    last_kept = old.mapped();
  }
  for (const Entry& item : from) {
    if (gone.contains(item.key.ptr())) {
      edits.push_back({Access::kItem, item.index, item.key, {}});
    }
  }
  edits.insert(edits.end(), writes.begin(), writes.end());
}

std::vector<Entry> Edits(const Heap::Node& node, const Contents& from,
                         const Contents& to) {
  std::vector<Entry> edits;
  for (size_t i = 0; i < to.attributes.size(); ++i) {
    if (!IsSame(from.attributes[i], to.attributes[i])) {
      edits.push_back(to.attributes[i]);
    }
  }
  if (IsDict(node.kind())) {
    EditDict(from.items, to.items, node.filter.whole && !node.owner.is_valid(),
             edits);
  } else {
    EditSequence(from.items, to.items, edits);
  }
  return edits;
}

// Most objects are, and this way of telling copies nothing.
bool IsUntouched(const Heap& heap, const Heap::Node& node) {
  PyObject* object = node.object.ptr();
  for (int at = node.first; at < node.first_item; ++at) {
    const Heap::Slot& slot = heap.slot(at);
    if (IsStored(slot) &&
        slot.value.ptr() != ReadAttribute(object, slot.access, slot.index)) {
      return false;
    }
  }
  int at = node.first_item;
  const auto is_next = [&](PyObject* key, PyObject* value) {
    if (at == node.end) return false;
    const Heap::Slot& slot = heap.slot(at++);
    return slot.key.ptr() == key && slot.value.ptr() == value;
  };
  return ForEachItem(node.kind(), object, is_next) && at == node.end;
}

Change Compare(const Heap& heap, int at) {
  const Heap::Node& node = heap.node(at);
  PyObject* object = node.object.ptr();
  Contents before;
  Contents after;
  for (int each = node.first; each < node.first_item; ++each) {
    const Heap::Slot& slot = heap.slot(each);
    if (!IsStored(slot)) continue;
    before.attributes.push_back(slot);
    after.attributes.push_back(
        {slot.access, slot.index, slot.key,
         nb::borrow(ReadAttribute(object, slot.access, slot.index))});
  }
  for (int each = node.first_item; each < node.end; ++each) {
    if (heap.slot(each).is_followed) before.items.push_back(heap.slot(each));
  }
  int index = 0;
  ForEachItem(node.kind(), object, [&](PyObject* key, PyObject* value) {
    if (key == nullptr || node.filter.Covers(key)) {
      after.items.push_back({key == nullptr ? Access::kElement : Access::kItem,
                             index, nb::borrow(key), nb::borrow(value)});
    }
    ++index;
    return true;
  });
  return ChangeBetween(heap, at, before, after);
}

bool WasAssigned(const Uses& uses, const nb::object& name) {
  return name.is_valid() && PyUnicode_CheckExact(name.ptr()) &&
         uses.stored.contains(name);
}

// A cell's content goes by the name of the cell.
bool MayHaveSetField(const Heap& heap, const Uses& uses, const Heap::Node& node,
                     const Entry& field) {
  const bool is_cell =
      PyCell_Check(node.object.ptr()) && node.found_in != Heap::kNone;
  return WasAssigned(uses, field.key) ||
         (is_cell && WasAssigned(uses, heap.slot(node.found_in).key));
}

bool MayHaveEditedItems(const Uses& uses, PyObject* container,
                        const Change& change) {
  const auto is_attribute = [&](const Entry& edit) {
    return WasAssigned(uses, edit.key);
  };
  // Reading such a dict can add to it.
  const nb::object hook = Interned("__missing__");
  return uses.edits_unknown || uses.edited.contains(container) ||
         _PyType_Lookup(Py_TYPE(container), hook.ptr()) != nullptr ||
         std::ranges::any_of(change.redo, is_attribute) ||
         std::ranges::any_of(change.undo, is_attribute);
}

void SetForeignEditsAside(const Heap& heap, const Uses& uses, Change& change) {
  const Heap::Node& node = heap.node(change.node);
  if (uses.opened.contains(node.object.ptr())) return;
  const bool owns_items = MayHaveEditedItems(uses, node.object.ptr(), change);
  const auto is_own = [&](const Entry& edit) {
    switch (edit.access) {
      case Access::kField:
        return MayHaveSetField(heap, uses, node, edit);
      case Access::kItem:
        return node.filter.whole ? owns_items : WasAssigned(uses, edit.key);
      case Access::kElement:
      case Access::kClear:
        return owns_items;
      default:
        return true;
    }
  };
  const auto found = std::ranges::find_if_not(change.redo, is_own);
  if (found == change.redo.end()) return;
  change.foreign = PathOf(heap, change.node, *found);
  std::erase_if(change.redo, std::not_fn(is_own));
  std::erase_if(change.undo, std::not_fn(is_own));
}

// As when several threads write to one log.
void SetForeignAppendsAside(const Heap& heap, const Uses& uses,
                            Change& change) {
  const auto found = uses.edited.find(change.target.ptr());
  if (change.kind != Kind::kList || uses.edits_unknown ||
      found == uses.edited.end() || found->second.in_other_ways) {
    return;
  }
  const std::vector<Py_ssize_t>& own = found->second.appended_at;
  std::vector<Entry> redo;
  for (const Entry& edit : change.redo) {
    if (edit.access == Access::kClear) {
      // Items have moved, so the call's own can no longer be told apart.
      change.foreign = PathOf(heap, change.node, edit);
      return;
    }
    const bool is_own = edit.access != Access::kElement ||
                        std::ranges::binary_search(own, edit.index);
    (is_own ? redo : change.undo).push_back(edit);
    if (!is_own) change.foreign = PathOf(heap, change.node, edit);
  }
  change.redo = std::move(redo);
}

void WriteAll(const Change& change, const std::vector<Entry>& edits) {
  for (const Entry& edit : edits) {
    Write(change.kind, change.target.ptr(), edit.access, edit.index,
          edit.key.ptr(), edit.value.ptr());
  }
}

}  // namespace

Change ChangeBetween(const Heap& heap, int node, const Contents& before,
                     const Contents& after) {
  const Heap::Node& changed = heap.node(node);
  const bool is_class = changed.owner.is_valid();
  return {node, is_class ? changed.owner : changed.object,
          is_class ? Kind::kType : changed.kind(),
          Edits(changed, before, after), Edits(changed, after, before)};
}

std::string PathOf(const Heap& heap, int node, const Entry& edit) {
  if (edit.access == Access::kElement || edit.access == Access::kClear) {
    return heap.trail().Path(node);
  }
  return heap.trail().Path(
      Trail::StepTo(node, edit.access, edit.index, edit.key.ptr()));
}

std::vector<Change> FindChanges(const Heap& heap, const Uses& uses) {
  std::vector<Change> changes;
  for (int at = 0; at < heap.size(); ++at) {
    const Heap::Node& node = heap.node(at);
    if (node.filter.may_grow || IsUntouched(heap, node)) continue;
    Change change = Compare(heap, at);
    if (change.redo.empty()) continue;
    SetForeignEditsAside(heap, uses, change);
    SetForeignAppendsAside(heap, uses, change);
    changes.push_back(std::move(change));
  }
  return changes;
}

void Stores::Undo() const {
  for (const Change& change : changes_) WriteAll(change, change.undo);
}

void Stores::Redo() const {
  for (const Change& change : changes_) WriteAll(change, change.redo);
}

}  // namespace sirocco::python
