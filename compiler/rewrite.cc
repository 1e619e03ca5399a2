#include "compiler/rewrite.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "symbolic/graph_parser.h"
#include "symbolic/ops.h"

namespace sirocco {
namespace {

// How many rewrites one statement and all its replacements may take.
constexpr int kBudget = 256;

absl::StatusOr<int> StageIndex(absl::string_view stage) {
  if (stage == kBeforeInference) return 0;
  if (stage == kAfterInference) return 1;
  return absl::InvalidArgumentError(
      absl::StrCat("'", stage, "' is not a stage; expected ", kBeforeInference,
                   " or ", kAfterInference));
}

bool IsWrite(const Statement& statement) {
  return statement.op->kind == OpKind::kWrite ||
         statement.op->kind == OpKind::kScatter;
}

// Whether it must run even if its results are unused. An error counts.
bool HasEffect(const Graph& graph, const Statement& statement) {
  const OpKind kind = statement.op->kind;
  return IsWrite(statement) || kind == OpKind::kHostCall ||
         kind == OpKind::kGuard || kind == OpKind::kGather ||
         (kind == OpKind::kElementwise &&
          FaultsOnZeroDivisor(graph, statement));
}

void RemoveDeadStatements(Graph& graph) {
  std::vector<bool> is_live(graph.tensors.size());
  const auto use = [&](Tensor tensor) { is_live[tensor.id] = true; };
  std::ranges::for_each(graph.outputs, use);
  auto kept = graph.statements.rbegin();
  for (auto next = kept; next != graph.statements.rend(); ++next) {
    if (!HasEffect(graph, *next) &&
        std::ranges::none_of(next->results,
                             [&](Tensor t) { return is_live[t.id]; })) {
      continue;
    }
    next->ForEachOperand(use);
    std::swap(*kept++, *next);
  }
  graph.statements.erase(graph.statements.begin(), kept.base());
}

// Rewrites in one sweep. A statement is settled before any that uses it, so the
// sweep ends at a fixed point.
class Rewriter {
 public:
  Rewriter(Builder& builder, std::vector<RewriteRule> rules, const Dumps& dumps)
      : builder_(builder),
        graph_(builder.graph()),
        rules_(std::move(rules)),
        dumps_(dumps) {
    for (const RewriteRule& rule : rules_) {
      if (rule.match) rules_by_op_[FindOp(rule.op)].push_back(&rule);
    }
  }

  absl::StatusOr<RuleHits> Run() && {
    for (Statement& statement : std::exchange(graph_.statements, {})) {
      SIROCCO_RETURN_IF_ERROR(Settle(std::move(statement)));
    }
    graph_.statements = std::move(settled_);
    return std::move(hits_);
  }

 private:
  struct Pending {
    Statement statement;
    // It only hands a replacement's value to the old result, which views and
    // outputs go on naming. Fusion drops it.
    bool is_handover = false;
  };

  absl::Status Settle(Statement statement) {
    std::vector<const RewriteRule*> applied;
    pending_.push_back({std::move(statement)});
    while (!pending_.empty()) {
      Pending next = std::move(pending_.back());
      pending_.pop_back();
      const auto [rule, match] = FindMatch(next);
      if (rule == nullptr) {
        Keep(std::move(next));
        continue;
      }
      if (applied.size() == kBudget) return Exhausted(applied, next.statement);
      applied.push_back(rule);
      ++hits_[rule->name];
      SIROCCO_RETURN_IF_ERROR(Annotate(Replace(next.statement, *rule, match),
                                       "rule " + rule->name));
    }
    return absl::OkStatus();
  }

  std::pair<const RewriteRule*, std::any> FindMatch(const Pending& next) const {
    const auto rules = rules_by_op_.find(next.statement.op);
    if (next.is_handover || rules == rules_by_op_.end()) return {};
    const auto definition = [&](Tensor tensor) -> const Statement* {
      const int index = DefinitionOf(tensor);
      return index > last_write_ ? &settled_[index] : nullptr;
    };
    for (const RewriteRule* rule : rules->second) {
      std::any match = rule->match({graph_, next.statement, definition});
      if (match.has_value()) return {rule, std::move(match)};
    }
    return {};
  }

  int DefinitionOf(Tensor tensor) const {
    return tensor.id < std::ssize(definitions_) ? definitions_[tensor.id] : -1;
  }

  void Keep(Pending next) {
    const Statement& statement = next.statement;
    int index = static_cast<int>(settled_.size());
    if (IsWrite(statement)) last_write_ = index;
    if (statement.results.size() == 1) {
      const Tensor result = statement.results[0];
      if (next.is_handover) {
        const Tensor x = statement.Get<Tensor>("x");
        if (graph_.type(x).dtype == graph_.type(result).dtype) {
          index = DefinitionOf(x);
        }
      }
      definitions_.resize(graph_.tensors.size(), -1);
      definitions_[result.id] = index;
    }
    settled_.push_back(std::move(next.statement));
  }

