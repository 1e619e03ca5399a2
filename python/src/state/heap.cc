#include "python/src/state/heap.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace sirocco::python {
namespace {

using Need = Shape::Need;

// Checking more would take longer than most calls.
constexpr size_t kMostSlots = size_t{1} << 19;

bool IsName(const nb::object& key) {
  return key.is_valid() && PyUnicode_CheckExact(key.ptr());
}

// The entries of an lru_cache, which only the garbage collector is shown.
PyObject* TableOf(PyObject* cache, const std::vector<PyObject*>& referents) {
  PyObject* attributes = ReadAttribute(cache, Access::kAttributes, 0);
  PyObject* table = nullptr;
  for (PyObject* each : referents) {
    if (PyDict_CheckExact(each) && each != attributes) table = each;
  }
  return table;
}

}  // namespace

Heap::Heap(const Policy& policy, Options options, nb::handle function,
           nb::handle args, nb::handle kwargs)
    : rules_(policy), options_(std::move(options)) {
  for (const auto& [root, name] :
       {std::pair(args, "args"), {kwargs, "kwargs"}}) {
    Route route = RootRoute(Interned(name));
    route.from_arguments = true;
    AddNode(root.ptr(), rules_.ShapeFor(root.ptr()), route);
  }
  index_.clear();  // Each call has its own.
  Drain();
  if (function.is_valid())
    ReachRoot(function.ptr(), RootRoute(Interned("self")));
  Drain();
  if (options_.uses == nullptr) return;
  for (const nb::handle type : nb::getattr(policy.purity, "RESULT_CLASSES")) {
    ReachClass(AsType(type.ptr()));
  }
  for (const Lookup& lookup : options_.uses->lookups) NoteLookup(lookup);
  Drain();
}

void Heap::NoteAttribute(PyObject* name) {
  Wake(name);
  Drain();
}

void Heap::NoteLookup(const Lookup& lookup) {
  LookUp(ReachNamespace(lookup.dict.ptr()), lookup.name.ptr());
  PyObject* value = PyDict_GetItem(lookup.dict.ptr(), lookup.name.ptr());
  if (lookup.escapes && value != nullptr && PyModule_CheckExact(value)) {
    Reach(value, {});
  }
  Drain();
}

void Heap::NoteCode(PyObject* code) {
  if (const auto found = functions_.find(code); found != functions_.end()) {
    for (const int function : found->second) Revisit(function);
  }
  Drain();
}

void Heap::NoteOpened(PyObject* object) {
  const int at = Find(object);
  if (at == kNone) return;
  if (IsDict(nodes_[at].kind())) Widen(at, {.whole = true});
  Revisit(at);
  Drain();
}

void Heap::Pin(PyObject* object) {
  if (const int at = Find(object); at != kNone) nodes_[at].is_pinned = true;
}

std::optional<std::string> Heap::TakeProblem() {
  return std::exchange(problem_, std::nullopt);
}

int Heap::Retrace(const Heap& other, int node) {
  const Node& sought = other.node(node);
  if (node == kArguments || node == kKeywords) return node;
  if (sought.is_root || sought.found_in == kNone) {
    PyObject* object = sought.object.ptr();
    if (!sought.filter.whole) return ReachNamespace(object);
    ReachRoot(object, RootRoute(nb::str(other.trail_.Path(node).c_str())));
    Drain();
    return Find(object);
  }
  const Slot& way = other.slot(sought.found_in);
  const int holder = Retrace(other, way.holder);
  if (holder == kNone) return kNone;
  for (int at = nodes_[holder].first; at < nodes_[holder].end; ++at) {
    Slot& slot = slots_[at];
    const bool is_same = way.access == Access::kItem ? slot.key.is(way.key)
                                                     : slot.index == way.index;
    if (slot.access != way.access || !is_same) continue;
    if (!slot.is_followed && slot.access == Access::kItem) {
      LookUp(holder, slot.key.ptr());
    }
    slot.need = Need::kAlways;
    Offer(at);
    Drain();
    return way.child == node ? slot.child : slot.key_child;
  }
  return kNone;
}

bool Heap::Ran(const Node& function) const {
  return options_.uses != nullptr &&
         options_.uses->code.contains(
             PyFunction_GET_CODE(function.object.ptr()));
}

int Heap::Find(PyObject* object) const {
  const auto found = index_.find(object);
  return found == index_.end() ? kNone : found->second;
}

Trail::Step Heap::StepTo(const Slot& slot) {
  return Trail::StepTo(slot.holder, slot.access, slot.index, slot.key.ptr());
}

Heap::Route Heap::RootRoute(nb::object name, Access access) {
  return {.step = {.access = access, .key = std::move(name)}};
}

