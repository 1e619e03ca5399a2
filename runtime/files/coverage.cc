#include "runtime/files/coverage.h"

#include <algorithm>
#include <optional>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "symbolic/ops.h"

namespace sirocco {
namespace {

constexpr size_t kMaxConditions = 24;
constexpr int64_t kMaxNarrowed = int64_t{1} << 60;

// Narrows a range so that `slack` is not negative, if it is linear in a symbol.
bool Narrow(const Expr& slack, std::vector<SymbolRange>& ranges) {
  if (slack.terms().size() != 1) return false;
  const auto& [step, factors] = slack.terms()[0];
  const auto is_small = [](int64_t x) {
    return -kMaxNarrowed < x && x < kMaxNarrowed;
  };
  if (factors.size() != 1 || factors[0]->kind != Atom::kSymbol ||
      !is_small(step) || !is_small(slack.offset())) {
    return false;
  }
  SymbolRange& range = ranges[factors[0]->id];
  const int64_t bound = FloorDiv(slack.offset(), std::abs(step)).offset();
  if (step > 0) range.min = std::max(range.min, -bound);
  if (step < 0) range.max = std::min(range.max, bound);
  return true;
}

bool Narrow(const Requirement& requirement, std::vector<SymbolRange>& ranges) {
  const Expr slack = requirement.rhs - requirement.lhs;
  return Narrow(slack, ranges) &&
         (requirement.relation == Requirement::kAtMost ||
          Narrow(-slack, ranges));
}

std::string RangeText(const SymbolRange& range) {
  const bool has_min = range.min != SymbolRange::kNoMin;
  if (range.max == SymbolRange::kNoMax) {
    return has_min ? absl::StrCat(range.min, " or more") : "any integer";
  }
  if (range.min == range.max) return absl::StrCat(range.min);
  return has_min ? absl::StrCat("from ", range.min, " to ", range.max)
                 : absl::StrCat(range.max, " or less");
}

// A guard's relation, unless a range says the same.
std::optional<std::string> SizeCondition(const Statement& guard,
                                         std::vector<SymbolRange>& ranges) {
  const auto& relation = guard.Get<std::string>("relation");
  const Expr& a = guard.Get<Expr>("a");
  const Expr& b = guard.Get<Expr>("b");
  const bool differs = relation == "differs";
  if ((a - b).constant() || (!differs && Narrow(b - a, ranges)) ||
      (relation == "at_most" && ProvablyAtMost(a, b))) {
    return std::nullopt;
  }
  return absl::StrCat(
      a.ToString(), differs ? " != " : (relation == "equal" ? " == " : " <= "),
      b.ToString());
}

void AppendConditions(const Graph& graph, std::string& text) {
  std::vector<SymbolRange> ranges = ServedRanges(graph);
  for (size_t id = 0; id < ranges.size(); ++id) {
    absl::StrAppend(&text, "  s", id, " is ", RangeText(ranges[id]), "\n");
  }
  absl::flat_hash_set<std::string> seen;
  for (const Statement& guard : graph.statements) {
    if (guard.op->kind != OpKind::kGuard) continue;
    const bool is_branch = guard.op->name == "expect";
    const std::optional<std::string> condition =
        is_branch ? guard.origin->Locate(guard.Get<std::string>("problem"))
                  : SizeCondition(guard, ranges);
    if (!condition || !seen.insert(*condition).second) continue;
    if (seen.size() > kMaxConditions)
      return void(text += "  and more guards\n");
    absl::StrAppend(&text, "  ",
                    is_branch ? "a branch: refused if " + *condition
                              : guard.origin->Locate("only if " + *condition),
                    "\n");
  }
}

}  // namespace

std::vector<SymbolRange> ServedRanges(const Graph& graph) {
  std::vector<SymbolRange> ranges;
  ranges.reserve(graph.symbols.size());
  for (const Expr& each : graph.symbols) ranges.push_back(each.AsAtom()->range);
  for (const Requirement& each : graph.requirements) Narrow(each, ranges);
  return ranges;
}

std::string InputText(const Graph& graph, const SavedArgument& argument) {
  if (argument.is_real) return "any real";
  const auto& value = graph.inputs[argument.input].value;
  const auto* tensor = std::get_if<Tensor>(&value);
  return tensor != nullptr ? graph.type(*tensor).ToString()
                           : std::get<Expr>(value).ToString();
}

std::string Coverage(const SavedProgram& program) {
  std::string text;
  for (size_t i = 0; i < program.variants.size(); ++i) {
    const SavedVariant& variant = program.variants[i];
    absl::StrAppend(&text, "variant ", i, "\n");
    for (const SavedArgument& argument : variant.arguments) {
      absl::StrAppend(&text, "  ", argument.name,
                      argument.is_constant()
                          ? " = " + ToString(argument.constant)
                          : ": " + InputText(variant.graph, argument),
                      "\n");
    }
    AppendConditions(variant.graph, text);
  }
  return text;
}

}  // namespace sirocco
