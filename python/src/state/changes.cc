#include "python/src/state/changes.h"

#include <algorithm>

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

void SetForeignEditsAside(const Uses& uses, Change& change) {
  const auto is_foreign = [&](const Entry& edit) {
    if (edit.access != Access::kItem || uses.stored.contains(edit.key)) {
      return false;
    }
    change.foreign = edit.key;
    return true;
  };
  std::erase_if(change.redo, is_foreign);
  std::erase_if(change.undo, is_foreign);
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

std::vector<Change> FindChanges(const Heap& heap) {
  std::vector<Change> changes;
  for (int at = 0; at < heap.size(); ++at) {
    const Heap::Node& node = heap.node(at);
    if (node.filter.may_grow || IsUntouched(heap, node)) continue;
    Change change = Compare(heap, at);
    if (change.redo.empty()) continue;
    if (!node.filter.whole) SetForeignEditsAside(*heap.uses(), change);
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
