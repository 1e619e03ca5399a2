// Makes a guard from a heap.
#include <algorithm>
#include <utility>

#include "python/src/state/guard.h"
#include "python/src/state/heap.h"

namespace sirocco::python {
namespace {

// Whether a change to it would go unreported.
bool IsAlwaysDue(const Heap& heap, const Heap::Node& node) {
  PyTypeObject* type = Py_TYPE(node.object.ptr());
  // Such an object's class and dict can be replaced.
  const bool is_instance =
      PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE) == 0;
  switch (node.kind()) {
    case Kind::kDict:
      return is_instance || node.first < node.first_item;
    case Kind::kOrderedDict:  // move_to_end does not touch the dict under it.
      return is_instance || node.end - node.first_item > 1;
    case Kind::kFunction:
      return heap.Ran(node);
    case Kind::kBuiltin:
    case Kind::kCache:
    case Kind::kMember:
    case Kind::kRecord:
      return false;
    default:
      return !IsImmutable(node.kind()) || is_instance;
  }
}

bool ExpectsNothing(const Heap& heap, const Heap::Node& dict) {
  for (int at = dict.first; at < dict.end; ++at) {
    if (heap.slot(at).is_followed) return false;
  }
  return PyDict_CheckExact(dict.object.ptr());
}

}  // namespace

Guard::Guard(std::shared_ptr<Watcher> watcher, Heap& heap,
             std::vector<int> exported, nb::handle probes, Numbers numbers)
    : nodes_(heap.size()),
      due_((heap.size() + 63) / 64),
      inputs_(heap.inputs()),
      exported_(std::move(exported)),
      details_(heap.size()),
      trail_(heap.trail()),
      numbers_(std::move(numbers)),
      watcher_(std::move(watcher)) {
  for (int at = 0; at < heap.size(); ++at) AddNode(heap, at);
  for (const int at : exported_) {
    if (details_[at].binder >= 0)
      slots_[details_[at].binder].test = Test::kBind;
  }
  for (const nb::handle probe : probes) {
    const auto part = [&](size_t i) {
      return references_.Keep(probe[i].ptr());
    };
    probes_.push_back({part(0), part(1), part(2)});
  }
  moved_.reserve(nodes_.size());
  distinct_.reserve(nodes_.size());
}

void Guard::AddNode(Heap& heap, int at) {
  const Heap::Node& source = heap.node(at);
  PyObject* object = source.object.ptr();
  Node& node = nodes_[at];
  Detail& detail = details_[at];
  node = {.type = references_.Keep(Py_TYPE(object)),
          .first = static_cast<int>(slots_.size()),
          .kind = source.kind(),
          .is_always_due = IsAlwaysDue(heap, source),
          .is_pinned = source.is_pinned};
  detail.recorded = object;
  detail.filter = source.filter;
  references_.Keep(detail.filter.attributes);
  references_.Keep(detail.filter.lookups);
  detail.is_familiar = detail.is_anchored = !source.from_arguments;
  if (CanRebuild(*source.shape)) {
    detail.maker = heap.rules().Maker(node.type, node.kind);
  }

  node.first_item = node.first;
  for (int each = source.first; each < source.end; ++each) {
    const Heap::Slot& slot = heap.slot(each);
    if (!slot.is_followed && !source.filter.may_grow) continue;
    const bool checks_key = source.filter.whole || source.filter.may_grow;
    if (slot.access == Access::kItem && checks_key) {
      AddSlot(heap, at, {.index = slot.index}, slot.key.ptr(), slot.key_child);
    }
    const bool is_named = slot.key.is_valid() && IsScalar(slot.key.ptr());
    AddSlot(heap, at,
            {.key = is_named ? references_.Keep(slot.key.ptr()) : nullptr,
             .index = slot.index,
             .access = slot.access},
            slot.value.ptr(), slot.child);
    if (each < source.first_item) ++node.first_item;
  }
  node.end = static_cast<int>(slots_.size());

  // Keeping a tuple of constants makes its address as good as its contents.
  const bool is_constant =
      IsTuple(node.kind) && !node.is_always_due && at != Heap::kArguments &&
      std::all_of(slots_.begin() + node.first, slots_.end(),
                  [](const Slot& slot) { return slot.child < 0; });
  detail.is_kept = source.is_root || is_constant;
  if (detail.is_kept) references_.Keep(object);
  if (source.is_root) Rebind(at, object);
  if (at > Heap::kKeywords) MarkDue(at);
}

void Guard::AddSlot(Heap& heap, int holder, Slot slot, PyObject* value,
                    int child) {
  if (child == Heap::kNone || heap.node(child).is_root) {
    slot.expected = references_.Keep(value);
    const bool is_value =
        value != nullptr && child == Heap::kNone &&
        (IsScalar(value) || heap.rules().ShapeFor(value).kind == Kind::kValue);
    slot.test = is_value ? Test::kEqual : Test::kSame;
  } else {
    slot.expected = Unsettled();
    slot.child = child;
    Detail& detail = details_[child];
    if (detail.binder >= 0) {
      slot.test = Test::kAlias;
      detail.sharers.push_back(holder);
      // Only a dict that is there can be shared.
      slots_[detail.binder].test = Test::kBind;
    } else {
      const bool is_optional = slot.access == Access::kAttributes &&
                               ExpectsNothing(heap, heap.node(child));
      slot.test = is_optional ? Test::kBindOptional : Test::kBind;
      detail.parent = holder;
      detail.binder = static_cast<int>(slots_.size());
    }
  }
  slots_.push_back(slot);
}

}  // namespace sirocco::python