// Breadth first, so that an object's path is a shortest one.
void Heap::Drain() {
  for (; !queue_.empty(); queue_.pop_front()) Follow(queue_.front());
}

void Heap::Follow(int at) {
  Slot& slot = slots_[at];
  const Node& holder = nodes_[slot.holder];
  if (slot.access == Access::kGradient) {
    slot.value = nb::borrow(ReadComputed(holder.object.ptr(), slot.access));
  }
  PyObject* value = slot.value.ptr();
  if (value == nullptr || holder.kind() == Kind::kType) return;
  const bool has_plain_key = !slot.key.is_valid() || IsScalar(slot.key.ptr());
  const bool may_vary = !options_.varying.empty() && IsNumber(value);
  if (has_plain_key && IsScalar(value) && !may_vary) return;

  const Route route = {StepTo(slot), at, holder.from_arguments};
  if (!has_plain_key) slot.key_child = Reach(slot.key.ptr(), route);
  if (may_vary && options_.varying.contains(trail_.Path(route.step))) {
    slot.child = AddNode(value, rules_.number_shape(), route);
  } else if (slot.access == Access::kAttributes ||
             slot.access == Access::kLocals) {
    slot.child =
        ReachAttributes(value, route, holder.kind() == Kind::kNamespace);
  } else if (holder.kind() == Kind::kFunction &&
             IsText(slot.key.ptr(), "__globals__")) {
    slot.child = ReachNamespace(value);
  } else if (PyModule_CheckExact(value) && !holder.filter.whole &&
             holder.filter.attributes == nullptr) {
    return;  // NoteLookup knows whether it escapes.
  } else {
    Judge(slot);
    slot.child = Reach(value, route);
  }
}

// Native code can call what it is handed, unobserved.
void Heap::Judge(const Slot& slot) {
  PyObject* value = slot.value.ptr();
  if (!options_.givens || PyCallable_Check(value) == 0) return;
  const Node& holder = nodes_[slot.holder];
  if (slot.need != Need::kCalled) {
    // A module has many functions whose names happen to be in use elsewhere.
    const bool is_by_chance = holder.is_root && !holder.owner.is_valid() &&
                              !holder.filter.whole &&
                              !holder.filter.LooksUp(slot.key.ptr());
    if (PyType_Check(value) || is_by_chance) return;
  }
  const Role role = rules_.RoleOf(value);
  if (role == Role::kRefused ||
      (slot.need == Need::kCalled && role != Role::kPure)) {
    if (!problem_) problem_ = absl::StrCat("it uses ", rules_.Describe(value));
  }
}

int Heap::Reach(PyObject* object, const Route& route) {
  if (IsScalar(object)) return kNone;
  if (options_.givens) {
    const auto given = options_.givens->find(object);
    if (given != options_.givens->end()) {
      return ReachGiven(given->second, object, route);
    }
  }
  const Shape& shape = rules_.ShapeFor(object);
  const Kind kind = shape.kind;
  if (kind == Kind::kValue || kind == Kind::kFixed) return kNone;
  if (IsSingular(kind)) {
    ReachSingular(object, shape, route);
    return kNone;
  }
  if (kind == Kind::kOpaque || object == PyImport_GetModuleDict()) {
    Complain(route.step, absl::StrCat("is ", Summary(object),
                                      ", whose state cannot be checked"));
    return kNone;
  }
  if (const int known = Find(object); known != kNone && !IsImmutable(kind)) {
    if (IsDict(kind)) Widen(known, {.whole = true});
    return known;
  }
  if (kind == Kind::kTensor && options_.givens) {
    Complain(route.step, "is a tensor that the call before did not reach");
    return kNone;
  }
  if (slots_.size() + ItemCount(kind, object) > kMostSlots) {
    Complain(route.step, "leads to too many objects to check");
    return kNone;
  }
  return AddNode(object, shape, route);
}

int Heap::ReachGiven(const Given& given, PyObject* object, const Route& route) {
  int at = Find(object);
  if (at == kNone && !IsNumber(given.original)) at = Find(given.original);
  if (at == kNone) {
    at = AddNode(given.original,
                 IsNumber(given.original) ? rules_.number_shape()
                                          : rules_.ShapeFor(given.original),
                 route);
    nodes_[at].input = given.position;
    inputs_.resize(std::max<size_t>(inputs_.size(), given.position + 1), kNone);
    inputs_[given.position] = at;
  }
  index_.try_emplace(object, at);
  return at;
}

int Heap::ReachAttributes(PyObject* dict, const Route& route, bool whole) {
  const Uses* uses = options_.uses.get();
  Filter filter = {.whole =
                       whole || uses == nullptr || uses->opened.contains(dict)};
  if (uses != nullptr) filter.attributes = uses->attributes.ptr();
  const int known = Find(dict);
  if (known == kNone)
    return AddNode(dict, rules_.ShapeFor(dict), route, filter);
  Widen(known, filter);
  return known;
}

