#include "compiler/rewrite.h"

#include "symbolic/graph_parser.h"
#include "symbolic/ops.h"
#include "tests/compiler/support.h"

namespace sirocco {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;
using enum absl::StatusCode;

// A graph of two inputs, %0 and %1.
std::string Text(absl::string_view body) {
  return absl::StrCat(R"(graph "g" {
  input "x" %0: f32[4]
  input "y" %1: f32[4])",
                      body, "\n}\n");
}

constexpr absl::string_view kSine = R"(
  %2: f32[4] = sin(%0)
  return %2)";

class RewriteTest : public testing::Test {
 protected:
  void Add(const std::string& name, absl::string_view pattern) {
    ASSERT_EQ(
        registry_.Register(kBeforeInference, ParseRule(name, pattern).value()),
        absl::OkStatus());
  }
  // The text afterwards, or the error's.
  std::string Apply(absl::string_view body, const Dumps& dumps = {}) {
    Graph graph = ParseGraph(Text(body)).value();
    const auto hits = registry_.Apply(kBeforeInference, graph, dumps);
    if (!hits.ok()) return std::string(hits.status().message());
    hits_ = *hits;
    return ToString(graph);
  }
  void ExpectLeftAlone(absl::string_view body) {
    EXPECT_EQ(Apply(body), Text(body));
    EXPECT_THAT(hits_, ElementsAre());
  }

  RewriteRegistry registry_;
  RuleHits hits_;
};

TEST_F(RewriteTest, EarlierRulesSeeWhatLaterOnesRecord) {
  Add("first", "cos(%x) => tan(%x)");
  Add("second", "sin(%x) => cos(cos(%x))");
  Add("shadowed", "sin(%x) => %x");
  const absl::string_view after = R"(
  %2: f32[4] = tan(%0)
  %3: f32[4] = tan(%2)
  return %3)";
  EXPECT_EQ(Apply(kSine), Text(after));
  EXPECT_THAT(hits_, ElementsAre(Pair("first", 2), Pair("second", 1)));
  ExpectLeftAlone(after);
}

