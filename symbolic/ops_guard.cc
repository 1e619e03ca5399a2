// Ops that say for which calls a graph was recorded.
#include "symbolic/op_contexts.h"

namespace sirocco {
namespace {

Inferred InferRequire(InferContext& call) {
  const Statement& statement = call.statement();
  const auto& relation = statement.Get<std::string>("relation");
  Requirement guard{
      Requirement::kAtMost,     statement.Get<Expr>("a"),
      statement.Get<Expr>("b"), statement.Get<std::string>("problem"),
      statement.origin,         kMismatch};
  if (relation == "equal") {
    guard.relation = Requirement::kEqual;
  } else if (relation == "differs") {
    guard.rhs = Max(guard.lhs - guard.rhs, guard.rhs - guard.lhs);
    guard.lhs = 1;
  } else if (relation != "at_most") {
    return call.Error("the relation is '", relation,
                      "'; expected equal, at_most or differs");
  }
  SIROCCO_RETURN_IF_ERROR(call.Require(std::move(guard)));
  return std::vector<TensorType>();
}

Inferred InferExpect(InferContext& call) {
  const TensorType& x = call.type("x");
  if (x.dtype != DType::kBool || x.layout.ElementCount() != 1) {
    return call.Error("got ", x.ToString(), "; expected one bool");
  }
  return std::vector<TensorType>();
}

absl::Status EvaluateExpect(EvaluateContext& call) {
  const Array& x = call.array("x");
  if (x.Get(std::vector<int64_t>(x.shape.size())).ToInt() != 0) {
    return absl::OkStatus();
  }
  return {kMismatch, call.statement.Get<std::string>("problem")};
}

}  // namespace

std::vector<OpDef> GuardOps() {
  using enum Parameter::Kind;
  const Parameter problem = {"problem", kText, "a guard does not hold"};
  return {
      {"require",
       "A guard on sizes: `a` is `\"equal\"` to `b`, `\"at_most\"` `b`, or "
       "`\"differs\"` from it. Otherwise the call is a mismatch, and does "
       "nothing. No results.",
       OpKind::kGuard,
       {{"relation", kText}, {"a", kInteger}, {"b", kInteger}, problem},
       InferRequire,
       [](EvaluateContext&) { return absl::OkStatus(); }},
      {"expect",
       "A guard on a value: the one bool in `x` is true. Otherwise the call "
       "ends as a mismatch. Compiled code changes no input until the last of "
       "these has passed, but earlier host calls have run. No results.",
       OpKind::kGuard,
       {{"x"}, problem},
       InferExpect,
       EvaluateExpect},
  };
}

}  // namespace sirocco
