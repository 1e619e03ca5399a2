// Flattens calls and applies contexts, so that later passes meet plain ops.
#include "absl/container/flat_hash_map.h"
#include "compiler/passes.h"
#include "symbolic/calls.h"
#include "symbolic/contexts.h"
#include "symbolic/op_contexts.h"

namespace sirocco {
namespace {

absl::Status ApplyContexts(Builder& builder, Statement& statement) {
  SIROCCO_ASSIGN_OR_RETURN(const Effects effects,
                           EffectsOf(builder.graph(), statement));
  statement.contexts = nullptr;
  statement.fast_math |= effects.fast_math;
  if (!effects.float_dtype) return absl::OkStatus();
  builder.SetOrigin(statement.origin);
  for (Argument& argument : statement.arguments) {
    argument.ForEachLeaf([&](Argument& leaf) {
      if (leaf.As<Tensor>() == nullptr) return;
      const DType dtype = builder.type(*leaf.As<Tensor>()).dtype;
      if (!IsFloat(dtype) || dtype == effects.float_dtype) return;
      leaf = builder("cast", {leaf, *effects.float_dtype});
    });
  }
  return builder.status();
}

// `call` is the statement whose body `graph` is, or null.
absl::Status Flatten(const Graph& graph, const Statement* call,
                     Replayer& replayer, Builder& builder) {
  absl::flat_hash_map<const Origin*, OriginRef> origins;
  for (const Statement& original : graph.statements) {
    Statement statement = replayer.Translate(original);
    if (call != nullptr) {
      OriginRef& origin = origins[original.origin.get()];
      if (origin == nullptr) origin = OriginInside(*call, *original.origin);
      statement.origin = origin;
      statement.fast_math |= call->fast_math;
    }
    if (statement.callee == nullptr) {
      SIROCCO_RETURN_IF_ERROR(ApplyContexts(builder, statement));
      SIROCCO_RETURN_IF_ERROR(replayer.Record(std::move(statement)));
    } else {
      const Graph& body = *statement.callee->body;
      InferContext context(builder.graph(), statement);
      SIROCCO_ASSIGN_OR_RETURN(Binding binding, BindCall(context));
      Replayer inner(body, std::move(binding), builder);
      SIROCCO_RETURN_IF_ERROR(Flatten(body, &statement, inner, builder));
      const std::vector<Tensor> values = inner.Lookup(CallResults(body));
      for (size_t i = 0; i < values.size(); ++i) {
        replayer.Define(original.results[i], values[i]);
      }
    }
    if (original.callee != nullptr) continue;
    // Without the contexts, the builder could not tell.
    for (const Tensor result : original.results) {
      builder.graph().tensors[replayer.Lookup({result})[0].id].stop_gradient =
          graph.tensors[result.id].stop_gradient;
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> InlineCalls(Compilation& compilation) {
  if (HasForm(compilation, PassInfo::kFlatGraph)) return false;
  Graph& graph = compilation.graph;
  Builder builder(graph.name);
  Replayer replayer(graph, builder);
  SIROCCO_RETURN_IF_ERROR(Flatten(graph, nullptr, replayer, builder));
  builder.graph().outputs = replayer.Lookup(graph.outputs);
  MergeRequirements(std::move(graph.requirements), builder.graph());
  graph = std::move(builder.graph());
  return true;
}

}  // namespace sirocco
