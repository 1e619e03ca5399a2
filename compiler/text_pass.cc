// A host's pass, which sees the IR only as text.
#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "compiler/compiler.h"
#include "compiler/text.h"
#include "symbolic/calls.h"

namespace sirocco {
namespace {

// What a caller relies on, an item per symbol, input and output.
using Interface = std::vector<std::string>;

// Numbers storage as it is first seen, which shows what aliases what.
class StorageNames {
 public:
  std::string Describe(absl::string_view role, const TensorType& type, int id) {
    const size_t number =
        numbers_.try_emplace(id, numbers_.size()).first->second;
    return absl::StrCat(role, " ", type.ToString(), " in storage ", number);
  }

 private:
  absl::flat_hash_map<int, size_t> numbers_;
};

Interface InterfaceOf(const Graph& graph) {
  Interface items;
  for (const Expr& symbol : graph.symbols) {
    items.push_back(absl::StrCat(symbol.ToString(), " in ",
                                 symbol.AsAtom()->range.ToString()));
  }
  StorageNames names;
  const auto describe = [&](absl::string_view role, Tensor tensor) {
    return names.Describe(role, graph.type(tensor), graph.root(tensor).id);
  };
  for (const Input& input : graph.inputs) {
    const auto* tensor = std::get_if<Tensor>(&input.value);
    items.push_back(absl::StrCat(
        tensor != nullptr ? describe("input", *tensor)
                          : "input " + std::get<Expr>(input.value).ToString(),
        ", overlap group ", input.overlap_group));
  }
  for (const Tensor output : graph.outputs) {
    items.push_back(describe("output", output));
  }
  return items;
}

Interface InterfaceOf(const Plan& plan) {
  Interface items;
  StorageNames names;
  for (int id = 0; id < std::ssize(plan.buffers); ++id) {
    const Buffer& buffer = plan.buffers[id];
    if (buffer.home != Buffer::kInput) continue;
    items.push_back(absl::StrCat(
        names.Describe(absl::StrCat("input ", buffer.input), buffer.type, id),
        ", aliasing input ", plan.buffers[buffer.alias].input));
  }
  for (const View& output : plan.outputs) {
    TensorType type = plan.buffers[output.buffer].type;
    type.layout = output.layout;
    items.push_back(names.Describe("output", type, output.buffer));
  }
  return items;
}

Interface InterfaceOf(const Compilation& compilation) {
  Interface items = compilation.plan ? InterfaceOf(*compilation.plan)
                                     : InterfaceOf(compilation.graph);
  items.insert(items.begin(), compilation.plan ? "a plan" : "a graph");
  items.emplace_back("nothing more");
  return items;
}

absl::Status TakeOver(Compilation& compilation, Compilation given) {
  const Interface before = InterfaceOf(compilation);
  const Interface after = InterfaceOf(given);
  if (before != after) {
    const auto [wanted, got] = std::ranges::mismatch(before, after);
    return absl::InvalidArgumentError(
        absl::StrCat("gave ", *got, " in place of ", *wanted));
  }
  if (given.plan) {
    compilation.plan = std::move(given.plan);
    return absl::OkStatus();
  }
  // Calls go on checking what the graph required before.
  MergeRequirements(std::move(compilation.graph.requirements), given.graph);
  compilation.graph = std::move(given.graph);
  return absl::OkStatus();
}

}  // namespace

PassInfo TextPass(
    std::string name,
    std::function<absl::StatusOr<std::string>(const std::string&)> transform) {
  const auto run = [transform = std::move(transform)](
                       PassRun& pass) -> absl::StatusOr<bool> {
    const std::string before = ToString(pass.compilation());
    SIROCCO_ASSIGN_OR_RETURN(const std::string after, transform(before));
    if (after.empty() || after == before) return false;
    absl::StatusOr<Compilation> given = ParseCompilation(after);
    SIROCCO_RETURN_IF_ERROR(
        Annotate(given.status(), "in the text that it gave"));
    SIROCCO_RETURN_IF_ERROR(TakeOver(pass.compilation(), *std::move(given)));
    return true;
  };
  return {std::move(name), "the host's own", RunHook(run)};
}

}  // namespace sirocco
