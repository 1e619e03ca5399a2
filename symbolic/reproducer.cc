#include "symbolic/reproducer.h"

#include <algorithm>
#include <random>

#include "absl/strings/str_cat.h"
#include "symbolic/contexts.h"
#include "symbolic/ops.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

// The first statement that matches, in callees too, or null.
const Statement* Find(const Graph& graph,
                      absl::FunctionRef<bool(const Statement&)> matches) {
  for (const Statement& statement : graph.statements) {
    if (matches(statement)) return &statement;
    if (statement.callee == nullptr) continue;
    if (const Statement* found = Find(*statement.callee->body, matches))
      return found;
  }
  return nullptr;
}

// What of the statement only its host has, if anything.
std::string HostPart(const Statement& statement,
                     const ContextRegistry& built_in) {
  if (statement.op->kind == OpKind::kHostCall) {
    return "the host call " + ToString(statement["name"]);
  }
  if (statement.contexts == nullptr) return "";
  for (const Context& context : *statement.contexts) {
    const std::string& name = context.type->name;
    if (!built_in.Make(name).ok()) return "the host's context " + name;
  }
  return "";
}

absl::Status Fill(const TensorType& type, absl::Span<const int64_t> symbols,
                  absl::FunctionRef<Scalar()> next, Array& array) {
  SIROCCO_RETURN_IF_ERROR(LayOut(type, symbols, true, array));
  std::vector<std::byte>& bytes = *array.storage;
  for (size_t at = 0; at < bytes.size(); at += ByteSize(type.dtype)) {
    next().Cast(type.dtype).Store(&bytes[at]);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<GeneratedInputs> GenerateInputs(const Graph& graph,
                                               uint64_t seed) {
  std::vector<int64_t> symbols;
  symbols.reserve(graph.symbols.size());
  for (const Expr& symbol : graph.symbols) symbols.push_back(symbol.Hint());
  SIROCCO_RETURN_IF_ERROR(CheckRequirements(graph.requirements, symbols));
  const bool indexes = Find(graph, [](const Statement& statement) {
    return !statement["indices"].is_none();
  });
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<double> unit(-1, 1);
  GeneratedInputs inputs;
  inputs.arrays.resize(graph.inputs.size());
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (const auto* integer = std::get_if<Expr>(&graph.inputs[i].value)) {
      inputs.arguments.push_back(
          {.is_tensor = false, .integer = integer->Hint()});
      continue;
    }
    const TensorType& type =
        graph.type(std::get<Tensor>(graph.inputs[i].value));
    const auto next = [&] {
      if (IsFloat(type.dtype)) return Scalar::FromDouble(unit(random));
      if (type.dtype == DType::kBool) return Scalar::FromBool(unit(random) < 0);
      return Scalar::FromInt(indexes ? 0 : 1 + random() % 4);
    };
    Array& array = inputs.arrays[i];
    SIROCCO_RETURN_IF_ERROR(Fill(type, symbols, next, array));
    inputs.arguments.push_back({.tensor = {array.base, type.dtype, type.device,
                                           array.shape, array.strides}});
  }
  return inputs;
}

absl::StatusOr<std::string> ExportReproducer(const Graph& graph) {
  SIROCCO_RETURN_IF_ERROR(Annotate(Verify(graph), "cannot export"));
  const ContextRegistry built_in;
  const Statement* needs_host = Find(graph, [&](const Statement& statement) {
    return !HostPart(statement, built_in).empty();
  });
  if (needs_host != nullptr) {
    return absl::UnimplementedError(needs_host->origin->Locate(
        "cannot export " + HostPart(*needs_host, built_in)));
  }
  SIROCCO_RETURN_IF_ERROR(
      Annotate(Signature::Of(graph).status(), "cannot export"));
  return absl::StrCat(
      "# A reproducer. Its inputs are generated: each symbol takes the value\n"
      "# after \"near\", and each tensor is filled with seeded random "
      "numbers.\n",
      ToString(graph));
}

}  // namespace sirocco