TEST_F(RewriteTest, PatternsSpanStatementsAndDeadOnesGo) {
  Add("sub", "add(%x, neg(%y)) => sub(%x, %y)");
  Add("once", "mul(%x: f32, 1) => %x");
  EXPECT_EQ(Apply(R"(
  %2: f32[4] = neg(%1)
  %3: f32[4] = mul(%2, 1.0)
  %4: f32[4] = add(%0, %3)
  return %4)"),
            Text(R"(
  %2: f32[4] = sub(%0, %1)
  return %2)"));
}

TEST_F(RewriteTest, PatternsRespectWritesVariablesDTypesAndDefaults) {
  Add("sub", "add(%x, neg(%y)) => sub(%x, %y)");
  Add("twice", "add(%x, %x) => mul(%x, 2)");
  Add("wide", "exp(%x: f64) => %x");
  Add("total", "sum(%x, [0]) => amax(%x, axes=[0])");
  ExpectLeftAlone(R"(
  %2: f32[4] = neg(%1)
  copy_(%1, %0)
  %3: f32[4] = add(%0, %2)
  %4: f32[4] = exp(%3)
  %5: f32[1] = sum(%4, [0], keepdim=true)
  return %5)");
}

TEST_F(RewriteTest, ARuleMatchesNothingByDefault) {
  ASSERT_TRUE(registry_.Register(kBeforeInference, {"idle", "sin"}).ok());
  ExpectLeftAlone(kSine);
}

TEST_F(RewriteTest, NamesTheRuleThatUsesUpTheBudget) {
  Add("bystander", "cos(%x) => tan(%x)");
  Add("again", "sin(%x) => sin(%x)");
  EXPECT_THAT(Apply(kSine), HasSubstr("rule again keeps matching"));
}

TEST_F(RewriteTest, NamesARuleWhoseReplacementDoesNotFit) {
  Add("shrink", "sin(%x) => sum(%x, [0])");
  EXPECT_EQ(Apply(kSine), "rule shrink: gave f32[] in place of f32[4]");
}

TEST_F(RewriteTest, CatchesAnEditInPlace) {
  const auto match = [](const RewriteSite&) { return Tensor{1}; };
  const auto apply = [](Builder& b, const Statement&, const std::any& found) {
    b.graph().outputs = {Tensor{99}};
    return std::vector{std::any_cast<Tensor>(found)};
  };
  ASSERT_TRUE(
      registry_.Register(kBeforeInference, {"sly", "sin", match, apply}).ok());
  EXPECT_THAT(Apply(kSine), HasSubstr("sly left invalid IR: %99"));
}

TEST_F(RewriteTest, DebugModeShowsTheRuleAndBothBlocks) {
  Add("quiet", "cos(%x) => tan(%x)");
  Add("loud", "sin(%x) => neg(cos(%x))");
  std::string shown;
  Apply(kSine, {.rules = "loud", .write = [&](absl::string_view text) {
                  absl::StrAppend(&shown, text);
                }});
  EXPECT_EQ(shown, R"(# rule loud
- %2: f32[4] = sin(%0)
+ %3: f32[4] = cos(%0)
+ %2: f32[4] = neg(%3)
)");
}

TEST_F(RewriteTest, RefusesBadStagesOpsAndNames) {
  Add("taken", "sin(%x) => %x");
  EXPECT_THAT(registry_.Register("during", {"a", "sin"}),
              FailsWith(kInvalidArgument, "'during' is not a stage"));
  EXPECT_THAT(registry_.Register(kAfterInference, {"a", "fft"}),
              FailsWith(kInvalidArgument, "not an op"));
  EXPECT_THAT(registry_.Register(kAfterInference, {"a", "permute"}),
              FailsWith(kInvalidArgument, "share storage"));
  EXPECT_THAT(registry_.Register(kAfterInference, {"taken", "cos"}),
              FailsWith(kInvalidArgument, "already registered"));
}

TEST(RulePatternTest, AnErrorGivesLineAndColumn) {
  for (const auto& [pattern, error] : {
           std::pair("fft(%x) => %x", "1:1: expected an op, got 'fft'"),
           {"sin(%x) =>\n  cos(%y)", "2:7: %y is not in the pattern"},
           {"add(%x) => %x", "1:1: add needs 'b'"},
           {"sin(%x, 1) => %x", "1:9: sin has no parameter left for this"},
           {"sin(%x) => 1", "1:12: expected a variable or a call"},
           {"sin(%x)", "1:8: expected '=>', got the end of the text"},
       }) {
    EXPECT_EQ(ParseRule("r", pattern).status().message(), error);
  }
}

TEST(RewriteStagesTest, TheFirstSeesCompositesAndTheSecondWhatTheyBecome) {
  const std::string text = Text(R"(
  %2: f32[4] = sigmoid(%0)
  return %2)");
  const auto rewritten = [&](absl::string_view stage, const char* pattern) {
    Compiler compiler;
    EXPECT_TRUE(compiler.AddRule("r", stage, pattern).ok());
    return Opt("rewrite_before_inference,rewrite_after_inference", text,
               compiler);
  };
  const auto fired = HasSubstr("tan(");
  EXPECT_THAT(rewritten(kBeforeInference, "sigmoid(%x) => tan(%x)"), fired);
  EXPECT_THAT(rewritten(kBeforeInference, "exp(%x) => tan(%x)"), Not(fired));
  EXPECT_THAT(rewritten(kAfterInference, "exp(%x) => tan(%x)"), fired);
}

TEST(RewriteStagesTest, EveryCompositeOpHasADecomposition) {
  const std::vector<RewriteRule> rules = DecompositionRules();
  for (const OpDef& op : OpTable()) {
    EXPECT_EQ(std::ranges::count(rules, op.name, &RewriteRule::op),
              op.kind == OpKind::kComposite ? 1 : 0)
        << op.name;
  }
}

}  // namespace
}  // namespace sirocco
