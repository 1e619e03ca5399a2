#include "compiler/rewrite.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "symbolic/ops.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

// How many times a statement's replacements may be replaced in turn.
constexpr int kMaxDepth = 16;

}  // namespace

absl::Status RewriteRegistry::Register(RewriteRule rule) {
  const OpDef* op = FindOp(rule.op);
  if (op == nullptr) {
    return absl::InvalidArgumentError(absl::StrCat(
        "rule ", rule.name, " is for '", rule.op, "', which is not an op"));
  }
  if (std::ranges::find(rules_, rule.name, &RewriteRule::name) !=
      rules_.end()) {
    return absl::AlreadyExistsError(
        absl::StrCat("there is already a rule named ", rule.name));
  }
  rules_by_op_[op].push_back(rules_.size());
  rules_.push_back(std::move(rule));
  return absl::OkStatus();
}

absl::Status RewriteRegistry::Emit(Builder& builder, Statement statement,
                                   int depth, bool& changed) const {
  std::vector<Statement>& statements = builder.graph().statements;
  const auto found = rules_by_op_.find(statement.op);
  for (const size_t index : found == rules_by_op_.end()
                                ? absl::Span<const size_t>()
                                : found->second) {
    const RewriteRule& rule = rules_[index];
    const auto first = std::ssize(statements);
    builder.SetOrigin(statement.origin);
    builder.SetFastMath(statement.fast_math);
    const auto values = rule.apply(builder, statement);
    SIROCCO_RETURN_IF_ERROR(Annotate(builder.status(), "rule " + rule.name));
    if (!values) continue;
    if (depth == kMaxDepth || values->size() != statement.results.size()) {
      return absl::InternalError(absl::StrCat(
          "rule ", rule.name,
          depth == kMaxDepth ? " keeps matching what the rules record"
                             : " gave the wrong number of results"));
    }
    changed = true;
    std::vector<Statement> recorded(
        std::make_move_iterator(statements.begin() + first),
        std::make_move_iterator(statements.end()));
    statements.resize(first);
    for (Statement& next : recorded) {
      SIROCCO_RETURN_IF_ERROR(
          Emit(builder, std::move(next), depth + 1, changed));
    }
    // Views and outputs go on naming the old results. Fusion drops the copies.
    for (size_t i = 0; i < values->size(); ++i) {
      const Tensor result = statement.results[i];
      statements.push_back({FindOp("cast"),
                            {(*values)[i], builder.type(result).dtype},
                            {result},
                            statement.origin});
    }
    return absl::OkStatus();
  }
  statements.push_back(std::move(statement));
  return absl::OkStatus();
}

absl::StatusOr<bool> RewriteRegistry::Apply(Graph& graph) const {
  std::vector<Statement> pending = std::exchange(graph.statements, {});
  Builder builder(std::move(graph));
  bool changed = false;
  absl::Status status;
  for (Statement& statement : pending) {
    status = Emit(builder, std::move(statement), 0, changed);
    if (!status.ok()) break;
  }
  graph = std::move(builder.graph());
  SIROCCO_RETURN_IF_ERROR(status);
  return changed;
}

}  // namespace sirocco
