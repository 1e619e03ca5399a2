// Says what a guard expects, and why it missed.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "python/src/state/guard.h"
#include "python/src/state/heap.h"

namespace sirocco::python {

// Builds objects that would pass the guard.
class Guard::Copier {
 public:
  Copier(const Guard& guard, nb::handle make_input)
      : guard_(guard), copies_(guard.nodes_.size()) {
    for (size_t position = 0; position < guard.inputs_.size(); ++position) {
      copies_[guard.inputs_[position]] = make_input(position);
    }
  }

  nb::object Copy(int at) {
    if (copies_[at].is_valid()) return copies_[at];
    const Node& node = guard_.nodes_[at];
    const Detail& detail = guard_.details_[at];
    if (detail.is_kept) return nb::borrow(detail.recorded);
    if (detail.maker == nullptr) {
      throw nb::type_error(absl::StrCat(guard_.trail_.Path(at), " is a ",
                                        node.type->tp_name,
                                        ", which cannot be described")
                               .c_str());
    }
    const nb::object copy = copies_[at] =
        IsTuple(node.kind) ? CopyTuple(at) : Allocate(node.type, detail.maker);
    const int end = IsTuple(node.kind) ? node.first_item : node.end;
    for (int each = node.first; each < end; ++each) {
      const bool has_key =
          each >= node.first_item && IsDict(node.kind) && detail.filter.whole;
      const nb::object key =
          has_key ? ValueOf(each++) : nb::borrow(guard_.slots_[each].key);
      const Slot& slot = guard_.slots_[each];
      Write(node.kind, copy.ptr(), slot.access, slot.index, key.ptr(),
            ValueOf(each).ptr());
    }
    return copy;
  }

 private:
  nb::object ValueOf(int at) {
    const Slot& slot = guard_.slots_[at];
    return slot.child < 0 ? nb::borrow(slot.expected) : Copy(slot.child);
  }

  nb::object CopyTuple(int at) {
    const Node& node = guard_.nodes_[at];
    nb::list items;
    for (int each = node.first_item; each < node.end; ++each) {
      items.append(ValueOf(each));
    }
    return MakeTuple(node.type, guard_.details_[at].maker, nb::tuple(items));
  }

  const Guard& guard_;
  std::vector<nb::object> copies_;
};

nb::tuple Guard::DescribeArguments(nb::handle make_input) const {
  Copier copier(*this, make_input);
  const nb::object args = copier.Copy(Heap::kArguments);
  return nb::make_tuple(args, copier.Copy(Heap::kKeywords));
}

Match Guard::DescribeMatch(nb::handle make_input) const {
  Copier copier(*this, make_input);
  Match match;
  for (const int at : inputs_) match.inputs.push_back(copier.Copy(at));
  for (const int at : exported_) match.objects.push_back(copier.Copy(at));
  return match;
}

std::optional<std::string> Guard::ExplainMiss(const nb::tuple& args,
                                              const nb::dict& kwargs) {
  Match match;
  if (Check(args, kwargs, match)) return std::nullopt;
  return Explain(miss_);
}

std::string Guard::Explain(const Miss& miss) const {
  if (miss.cause == Miss::kBusy) return "another thread was checking the guard";
  if (miss.cause == Miss::kProbe) {
    const Probe& probe = probes_[miss.at];
    return absl::StrCat(
        nb::str(nb::getattr(probe.function, "__name__")).c_str(),
        "() no longer gives ", nb::repr(probe.expected).c_str());
  }
  const std::string path = trail_.Path(miss.at);
  switch (miss.cause) {
    case Miss::kType:
      return absl::StrCat(path, " was a ", nodes_[miss.at].type->tp_name,
                          " and is ", Summary(miss.found));
    case Miss::kAddress:
      return absl::StrCat(path, " is another object, and the call took its id");
    case Miss::kSize:
      return absl::StrCat(path, " has gained or lost items");
    case Miss::kNewKey:
      return absl::StrCat(
          trail_.Path(Trail::StepTo(miss.at, Access::kItem, 0, miss.found)),
          " was absent and is present");
    case Miss::kShared:
      return absl::StrCat(trail_.Path(std::min(miss.at, miss.other)), " and ",
                          trail_.Path(std::max(miss.at, miss.other)),
                          " were two objects and are one");
    default:
      return ExplainSlot(miss);
  }
}

std::string Guard::ExplainSlot(const Miss& miss) const {
  const Slot& slot = slots_[miss.other];
  const bool is_key =
      IsDict(nodes_[miss.at].kind) && slot.access == Access::kElement;
  const std::string path =
      is_key ? absl::StrCat("key ", slot.index, " of ", trail_.Path(miss.at))
             : trail_.Path(
                   Trail::StepTo(miss.at, slot.access, slot.index, slot.key));
  if (slot.test == Test::kAlias) {
    return absl::StrCat(path, " and ", trail_.Path(slot.child),
                        " were one object and are two");
  }
  const std::string before =
      slot.child < 0 ? Summary(slot.expected)
                     : absl::StrCat("a ", nodes_[slot.child].type->tp_name);
  const std::string now = Summary(miss.found);
  if (before == now) return absl::StrCat(path, " is another object");
  return absl::StrCat(path, " was ", before, " and is ", now);
}

}  // namespace sirocco::python
