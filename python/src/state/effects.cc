#include "python/src/state/effects.h"

#include <deque>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "python/src/state/changes.h"
#include "python/src/state/heap.h"

namespace sirocco::python {
namespace {

constexpr int kDeepestTuple = 200;

}  // namespace

// Whatever the call could reach is in the heap, so every other object is new.
class Effects::Planner {
 public:
  Planner(Effects& effects, Heap& heap, nb::handle is_leaf, Needs& needs)
      : effects_(effects), heap_(heap), is_leaf_(is_leaf), needs_(needs) {}

  Source PlanResult(PyObject* result) {
    where_ = "the result";
    const Source source = SourceOf(result);
    FillNewObjects();
    return source;
  }

  void PlanStores(const Change& change) {
    if (!change.foreign.empty()) {
      throw Obstacle(absl::StrCat("something else changed ", change.foreign,
                                  " while it ran"));
    }
    const Heap::Node& node = heap_.node(change.node);
    Step step = {.kind = change.kind,
                 .target = node.is_root ? Constant(change.target.ptr())
                                        : Existing(change.node)};
    for (const Entry& edit : change.redo) {
      where_ = PathOf(heap_, change.node, edit);
      if (edit.access == Access::kReadOnlyField ||
          (edit.access == Access::kContent && !edit.value.is_valid())) {
        throw Obstacle(absl::StrCat("it changes ", where_));
      }
      std::vector<std::string>& stores = effects_.stores_;
      if (stores.empty() || stores.back() != where_) stores.push_back(where_);
      step.edits.push_back(EditOf(edit));
      FillNewObjects();
    }
    effects_.steps_.push_back(std::move(step));
  }

  // What the call set on its new tensors. That may lead to more of them.
  void PlanLeafAttributes() {
    where_ = "an attribute of a new tensor";
    for (int leaf = 0; std::cmp_less(leaf, needs_.leaves.size()); ++leaf) {
      PyObject* object = needs_.leaves[leaf].ptr();
      if (heap_.rules().ShapeFor(object).kind != Kind::kTensor) continue;
      PyObject* dict = ReadAttribute(object, Access::kAttributes, 0, false);
      if (dict == nullptr || PyDict_GET_SIZE(dict) == 0) continue;
      Step step = {
          .kind = Kind::kTensor,
          .target = {Source::kLeaf, leaf},
          .edits = {{.access = Access::kAttributes, .value = SourceOf(dict)}}};
      FillNewObjects();
      effects_.steps_.push_back(std::move(step));
    }
  }

 private:
  Source Constant(PyObject* object) {
    return {.constant = effects_.references_.Keep(object)};
  }

  Source Existing(int at) {
    const Heap::Node& node = heap_.node(at);
    if (node.input != Heap::kNone) return {Source::kInput, node.input};
    if (node.is_root) return Constant(node.object.ptr());
    const auto [place, is_new] =
        exported_.try_emplace(at, needs_.objects.size());
    if (is_new) needs_.objects.push_back(at);
    return {Source::kObject, place->second};
  }

  Source SourceOf(PyObject* object, int depth = 0) {
    if (object == nullptr || IsScalar(object)) return Constant(object);
    if (const int at = heap_.Find(object); at != Heap::kNone)
      return Existing(at);
    if (const auto known = planned_.find(object); known != planned_.end()) {
      return known->second;
    }
    const Source source = SourceOfNew(object, depth);
    planned_.try_emplace(object, source);
    return source;
  }

  Source SourceOfNew(PyObject* object, int depth) {
    if (nb::bool_(is_leaf_(nb::handle(object)))) {
      needs_.leaves.append(nb::handle(object));
      return {Source::kLeaf, static_cast<int>(effects_.leaf_count_++)};
    }
    const Shape& shape = heap_.rules().ShapeFor(object);
    if (IsConstant(object, shape.kind)) return Constant(object);
    if (!CanRebuild(shape) || depth > kDeepestTuple) {
      throw Obstacle(absl::StrCat(where_, " holds ", Summary(object),
                                  ", which cannot be made again"));
    }
    PyTypeObject* type = effects_.references_.Keep(Py_TYPE(object));
    Step step = {shape.kind, type, heap_.rules().Maker(type, shape.kind)};
    if (IsTuple(shape.kind)) {
      bool is_constant = shape.attributes.empty();
      ForEachItem(shape.kind, object, [&](PyObject*, PyObject* value) {
        step.edits.push_back({.value = SourceOf(value, depth + 1)});
        is_constant &= step.edits.back().value.from == Source::kConstant;
        return true;
      });
      if (is_constant) return Constant(object);
    }
    effects_.steps_.push_back(std::move(step));
    unfilled_.push_back(object);
    return {Source::kBuilt, built_count_++};
  }

