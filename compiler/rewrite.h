// Named rules that replace statements, applied until none matches.
#pragma once

#include <any>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/pass.h"
#include "symbolic/builder.h"

namespace sirocco {

// Statements are typed as they are recorded, so what is left to infer is each
// composite op's meaning in primitives. The first stage sees composites whole,
// and the second decomposes them and sees what they become.
inline constexpr absl::string_view kBeforeInference = "before-inference";
inline constexpr absl::string_view kAfterInference = "after-inference";

// What a rule may look at to decide.
struct RewriteSite {
  const Graph& graph;
  const Statement& statement;
  // The statement whose one result has an operand's value. Null if there is
  // none, or if anything was written in place since.
  absl::FunctionRef<const Statement*(Tensor)> definition;
};

struct RewriteRule {
  std::string name;
  std::string op;  // The statements that it is tried on.
  // Gives what `apply` needs to know, or nothing to decline. A rule without it
  // matches nothing.
  std::function<std::any(const RewriteSite&)> match;
  // Records the replacement block and gives one tensor per result, of the same
  // shape and device. Each is then cast to the result's dtype and layout.
  std::function<std::vector<Tensor>(Builder&, const Statement&,
                                    const std::any& match)>
      apply;
  // Whether the block is right for all sizes that the statement allows, so that
  // calls need not check what its own statements would require of them.
  bool holds_for_all_sizes = false;
};

using RuleHits = std::map<std::string, int64_t>;

class RewriteRegistry {
 public:
  // Fails on an unknown stage or op, a view op, or a name that is taken.
  absl::Status Register(absl::string_view stage, RewriteRule rule);

  // `graph` is flat. Tries the stage's rules in the order registered, also on
  // what rules record, and then drops the statements whose results are unused.
  // Gives how often each rule applied, which is empty if the graph is as it
  // was. Fails, naming the rule, if they never settle or a replacement does not
  // fit.
  absl::StatusOr<RuleHits> Apply(absl::string_view stage, Graph& graph,
                                 const Dumps& dumps = {}) const;

 private:
  std::array<std::vector<RewriteRule>, 2> rules_;  // By stage.
};

// Reads "add(%x, neg(%y)) => sub(%x, %y)"; docs/passes.md has the rest.
absl::StatusOr<RewriteRule> ParseRule(std::string name,
                                      absl::string_view pattern);

// Rewrite the composite ops into primitives.
std::vector<RewriteRule> DecompositionRules();
// Swap ops for cheaper ones that give an answer at least as good.
std::vector<RewriteRule> StrengthReductionRules();

}  // namespace sirocco