int Heap::ReachNamespace(PyObject* dict, nb::object name) {
  int at = Find(dict);
  if (at == kNone) {
    if (dict == PyImport_GetModuleDict()) name = Interned("sys.modules");
    if (!name.is_valid())
      name = nb::borrow(PyDict_GetItemString(dict, "__name__"));
    if (!IsName(name)) name = Interned("globals()");
    at = AddNode(dict, rules_.ShapeFor(dict),
                 RootRoute(std::move(name), Access::kAttributes), {});
  }
  nodes_[at].is_root = true;
  return at;
}

void Heap::ReachRoot(PyObject* object, const Route& route) {
  const int known = Find(object);
  if (known != kNone && nodes_[known].is_root) return;
  const int at = Reach(object, {.step = route.step});
  if (at != kNone) nodes_[at].is_root = true;
}

void Heap::ReachSingular(PyObject* object, const Shape& shape,
                         const Route& route) {
  if (options_.uses == nullptr || Find(object) != kNone) return;
  if (shape.kind == Kind::kType) return ReachClass(AsType(object));
  if (shape.kind == Kind::kModule) {
    PyObject* dict = PyModule_GetDict(object);
    ReachNamespace(dict);
    ReachAttributes(dict, {}, false);
    return ReachClass(Py_TYPE(object));
  }
  nodes_[AddNode(object, shape, {.step = route.step})].is_root = true;
  if (shape.kind == Kind::kCache) ReachCache(object, route);
  if (shape.kind != Kind::kBuiltin) return;
  PyObject* inner = CapturedFunction(object);
  if (inner == nullptr) inner = BoundObject(object);
  // The methods of an opaque object are not pure.
  if (inner != nullptr && rules_.ShapeFor(inner).kind != Kind::kOpaque) {
    ReachRoot(inner, route);
  }
}

void Heap::ReachClass(PyTypeObject* type) {
  PyObject* object = AsObject(type);
  if (options_.uses == nullptr || Find(object) != kNone) return;
  const Shape& shape = rules_.ShapeFor(object);
  if (shape.kind != Kind::kType) return;
  const nb::object name = Checked(PyType_GetQualName(type));
  nodes_[AddNode(object, shape, RootRoute(name))].is_root = true;
  nodes_[ReachNamespace(type->tp_dict, name)].owner = nb::borrow(object);
  ReachAttributes(type->tp_dict, {}, false);
  for (const nb::handle base : nb::handle(type->tp_mro)) {
    ReachClass(AsType(base.ptr()));
  }
}

// A cached result stays the answer for as long as its entry is there.
void Heap::ReachCache(PyObject* cache, const Route& route) {
  const std::vector<PyObject*> referents = Referents(cache);
  PyObject* table = TableOf(cache, referents);
  PyObject* function = PyDict_GetItemString(
      ReadAttribute(cache, Access::kAttributes, 0), "__wrapped__");
  if (table == nullptr || function == nullptr || !PyFunction_Check(function)) {
    return Complain(route.step, "is a cache around a native function");
  }
  cached_code_.insert(PyFunction_GET_CODE(function));
  const int at = AddNode(table, rules_.ShapeFor(table), {.step = route.step},
                         {.may_grow = true});
  nodes_[at].is_root = true;
  const Node& entries = nodes_[at];
  if (entries.first_item == entries.end) return;
  std::vector<PyObject*> results;
  PyObject* link = slots_[entries.first_item].value.ptr();
  if (absl::EndsWith(Py_TYPE(link)->tp_name, "_lru_list_elem")) {
    // A bounded cache shows each link as its key, its result and its type.
    for (size_t i = 1; i < referents.size(); ++i) {
      if (referents[i] == AsObject(Py_TYPE(link))) {
        results.push_back(referents[i - 1]);
      }
    }
  } else {
    for (int each = entries.first_item; each < entries.end; ++each) {
      results.push_back(slots_[each].value.ptr());
    }
  }
  for (int i = 0; std::cmp_less(i, results.size()); ++i) {
    ReachRoot(results[i],
              {.step = Trail::StepTo(at, Access::kElement, i, nullptr)});
  }
}

int Heap::AddNode(PyObject* object, const Shape& shape, const Route& route,
                  const Filter& filter) {
  const int at = size();
  nodes_.push_back({.object = nb::borrow(object),
                    .shape = &shape,
                    .found_in = route.slot,
                    .from_arguments = route.from_arguments,
                    .filter = filter});
  trail_.Add(route.step);
  if (shape.kind != Kind::kNumber) index_.try_emplace(object, at);
  if (!options_.givens &&
      (shape.kind == Kind::kTensor || shape.kind == Kind::kNumber)) {
    nodes_[at].input = static_cast<int>(inputs_.size());
    inputs_.push_back(at);
  }
  if (shape.kind == Kind::kFunction) {
    functions_[PyFunction_GET_CODE(object)].push_back(at);
  }
  AddSlots(at);
  if (PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_HEAPTYPE) != 0) {
    ReachClass(Py_TYPE(object));
  }
  return at;
}

