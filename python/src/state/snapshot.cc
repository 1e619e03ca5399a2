#include "python/src/state/snapshot.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "python/src/state/effects.h"

namespace sirocco::python {
namespace {

bool HoldsNumber(const Heap::Slot& slot) {
  return slot.is_followed && slot.value.is_valid() &&
         IsNumber(slot.value.ptr());
}

template <typename T>
nb::object ToPython(std::unique_ptr<T> object) {
  return nb::cast(object.release(), nb::rv_policy::take_ownership);
}

}  // namespace

Snapshot::Snapshot(Inspector& inspector, std::shared_ptr<Uses> uses,
                   nb::object function, const nb::tuple& args,
                   const nb::dict& kwargs,
                   const std::vector<std::string>& varying)
    : inspector_(inspector),
      function_(function.is_none() ? nb::object() : std::move(function)),
      heap_(inspector.policy,
            {.uses = std::move(uses),
             .varying = {varying.begin(), varying.end()}},
            function_, args, kwargs),
      args_(args),
      kwargs_(kwargs),
      stand_ins_(heap_.inputs().size()) {}

nb::list Snapshot::Inputs() const {
  nb::list inputs;
  for (const int at : heap_.inputs()) {
    const Heap::Node& node = heap_.node(at);
    inputs.append(nb::make_tuple(node.object, heap_.trail().Path(at).c_str(),
                                 node.from_arguments));
  }
  return inputs;
}

std::vector<std::string> Snapshot::ChangedNumbers(const Guard& older) const {
  std::vector<std::string> paths;
  for (const Heap::Slot& slot : heap_.slots()) {
    if (!HoldsNumber(slot)) continue;
    const Trail::Step step = Heap::StepTo(slot);
    const auto old = older.numbers().find(heap_.trail().Hash(step));
    if (old != older.numbers().end() &&
        old->second.type().is(slot.value.type()) &&
        !SameValue(old->second.ptr(), slot.value.ptr())) {
      paths.push_back(heap_.trail().Path(step));
    }
  }
  return paths;
}

Guard::Numbers Snapshot::Numbers() const {
  Guard::Numbers numbers;
  for (const Heap::Slot& slot : heap_.slots()) {
    if (!HoldsNumber(slot)) continue;
    numbers.try_emplace(heap_.trail().Hash(Heap::StepTo(slot)), slot.value);
  }
  return numbers;
}

nb::tuple Snapshot::Substitute(const nb::dict& stand_ins) {
  if (stand_ins.empty()) return nb::make_tuple(args_, kwargs_);
  std::vector<nb::object> replacements(heap_.size());
  for (const auto [position, stand_in] : stand_ins) {
    const auto input = nb::cast<size_t>(position);
    stand_ins_.at(input) = nb::borrow(stand_in);
    replacements[heap_.inputs()[input]] = stand_ins_[input];
  }
  // A tuple comes after what holds it, and is rebuilt before.
  std::vector<Change> changes;
  for (int at = heap_.size() - 1; at >= 0; --at) {
    SubstituteIn(at, replacements, changes);
  }
  substitution_ = Stores(std::move(changes));
  substitution_.Redo();
  if (replacements[Heap::kArguments].is_valid()) {
    args_ = replacements[Heap::kArguments];
  }
  if (replacements[Heap::kKeywords].is_valid()) {
    kwargs_ = replacements[Heap::kKeywords];
  }
  return nb::make_tuple(args_, kwargs_);
}

void Snapshot::SubstituteIn(int at, std::vector<nb::object>& replacements,
                            std::vector<Change>& changes) {
  const Heap::Node& node = heap_.node(at);
  const auto is_replaced = [&](int child) {
    return child != Heap::kNone && replacements[child].is_valid();
  };
  const auto refuse = [&](const Trail::Step& where) {
    throw Obstacle(
        absl::StrCat(heap_.trail().Path(where),
                     " varies, and nothing can stand in for it there"));
  };
  bool is_touched = false;
  for (int each = node.first; each < node.end; ++each) {
    const Heap::Slot& slot = heap_.slot(each);
    if (!is_replaced(slot.child) && !is_replaced(slot.key_child)) continue;
    is_touched = true;
    const bool is_hashed = is_replaced(slot.key_child) ||
                           node.kind() == Kind::kSet ||
                           node.kind() == Kind::kFrozenSet;
    const bool is_writable =
        each >= node.first_item || slot.access == Access::kField;
    if (is_hashed || !is_writable) refuse(Heap::StepTo(slot));
  }
  const bool is_rebuilt = is_touched && IsTuple(node.kind());
  if (node.is_root && (is_rebuilt || is_replaced(at)))
    refuse(heap_.trail()[at]);
  if (!is_touched) return;

  Contents before;
  Contents after;
  for (int each = node.first; each < node.end; ++each) {
    const Heap::Slot& slot = heap_.slot(each);
    if (!slot.is_followed) continue;
    const bool is_item = each >= node.first_item;
    (is_item ? before.items : before.attributes).push_back(slot);
    Entry& entry =
        (is_item ? after.items : after.attributes).emplace_back(slot);
    if (is_replaced(slot.child)) entry.value = replacements[slot.child];
  }
  if (is_rebuilt) {
    nb::list items;
    for (const Entry& item : after.items) items.append(item.value);
    PyTypeObject* type = Py_TYPE(node.object.ptr());
    replacements[at] = MakeTuple(type, heap_.rules().Maker(type, node.kind()),
                                 nb::tuple(items));
    for (const Entry& each : after.attributes) {
      Write(node.kind(), replacements[at].ptr(), each.access, each.index,
            each.key.ptr(), each.value.ptr());
    }
  } else if (at == Heap::kKeywords) {
    const nb::dict keywords;
    for (const Entry& item : after.items) keywords[item.key] = item.value;
    replacements[at] = keywords;
  } else {
    changes.push_back(ChangeBetween(heap_, at, before, after));
  }
}

std::shared_ptr<Heap> Snapshot::BeginRehearsal(std::shared_ptr<Uses> uses) {
  Heap::Givens givens;
  for (int input = 0; std::cmp_less(input, stand_ins_.size()); ++input) {
    const Heap::Given given = {input,
                               heap_.node(heap_.inputs()[input]).object.ptr()};
    const nb::object& stand_in = stand_ins_[input];
    if (stand_in.is_valid()) givens.try_emplace(stand_in.ptr(), given);
    if (!IsNumber(given.original)) {
      givens.try_emplace(given.original, given);
    } else if (!stand_in.is_valid() || IsScalar(stand_in.ptr())) {
      throw nb::value_error("a number that varies needs a stand-in");
    }
  }
  rehearsed_ = std::make_shared<Heap>(
      inspector_.policy,
      Heap::Options{.uses = std::move(uses), .givens = std::move(givens)},
      function_, args_, kwargs_);
  if (const auto problem = rehearsed_->TakeProblem()) throw Obstacle(*problem);
  return rehearsed_;
}

// The program takes every input, even one that only lazy set-up led to.
void Snapshot::ReachAllInputs() {
  for (int input = 0; std::cmp_less(input, stand_ins_.size()); ++input) {
    const auto is_reached = [&] {
      const std::vector<int>& inputs = rehearsed_->inputs();
      return std::cmp_less(input, inputs.size()) &&
             inputs[input] != Heap::kNone;
    };
    const int at = heap_.inputs()[input];
    if (!is_reached()) rehearsed_->Retrace(heap_, at);
    if (!is_reached()) {
      throw Obstacle(
          absl::StrCat(heap_.trail().Path(at), " changed meanwhile"));
    }
  }
}

nb::tuple Snapshot::Conclude(nb::handle result, nb::handle is_leaf,
                             nb::handle probes) {
  if (rehearsed_ == nullptr)
    throw nb::value_error("nothing has been rehearsed");
  ReachAllInputs();
  Effects::Needs needs;
  auto effects = std::make_unique<Effects>(*rehearsed_, result, is_leaf, needs);
  const nb::object guard = ToPython(
      std::make_unique<Guard>(inspector_.watcher, *rehearsed_,
                              std::move(needs.objects), probes, Numbers()));
  effects->set_guard(guard);
  return nb::make_tuple(guard, ToPython(std::move(effects)), needs.leaves);
}

void Snapshot::Restore() {
  if (const auto rehearsed = std::exchange(rehearsed_, nullptr)) {
    Stores(FindChanges(*rehearsed, *rehearsed->uses())).Undo();
  }
  std::exchange(substitution_, {}).Undo();
  stand_ins_.assign(stand_ins_.size(), {});
  args_ = heap_.node(Heap::kArguments).object;
  kwargs_ = heap_.node(Heap::kKeywords).object;
}

}  // namespace sirocco::python