  absl::Status Replace(const Statement& statement, const RewriteRule& rule,
                       const std::any& match) {
    const size_t requirement_count = graph_.requirements.size();
    builder_.SetOrigin(statement.origin);
    builder_.SetFastMath(statement.fast_math);
    const std::vector<Tensor> values = rule.apply(builder_, statement, match);
    SIROCCO_RETURN_IF_ERROR(builder_.status());
    SIROCCO_RETURN_IF_ERROR(CheckValues(statement, values));
    if (rule.holds_for_all_sizes) graph_.requirements.resize(requirement_count);

    std::vector<Pending> block;
    for (Statement& recorded : std::exchange(graph_.statements, {})) {
      block.push_back({std::move(recorded)});
    }
    if (!block.empty() &&
        CanTakeOver(block.back().statement, values, statement)) {
      block.back().statement.results = statement.results;
    } else {
      for (size_t i = 0; i < values.size(); ++i) {
        const Tensor result = statement.results[i];
        block.push_back({{FindOp("cast"),
                          {values[i], graph_.type(result).dtype},
                          {result},
                          statement.origin},
                         /*is_handover=*/true});
      }
    }
    Show(rule, statement, block);
    std::move(block.rbegin(), block.rend(), std::back_inserter(pending_));
    return absl::OkStatus();
  }

  absl::Status CheckValues(const Statement& statement,
                           const std::vector<Tensor>& values) const {
    if (values.size() != statement.results.size()) {
      return absl::InvalidArgumentError(statement.origin->Locate(
          absl::StrCat("gave ", values.size(), " results; expected ",
                       statement.results.size())));
    }
    for (size_t i = 0; i < values.size(); ++i) {
      const TensorType given = builder_.type(values[i]);
      const TensorType& wanted = graph_.type(statement.results[i]);
      const bool exists =
          static_cast<size_t>(values[i].id) < graph_.tensors.size();
      if (exists && given.shape() == wanted.shape() &&
          given.device == wanted.device) {
        continue;
      }
      return absl::InvalidArgumentError(statement.origin->Locate(
          absl::StrCat("gave ", exists ? given.ToString() : "no tensor",
                       " in place of ", wanted.ToString())));
    }
    return absl::OkStatus();
  }

  // Whether a block's `last` statement can define the old result itself.
  bool CanTakeOver(const Statement& last, const std::vector<Tensor>& values,
                   const Statement& old) const {
    return values.size() == 1 && last.results == values &&
           graph_.root(values[0]) == values[0] &&
           graph_.type(values[0]) == graph_.type(old.results[0]);
  }

  void Show(const RewriteRule& rule, const Statement& before,
            const std::vector<Pending>& after) const {
    if (!dumps_.write || !Dumps::Lists(dumps_.rules, rule.name)) return;
    std::string text = absl::StrCat("# rule ", rule.name, "\n- ",
                                    ToString(graph_, before), "\n");
    for (const Pending& next : after) {
      absl::StrAppend(&text, "+ ", ToString(graph_, next.statement), "\n");
    }
    dumps_.write(text);
  }

  static absl::Status Exhausted(const std::vector<const RewriteRule*>& applied,
                                const Statement& statement) {
    const RewriteRule* busiest =
        std::ranges::max(applied, {}, [&](const RewriteRule* rule) {
          return std::ranges::count(applied, rule);
        });
    return absl::ResourceExhaustedError(statement.origin->Locate(absl::StrCat(
        "rule ", busiest->name, " keeps matching, and used up the ", kBudget,
        " rewrites that one statement may take")));
  }

  Builder& builder_;
  Graph& graph_;  // Its statements are only the block being recorded.
  const std::vector<RewriteRule> rules_;
  const Dumps& dumps_;
  absl::flat_hash_map<const OpDef*, std::vector<const RewriteRule*>>
      rules_by_op_;
  std::vector<Statement> settled_;
  std::vector<Pending> pending_;  // The next is last.
  std::vector<int> definitions_;  // By tensor, into `settled_`.
  int last_write_ = -1;
  RuleHits hits_;
};

}  // namespace

absl::Status RewriteRegistry::Register(absl::string_view stage,
                                       RewriteRule rule) {
  SIROCCO_ASSIGN_OR_RETURN(const int index, StageIndex(stage));
  SIROCCO_RETURN_IF_ERROR(CheckName("rule", rule.name));
  const auto refuse = [&](const auto&... problem) {
    return absl::InvalidArgumentError(
        absl::StrCat("rule ", rule.name, " ", problem...));
  };
  const OpDef* op = FindOp(rule.op);
  if (op == nullptr)
    return refuse("is for '", rule.op, "', which is not an op");
  if (op->kind == OpKind::kView || op->kind == OpKind::kReshape) {
    return refuse("cannot replace ", rule.op,
                  ", whose result may share storage");
  }
  if (rule.match && !rule.apply) return refuse("has nothing to apply");
  for (const std::vector<RewriteRule>& rules : rules_) {
    if (std::ranges::find(rules, rule.name, &RewriteRule::name) !=
        rules.end()) {
      return refuse("is already registered");
    }
  }
  rules_[index].push_back(std::move(rule));
  return absl::OkStatus();
}

absl::StatusOr<RuleHits> RewriteRegistry::Apply(absl::string_view stage,
                                                Graph& graph,
                                                const Dumps& dumps) const {
  SIROCCO_ASSIGN_OR_RETURN(const int index, StageIndex(stage));
  if (rules_[index].empty()) return RuleHits();
  Builder builder(std::move(graph));
  absl::StatusOr<RuleHits> hits = Rewriter(builder, rules_[index], dumps).Run();
  graph = std::move(builder.graph());
  if (!hits.ok() || hits->empty()) return hits;
  if (const absl::Status validity = Verify(graph); !validity.ok()) {
    std::string names;
    for (const auto& [name, count] : *hits) absl::StrAppend(&names, " ", name);
    return absl::InternalError(absl::StrCat(
        "one of the rules", names, " left invalid IR: ", validity.message()));
  }
  RemoveDeadStatements(graph);
  return hits;
}

}  // namespace sirocco
