// The rules that every compiler starts with.
#pragma once

#include <vector>

#include "compiler/rewrite.h"

namespace sirocco {

// In the order in which they are tried. Each needs a case in
// tests/compiler/built_in_rules_test.cc.
inline std::vector<RewriteRule> BuiltInRules() {
  std::vector<RewriteRule> rules = DecompositionRules();
  for (RewriteRule& rule : StrengthReductionRules()) {
    rules.push_back(std::move(rule));
  }
  return rules;
}

}  // namespace sirocco
