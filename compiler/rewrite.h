// Named rules that replace statements, applied until none matches.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "symbolic/builder.h"

namespace sirocco {

struct RewriteRule {
  std::string name;
  std::string op;  // The statements that it is tried on.
  // Records the replacement and gives one tensor per result, of the same shape;
  // or records nothing and gives nothing, to decline. Each tensor is then cast
  // to the result's dtype and layout.
  std::function<std::optional<std::vector<Tensor>>(Builder&, const Statement&)>
      apply;
};

class RewriteRegistry {
 public:
  // Fails on an unknown op or a name that is taken.
  absl::Status Register(RewriteRule rule);

  // Tries rules in the order registered, also on what other rules record. Gives
  // whether any applied; fails, naming the rule, if they never settle.
  absl::StatusOr<bool> Apply(Graph& graph) const;

 private:
  absl::Status Emit(Builder& builder, Statement statement, int depth,
                    bool& changed) const;

  std::vector<RewriteRule> rules_;
  absl::flat_hash_map<const OpDef*, std::vector<size_t>> rules_by_op_;
};

// Rewrite the composite ops into primitives.
std::vector<RewriteRule> DecompositionRules();
// Swap ops for cheaper ones that give an answer at least as good.
std::vector<RewriteRule> StrengthReductionRules();

}  // namespace sirocco