  static bool IsConstant(PyObject* object, Kind kind) {
    if (kind == Kind::kBuiltin) return BoundObject(object) == nullptr;
    return kind == Kind::kValue || kind == Kind::kFixed ||
           kind == Kind::kMember || kind == Kind::kModule;
  }

  Edit EditOf(const Entry& entry) {
    PyObject* hashed =
        entry.access == Access::kItem ? entry.key.ptr() : nullptr;
    if (hashed != nullptr) RequireHashable(hashed);
    return {entry.access, entry.index, SourceOf(entry.key.ptr()),
            SourceOf(entry.value.ptr())};
  }

  // An object that is not filled yet may not know its hash.
  void RequireHashable(PyObject* key) {
    if (!IsScalar(key) && heap_.Find(key) == Heap::kNone &&
        Py_TYPE(key)->tp_hash != PyBaseObject_Type.tp_hash &&
        heap_.rules().ShapeFor(key).kind == Kind::kPlain) {
      throw Obstacle(absl::StrCat(where_, " is keyed by ", Summary(key),
                                  " that the call made"));
    }
  }

  // Filling comes after making, since objects can hold each other.
  void FillNewObjects() {
    for (; !unfilled_.empty(); unfilled_.pop_front()) {
      PyObject* object = unfilled_.front();
      const Shape& shape = heap_.rules().ShapeFor(object);
      Step step = {.kind = shape.kind, .target = planned_.at(object)};
      for (const auto& [access, index, name, need] : shape.attributes) {
        PyObject* value = ReadAttribute(object, access, index, false);
        if (value == nullptr) continue;
        step.edits.push_back(EditOf({access, index, name, nb::borrow(value)}));
      }
      if (!IsTuple(shape.kind)) {
        ForEachItem(shape.kind, object, [&](PyObject* key, PyObject* value) {
          if (shape.kind == Kind::kSet) RequireHashable(value);
          step.edits.push_back(
              EditOf({key == nullptr ? Access::kElement : Access::kItem, 0,
                      nb::borrow(key), nb::borrow(value)}));
          return true;
        });
      }
      if (!step.edits.empty()) effects_.steps_.push_back(std::move(step));
    }
  }

  Effects& effects_;
  Heap& heap_;
  nb::handle is_leaf_;
  Needs& needs_;
  std::string where_;
  absl::flat_hash_map<PyObject*, Source> planned_;
  absl::flat_hash_map<int, int> exported_;
  std::deque<PyObject*> unfilled_;
  int built_count_ = 0;
};

Effects::Effects(Heap& heap, nb::handle result, nb::handle is_leaf,
                 Needs& needs) {
  const std::vector<Change> changes = FindChanges(heap, *heap.uses());
  Planner planner(*this, heap, is_leaf, needs);
  result_ = planner.PlanResult(result.ptr());
  result_steps_ = steps_.size();
  for (const Change& change : changes) planner.PlanStores(change);
  planner.PlanLeafAttributes();
}

nb::object Effects::Run(absl::Span<const Step> steps, const Match& match,
                        absl::Span<const nb::object> leaves) const {
  if (leaves.size() != leaf_count_) {
    throw nb::value_error("the effects were given the wrong number of leaves");
  }
  absl::InlinedVector<nb::object, 8> built;
  const auto find = [&](const Source& source) {
    switch (source.from) {
      case Source::kInput:
        return match.inputs[source.index].ptr();
      case Source::kLeaf:
        return leaves[source.index].ptr();
      case Source::kObject:
        return match.objects[source.index].ptr();
      case Source::kBuilt:
        return built[source.index].ptr();
      default:
        return source.constant;
    }
  };
  for (const Step& step : steps) {
    if (step.type == nullptr) {
      for (const Edit& edit : step.edits) {
        Write(step.kind, find(step.target), edit.access, edit.index,
              find(edit.key), find(edit.value));
      }
    } else if (IsTuple(step.kind)) {
      nb::object items = Checked(PyTuple_New(std::ssize(step.edits)));
      for (Py_ssize_t i = 0; i < std::ssize(step.edits); ++i) {
        PyTuple_SET_ITEM(items.ptr(), i, Py_NewRef(find(step.edits[i].value)));
      }
      built.push_back(MakeTuple(step.type, step.maker, std::move(items)));
    } else {
      built.push_back(Allocate(step.type, step.maker));
    }
  }
  return nb::borrow(find(result_));
}

void Effects::Clear() {
  steps_.clear();
  result_steps_ = 0;
  result_ = {.constant = Py_None};
  guard_ = Py_None;
  references_.Clear();
}

}  // namespace sirocco::python
