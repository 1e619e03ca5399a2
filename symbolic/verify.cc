// Checks that a graph is well formed.
#include "absl/container/flat_hash_set.h"
#include "symbolic/calls.h"
#include "symbolic/graph.h"
#include "symbolic/op_contexts.h"

namespace sirocco {
namespace {

absl::Status Misfit(const InferContext& call, Tensor result,
                    const TensorType& type, Tensor root) {
  return call.Error("%", result.id, " is ",
                    call.graph().type(result).ToString(), "; expected ",
                    type.ToString(), " over the storage of %", root.id);
}

absl::Status VerifyResults(const Graph& graph, const Statement& statement) {
  InferContext call(graph, statement);
  SIROCCO_ASSIGN_OR_RETURN(const Effects effects, EffectsOf(graph, statement));
  SIROCCO_ASSIGN_OR_RETURN(const auto types, InferUnder(effects, call));
  if (types.size() != statement.results.size()) {
    return call.Error("has ", statement.results.size(), " results; expected ",
                      types.size());
  }
  const bool is_view = GivesView(graph, statement);
  for (size_t i = 0; i < types.size(); ++i) {
    const Tensor result = statement.results[i];
    const TensorType& type = graph.type(result);
    const Tensor root =
        is_view ? graph.root(statement.Get<Tensor>("x")) : result;
    const bool layout_fits = is_view ? type.layout == types[i].layout
                                     : type.shape() == types[i].shape() &&
                                           type.layout.offset == 0 &&
                                           type.layout.IsDense();
    if (type.dtype != types[i].dtype || type.device != types[i].device ||
        !layout_fits || graph.root(result) != root) {
      return Misfit(call, result, types[i], root);
    }
  }
  return absl::OkStatus();
}

absl::Status VerifyCall(const Graph& graph, const Statement& statement) {
  InferContext call(graph, statement);
  SIROCCO_ASSIGN_OR_RETURN(const auto infos, InferCallResults(call));
  for (size_t i = 0; i < infos.size(); ++i) {
    const Tensor result = statement.results[i];
    if (graph.type(result) != infos[i].type ||
        graph.root(result) != infos[i].root) {
      return Misfit(call, result, infos[i].type, infos[i].root);
    }
  }
  return absl::OkStatus();
}

absl::Status Verify(const Graph& graph,
                    absl::flat_hash_set<const Graph*>& verified) {
  std::vector<bool> defined(graph.tensors.size());
  absl::Status status;
  const auto exists = [&](Tensor tensor) {
    return static_cast<size_t>(tensor.id) < defined.size();
  };
  const auto fail = [&](Tensor tensor, absl::string_view problem) {
    status.Update(
        absl::InvalidArgumentError(absl::StrCat("%", tensor.id, problem)));
  };
  const auto use = [&](Tensor tensor) {
    if (!exists(tensor) || !defined[tensor.id]) {
      fail(tensor, " is used before it is defined");
    }
  };
  const auto define = [&](Tensor tensor) {
    if (!exists(tensor)) return fail(tensor, " has no type");
    if (defined[tensor.id]) fail(tensor, " is defined twice");
    defined[tensor.id] = true;
  };
  for (const Input& input : graph.inputs) {
    if (const auto* tensor = std::get_if<Tensor>(&input.value)) define(*tensor);
  }
  for (const Statement& statement : graph.statements) {
    statement.ForEachOperand(use);
    for (const Tensor result : statement.results) define(result);
    SIROCCO_RETURN_IF_ERROR(status);
    if (statement.op->kind == OpKind::kHostCall) continue;
    if (statement.callee == nullptr) {
      SIROCCO_RETURN_IF_ERROR(VerifyResults(graph, statement));
      continue;
    }
    const Graph& body = *statement.callee->body;
    if (verified.insert(&body).second) {
      SIROCCO_RETURN_IF_ERROR(Annotate(Verify(body, verified), body.name));
    }
    SIROCCO_RETURN_IF_ERROR(VerifyCall(graph, statement));
  }
  for (const Tensor output : graph.outputs) use(output);
  return status;
}

}  // namespace

absl::Status Verify(const Graph& graph) {
  absl::flat_hash_set<const Graph*> verified;
  return Verify(graph, verified);
}

}  // namespace sirocco
