#include "compiler/pass_manager.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "compiler/rewrite.h"
#include "symbolic/ops.h"
#include "tests/symbolic/types.h"

namespace sirocco {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Graph GraphOf(absl::string_view op) {
  Builder b("test");
  const Tensor y = b(op, {b.AddInput("x", TypeOf("f32[4]")).value()});
  return std::move(b).Finish({y}).value();
}

RewriteRule Renaming(const std::string& from, const std::string& to) {
  return {from + "_to_" + to, from, [to](Builder& b, const Statement& call) {
            return std::vector{b(to, call.arguments)};
          }};
}

TEST(PassManagerTest, StopsAtThePassThatBreaksTheGraph) {
  const auto keep = [](Compilation&) { return false; };
  const auto ruin = [](Compilation& compilation) {
    compilation.graph.statements.clear();
    return true;
  };
  Compilation compilation{.graph = GraphOf("exp")};
  std::vector<std::string> ran;
  const absl::Status status =
      PassManager("trial", {{"first", keep}, {"ruin", ruin}, {"last", keep}})
          .Run(compilation,
               [&](const PassReport& done) { ran.push_back(done.pass.name); });
  EXPECT_EQ(status, absl::InternalError("trial, pass ruin left invalid IR: %1 "
                                        "is used before it is defined"));
  EXPECT_THAT(ran, ElementsAre("first", "ruin"));
}

TEST(RewriteRegistryTest, EarlierRulesSeeWhatLaterOnesRecord) {
  RewriteRegistry registry;
  ASSERT_TRUE(registry.Register(Renaming("cos", "tan")).ok());
  ASSERT_TRUE(registry.Register(Renaming("sin", "cos")).ok());
  Graph graph = GraphOf("sin");
  EXPECT_TRUE(registry.Apply(graph).value());
  EXPECT_EQ(graph.statements[0].op->name, "tan");
  EXPECT_TRUE(Verify(graph).ok());
  EXPECT_FALSE(registry.Apply(graph).value());
}

TEST(RewriteRegistryTest, NamesARuleThatNeverSettles) {
  RewriteRegistry registry;
  ASSERT_TRUE(registry.Register(Renaming("sin", "sin")).ok());
  Graph graph = GraphOf("sin");
  EXPECT_THAT(registry.Apply(graph).status().ToString(),
              HasSubstr("rule sin_to_sin keeps matching"));
}

TEST(RewriteRegistryTest, RefusesUnknownOpsAndTakenNames) {
  RewriteRegistry registry;
  EXPECT_TRUE(
      absl::IsInvalidArgument(registry.Register(Renaming("fft", "sin"))));
  ASSERT_TRUE(registry.Register(Renaming("sin", "cos")).ok());
  EXPECT_TRUE(absl::IsAlreadyExists(registry.Register(Renaming("sin", "cos"))));
}

TEST(RewriteRegistryTest, EveryCompositeOpHasADecomposition) {
  const std::vector<RewriteRule> rules = DecompositionRules();
  for (const OpDef& op : OpTable()) {
    EXPECT_EQ(std::ranges::count(rules, op.name, &RewriteRule::op),
              op.kind == OpKind::kComposite ? 1 : 0)
        << op.name;
  }
}

}  // namespace
}  // namespace sirocco
