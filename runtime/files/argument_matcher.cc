#include "runtime/files/argument_matcher.h"

#include <algorithm>
#include <bit>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/files/coverage.h"

namespace sirocco {
namespace {

NamedArgument Passed(const Argument& constant) {
  if (const auto* integer = constant.As<Expr>()) {
    return {.value = {false, {}, integer->offset()}};
  }
  return {.constant = constant};
}

bool SameConstant(const Argument& a, const Argument& b) {
  if (a.value.index() != b.value.index()) return false;
  if (const auto* flag = a.As<bool>()) return *flag == *b.As<bool>();
  if (const auto* real = a.As<double>()) {
    return std::bit_cast<uint64_t>(*real) ==
           std::bit_cast<uint64_t>(*b.As<double>());
  }
  return a.is_none() || ToString(a) == ToString(b);
}

bool Same(const NamedArgument& given, const NamedArgument& expected,
          Matching matching) {
  if (given.constant) {
    return expected.constant &&
           SameConstant(*given.constant, *expected.constant);
  }
  const CallArgument& a = given.value;
  const CallArgument& b = expected.value;
  if (expected.constant) {
    const auto* flag = expected.constant->As<bool>();
    return matching == Matching::kLoose && flag != nullptr && !a.is_tensor &&
           a.integer == int64_t{*flag};
  }
  if (!a.is_tensor || !b.is_tensor) {
    return a.is_tensor == b.is_tensor && a.integer == b.integer;
  }
  return a.tensor.data == b.tensor.data && a.tensor.dtype == b.tensor.dtype &&
         a.tensor.shape == b.tensor.shape &&
         a.tensor.strides == b.tensor.strides;
}

std::string Shown(const NamedArgument* argument) {
  if (argument == nullptr) return "missing";
  if (argument->constant) return ToString(*argument->constant);
  return argument->value.is_tensor ? "a tensor"
                                   : absl::StrCat(argument->value.integer);
}

bool SetInput(const SavedArgument& argument, const NamedArgument& given,
              CallArgument& input, double& real) {
  if (!given.constant) {
    input = given.value;
    return true;
  }
  const auto* value = given.constant->As<double>();
  if (!argument.is_real || value == nullptr) return false;
  real = *value;
  input = {.tensor = {.data = &real, .dtype = DType::kF64}};
  return true;
}

}  // namespace

ArgumentMatcher::ArgumentMatcher(const SavedProgram& program)
    : program_(program) {
  for (const SavedVariant& variant : program.variants) {
    std::vector<Slot>& slots = slots_.emplace_back();
    std::vector<int> fillers(variant.graph.inputs.size(), -1);
    for (const SavedArgument& argument : variant.arguments) {
      Slot& slot = slots.emplace_back(Slot{&argument, Intern(argument.name)});
      if (argument.is_constant()) {
        slot.constant = Passed(argument.constant);
      } else {
        slot.twin = std::exchange(fillers[argument.input], slot.name);
      }
    }
  }
  FindSharedConstants();
  ListInputs();
  for (const auto& [name, value] : program.defaults) {
    const int id = Intern(name);
    names_[id].fallback = Passed(value);
  }
}

int ArgumentMatcher::Intern(const std::string& name) {
  const auto [known, is_new] = ids_.try_emplace(name, names_.size());
  if (is_new) names_.push_back({name});
  return known->second;
}

void ArgumentMatcher::FindSharedConstants() {
  std::vector<const NamedArgument*> firsts(names_.size());
  std::vector<size_t> counts(names_.size());
  for (const std::vector<Slot>& slots : slots_) {
    for (const Slot& slot : slots) {
      if (!slot.constant) continue;
      const NamedArgument*& first = firsts[slot.name];
      if (first == nullptr) first = &*slot.constant;
      counts[slot.name] += Same(*slot.constant, *first, Matching::kExact);
      names_[slot.name].is_shared = counts[slot.name] == slots_.size();
    }
  }
}

// They come in the order of the parameters that they are, or lie in.
void ArgumentMatcher::ListInputs() {
  absl::flat_hash_map<absl::string_view, size_t> places;
  for (const std::string& name : program_.parameters) {
    places.try_emplace(name, places.size());
  }
  std::vector<std::pair<size_t, int>> order;
  for (const std::vector<Slot>& slots : slots_) {
    for (const Slot& slot : slots) {
      if (slot.constant) continue;
      const absl::string_view name = slot.argument->name;
      auto place = places.find(name);
      if (place == places.end())
        place = places.find(name.substr(0, name.find('.')));
      order.emplace_back(place == places.end() ? places.size() : place->second,
                         slot.name);
    }
  }
  std::ranges::sort(order);
  order.erase(std::ranges::unique(order).begin(), order.end());
  for (const auto& each : order)
    input_names_.push_back(names_[each.second].text);
}

bool ArgumentMatcher::IsUsual(int name, const Given& given) const {
  const NamedArgument* argument = given.by_name[name];
  const std::optional<NamedArgument>& fallback = names_[name].fallback;
  return argument == nullptr ||
         (fallback && Same(*argument, *fallback, given.matching));
}

absl::Status ArgumentMatcher::Sort(absl::Span<const NamedArgument> arguments,
                                   Given& given) const {
  const auto refuse = [&](const auto&... problem) {
    return absl::InvalidArgumentError(
        absl::StrCat(problem..., "; the inputs are (",
                     absl::StrJoin(input_names_, ", "), ")"));
  };
  given.by_name.resize(names_.size());
  size_t position = 0;
  for (const NamedArgument& argument : arguments) {
    if (!argument.name && position == input_names_.size()) {
      return refuse("got too many arguments");
    }
    const absl::string_view name =
        argument.name ? *argument.name : input_names_[position++];
    const auto known = ids_.find(name);
    if (known == ids_.end()) return refuse("no variant takes '", name, "'");
    if (std::exchange(given.by_name[known->second], &argument) != nullptr) {
      return refuse("got '", name, "' twice");
    }
    given.unusual += !IsUsual(known->second, given);
  }
  return absl::OkStatus();
}

std::string ArgumentMatcher::Unwanted(size_t variant,
                                      const Given& given) const {
  absl::flat_hash_set<int> taken;
  for (const Slot& slot : slots_[variant]) taken.insert(slot.name);
  int id = 0;
  while (taken.contains(id) || IsUsual(id, given)) ++id;
  const Name& name = names_[id];
  return absl::StrCat("'", name.text, "' is ", Shown(given.by_name[id]),
                      "; expected ",
                      name.fallback ? Shown(&*name.fallback) : "it left out");
}

bool ArgumentMatcher::Fill(size_t variant, const Given& given,
                           absl::Span<CallArgument> inputs,
                           absl::Span<double> reals, std::string* why) const {
  const auto find = [&](int name) {
    const std::optional<NamedArgument>& fallback = names_[name].fallback;
    const NamedArgument* argument = given.by_name[name];
    return argument == nullptr && fallback ? &*fallback : argument;
  };
  int unusual = 0;
  for (const Slot& slot : slots_[variant]) {
    const Name& name = names_[slot.name];
    if (given.by_name[slot.name] == nullptr && name.is_shared &&
        given.matching == Matching::kLoose) {
      continue;
    }
    unusual += !IsUsual(slot.name, given);
    const NamedArgument* argument = find(slot.name);
    const auto miss = [&](const auto& expected) {
      if (why == nullptr) return false;
      *why = absl::StrCat("'", name.text, "' is ", Shown(argument),
                          "; expected ", expected());
      return false;
    };
    const int input = slot.argument->input;
    if (slot.constant) {
      if (argument && Same(*argument, *slot.constant, given.matching)) continue;
      return miss([&] { return Shown(&*slot.constant); });
    }
    if (argument == nullptr ||
        !SetInput(*slot.argument, *argument, inputs[input], reals[input])) {
      return miss([&] {
        return InputText(program_.variants[variant].graph, *slot.argument);
      });
    }
    if (slot.twin >= 0 &&
        !Same(*argument, *find(slot.twin), Matching::kExact)) {
      return miss(
          [&] { return "the same one as '" + names_[slot.twin].text + "'"; });
    }
  }
  if (unusual == given.unusual) return true;
  if (why != nullptr) *why = Unwanted(variant, given);
  return false;
}

}  // namespace sirocco
