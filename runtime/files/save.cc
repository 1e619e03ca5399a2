#include "runtime/files/save.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "compiler/passes.h"
#include "runtime/files/coverage.h"
#include "runtime/files/weight_store.h"
#include "symbolic/builder.h"
#include "symbolic/calls.h"
#include "symbolic/ops.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

absl::Status RefuseHostCalls(const Graph& graph) {
  std::vector<std::string> calls;
  for (const Statement& statement : graph.statements) {
    if (statement.op->kind != OpKind::kHostCall) continue;
    Origin origin = *statement.origin;
    origin.op = statement.Get<std::string>("name");
    calls.push_back(origin.ToString());
  }
  if (calls.empty()) return absl::OkStatus();
  return absl::UnimplementedError(absl::StrCat(
      "a file cannot hold a host call, and the graph has these:\n  ",
      absl::StrJoin(calls, "\n  ")));
}

// By input: whether it is a tensor of fixed sizes that nothing reads.
std::vector<bool> IdleInputs(const Graph& graph) {
  std::vector<bool> is_used(graph.tensors.size());
  const auto use = [&](Tensor tensor) { is_used[tensor.id] = true; };
  for (const Statement& each : graph.statements) each.ForEachOperand(use);
  std::ranges::for_each(graph.outputs, use);
  const auto is_fixed = [](const Expr& size) { return size.terms().empty(); };
  std::vector<bool> idle;
  for (const Input& input : graph.inputs) {
    const auto* tensor = std::get_if<Tensor>(&input.value);
    idle.push_back(
        tensor != nullptr && !is_used[tensor->id] &&
        std::ranges::all_of(graph.type(*tensor).shape(), is_fixed) &&
        std::ranges::all_of(graph.type(*tensor).layout.strides, is_fixed));
  }
  return idle;
}

void NameOtherInputs(Draft& draft) {
  const std::vector<Input>& inputs = draft.graph.inputs;
  std::set<int> filled;
  for (const Draft::Held& held : draft.held) filled.insert(held.input);
  for (const SavedArgument& argument : draft.arguments) {
    if (!argument.is_constant()) filled.insert(argument.input);
  }
  for (int input = 0; input < std::ssize(inputs); ++input) {
    if (filled.contains(input)) continue;
    draft.arguments.push_back({inputs[input].name, input});
  }
}

// Leaves out the weights that nothing reads. Inputs take the names by which a
// caller knows them.
absl::StatusOr<SavedVariant> Settle(Draft& draft, WeightStore& weights) {
  SIROCCO_ASSIGN_OR_RETURN(draft.graph, Flatten(std::move(draft.graph)));
  NameOtherInputs(draft);
  const std::vector<bool> idle = IdleInputs(draft.graph);
  SavedVariant variant{std::move(draft.graph),
                       std::move(draft.arguments),
                       {},
                       std::move(draft.result)};
  const std::vector<Input> all = std::exchange(variant.graph.inputs, {});
  std::vector<int> positions(all.size(), -1);
  const auto keep = [&](int input, const std::string& name) {
    std::vector<Input>& kept = variant.graph.inputs;
    if (positions[input] < 0) {
      positions[input] = static_cast<int>(kept.size());
      kept.emplace_back(all[input]).name = name;
    }
    return positions[input];
  };
  for (SavedArgument& each : variant.arguments) {
    if (!each.is_constant()) each.input = keep(each.input, each.name);
  }
  for (const Draft::Held& held : draft.held) {
    if (idle[held.input]) continue;
    HeldInput& saved = variant.held.emplace_back(
        HeldInput{keep(held.input, held.name), -1, held.integer});
    if (!held.tensor) continue;
    SIROCCO_ASSIGN_OR_RETURN(saved.weight,
                             weights.Add(held.name, held.tensor->ref()));
  }
  return variant;
}

// Turns each requirement that reading does not derive into a guard. Says
// whether there was one.
absl::StatusOr<bool> StateRequirements(Graph& graph, const Graph& read) {
  Graph merged{.requirements = graph.requirements};
  MergeRequirements(read.requirements, merged);
  const auto missing =
      absl::MakeSpan(merged.requirements).subspan(read.requirements.size());
  Builder builder(std::move(graph));
  for (const Requirement& each : missing) {
    builder.SetOrigin(each.origin);
    builder("require",
            {each.relation == Requirement::kEqual ? "equal" : "at_most",
             each.lhs, each.rhs, each.problem});
  }
  SIROCCO_RETURN_IF_ERROR(builder.status());
  graph = std::move(builder.graph());
  return !missing.empty();
}

// Reads the bytes back, so that no file is written that cannot be loaded.
absl::StatusOr<std::pair<std::string, SavedProgram>> EncodeChecked(
    SavedProgram& program) {
  SIROCCO_ASSIGN_OR_RETURN(std::string bytes, EncodeProgram(program));
  SIROCCO_ASSIGN_OR_RETURN(SavedProgram read, DecodeProgram(bytes));
  bool has_changed = false;
  for (size_t i = 0; i < read.variants.size(); ++i) {
    const Graph& graph = read.variants[i].graph;
    SIROCCO_RETURN_IF_ERROR(Signature::Of(graph).status());
    SIROCCO_ASSIGN_OR_RETURN(
        const bool grew, StateRequirements(program.variants[i].graph, graph));
    has_changed |= grew;
  }
  if (has_changed) {
    SIROCCO_ASSIGN_OR_RETURN(bytes, EncodeProgram(program));
    SIROCCO_ASSIGN_OR_RETURN(read, DecodeProgram(bytes));
  }
  return std::pair(std::move(bytes), std::move(read));
}

}  // namespace

absl::StatusOr<ResultNode> PlainResult(size_t output_count,
                                       absl::Span<const std::string> names) {
  if (!names.empty() && names.size() != output_count) {
    return absl::InvalidArgumentError(absl::StrCat(
        "got ", names.size(), " names for ", output_count, " outputs"));
  }
  if (names.empty() && output_count == 1) return ResultNode();
  ResultNode result{names.empty() ? ResultNode::kTuple : ResultNode::kMap};
  result.items.resize(output_count);
  for (size_t i = 0; i < output_count; ++i) {
    result.items[i].output = static_cast<int>(i);
    if (!names.empty()) result.items[i].key = names[i];
  }
  return result;
}

absl::StatusOr<Graph> Flatten(Graph graph) {
  SIROCCO_RETURN_IF_ERROR(Verify(graph));
  Compilation compilation{.graph = std::move(graph)};
  SIROCCO_RETURN_IF_ERROR(InlineCalls(compilation).status());
  SIROCCO_RETURN_IF_ERROR(RefuseHostCalls(compilation.graph));
  return std::move(compilation.graph);
}

absl::StatusOr<std::string> Save(const std::string& path, SavedProgram program,
                                 std::vector<Draft> drafts, Runtime& runtime,
                                 Host& host) {
  WeightStore weights;
  for (Draft& draft : drafts) {
    SIROCCO_ASSIGN_OR_RETURN(program.variants.emplace_back(),
                             Settle(draft, weights));
  }
  program.weights = weights.LayOut();
  SIROCCO_ASSIGN_OR_RETURN(const auto encoded, EncodeChecked(program));
  SIROCCO_RETURN_IF_ERROR(weights.Write(path, encoded.first, runtime, host));
  return Coverage(encoded.second);
}

}  // namespace sirocco