void Heap::AddSlots(int at) {
  Node& node = nodes_[at];
  PyObject* object = node.object.ptr();
  node.first = static_cast<int>(slots_.size());
  for (const auto& [access, index, name, need] : node.shape->attributes) {
    PyObject* value = access == Access::kGradient
                          ? nullptr
                          : ReadAttribute(object, access, index);
    AddSlot(at, {access, index, name, nb::borrow(value)}, need);
  }
  if (node.kind() == Kind::kFunction &&
      PyFunction_GET_CLOSURE(object) != nullptr) {
    auto* code = reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(object));
    int index = 0;
    for (const nb::handle name : Checked(PyCode_GetFreevars(code))) {
      PyObject* cell = ReadAttribute(object, Access::kClosure, index);
      AddSlot(at,
              {Access::kClosure, index++, nb::borrow(name), nb::borrow(cell)},
              Need::kRunning);
    }
  }
  node.first_item = static_cast<int>(slots_.size());
  const Access access = IsDict(node.kind()) ? Access::kItem : Access::kElement;
  int index = 0;
  ForEachItem(node.kind(), object, [&](PyObject* key, PyObject* value) {
    AddSlot(at, {access, index++, nb::borrow(key), nb::borrow(value)},
            Need::kAlways);
    return true;
  });
  node.end = static_cast<int>(slots_.size());
}

void Heap::AddSlot(int holder, Entry entry, Need need) {
  const int at = static_cast<int>(slots_.size());
  Slot& slot = slots_.emplace_back(Slot{std::move(entry), holder, need});
  Offer(at);
  if (!slot.is_followed && IsName(slot.key)) {
    int& first = waiting_.try_emplace(PyObject_Hash(slot.key.ptr()), kNone)
                     .first->second;
    slot.next_waiting = std::exchange(first, at);
  }
}

void Heap::Widen(int dict, const Filter& filter) {
  Filter& own = nodes_[dict].filter;
  if (own.whole || (!filter.whole && own.attributes != nullptr)) return;
  own.whole = filter.whole;
  own.attributes = filter.attributes;
  Revisit(dict);
  // Modules that were only looked through can now be asked for anything.
  for (int at = nodes_[dict].first_item; at < nodes_[dict].end; ++at) {
    const Slot& slot = slots_[at];
    if (slot.is_followed && PyModule_CheckExact(slot.value.ptr()) &&
        own.LooksUp(slot.key.ptr()) &&
        Filter{.whole = own.whole, .attributes = own.attributes}.Covers(
            slot.key.ptr())) {
      queue_.push_back(at);
    }
  }
}

void Heap::LookUp(int dict, PyObject* name) {
  Node& node = nodes_[dict];
  if (!node.lookups.is_valid()) {
    node.lookups = nb::set();
    node.filter.lookups = node.lookups.ptr();
  }
  if (PySet_Add(node.lookups.ptr(), name) != 0) throw nb::python_error();
  Wake(name);
}

void Heap::Wake(PyObject* name) {
  const auto found = waiting_.find(PyObject_Hash(name));
  if (found == waiting_.end()) return;
  for (int at = found->second; at != kNone; at = slots_[at].next_waiting) {
    Offer(at);
  }
}

void Heap::Revisit(int at) {
  for (int slot = nodes_[at].first; slot < nodes_[at].end; ++slot) Offer(slot);
}

void Heap::Offer(int at) {
  Slot& slot = slots_[at];
  if (slot.is_followed || !IsNeeded(slot)) return;
  slot.is_followed = true;
  queue_.push_back(at);
}

bool Heap::IsNeeded(const Slot& slot) const {
  const Node& holder = nodes_[slot.holder];
  if (slot.access == Access::kItem) return holder.filter.Covers(slot.key.ptr());
  if (slot.need == Need::kAlways || slot.need == Need::kCalled) return true;
  const Uses* uses = options_.uses.get();
  if (uses == nullptr) {
    return slot.access == Access::kField && holder.kind() != Kind::kFunction;
  }
  if (slot.need == Need::kRunning && Ran(holder)) return true;
  return slot.access != Access::kClosure &&
         (uses->attributes.contains(slot.key) ||
          uses->opened.contains(holder.object.ptr()));
}

void Heap::Complain(const Trail::Step& where, absl::string_view why) {
  if (!problem_) problem_ = absl::StrCat(trail_.Path(where), " ", why);
}

}  // namespace sirocco::python
