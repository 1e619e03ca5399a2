#include "symbolic/graph_parser.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "symbolic/builder.h"
#include "symbolic/reproducer.h"
#include "tests/symbolic/graph_runs.h"
#include "tests/symbolic/types.h"

namespace sirocco {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

constexpr absl::string_view kEverything = R"(graph @0 "linear" {
  s0 in 1.. near 3
  input "x" %0: f32[s0,4]
  parameter "w" %1: f32[4,4] strides[1,4] grad
  %2: f32[s0,4] grad = matmul(%0, %1) from "aten.mm" at "linear.py":3
  return %2
}
graph @1 "pick" {
  s0 in 0..3 near 0
  input "cache.rows.0" %0: f32[4,4] strides[1,4]
  input "i" s0
  %1: f32[4] strides[4] offset[s0] = select(%0, 0, s0)
  return %1
}
graph "a \"quoted\"\nname" {
  s0 in 2..512 near 8
  s1 in .. near -1
  input "x" %0: f32[s0,4] overlaps 0
  input "y" %1: f32[1,4] strides[9,1] overlaps 0
  input "n" s1
  input "far" %2: bf16[(s0 // 2) + 1] cuda:1
  parameter "w" %3: f32[4,4] strides[1,4] grad
  require s1 <= min(s0, 7) "n is # too large" else OUT_OF_RANGE from "check"
  %4: f32[s0,4] grad = layer "fc" id 7 weak @0(%0, w=%3) in "block" at "m.py":1, "main.py":9
  %5: f32[s0,4] grad = call @0([%4, {weight=%3}])
  %6: f32[4] strides[4] offset[2] grad = function @1(slice(none, 2, none), cache={rows=[%3]})
  %7: f32[s0,4] strides[1,s0] = fast add(%0, nan)
  %8: f32[s0,4] = %7.max(-inf) with no_grad
  %9: f32[s0,4] = fma(%8, -0.0, 1e-300)
  %10: bf16[s0,4] = matmul(%9, %3, bias=%1) with autocast(bf16), no_grad(true)
  %11: i64[s0], %12: bool[] = host_call(3, [%10, -9223372036854775808], "é\001\\")
  copy_(%0, %9)
  return %5, %6, %11
}
)";

std::string Error(absl::string_view text) {
  return std::string(ParseGraph(text).status().message());
}

std::string Repeated(absl::string_view text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) absl::StrAppend(&all, text);
  return all;
}

TEST(GraphParserTest, ReadsBackAllThatIsPrinted) {
  EXPECT_EQ(ToString(GraphOf(kEverything)), kEverything);
}

TEST(GraphParserTest, LineEndsTabsAndAByteOrderMarkReadTheSame) {
  const std::string text =
      "\xEF\xBB\xBF" +
      absl::StrReplaceAll(kEverything,
                          {{"\n", " # note\r\n\r\n"}, {"  ", "\t"}});
  EXPECT_EQ(ToString(GraphOf(text)), kEverything);
}

TEST(GraphParserTest, DerivesTypesAndRequirementsThatTheTextLeavesOut) {
  EXPECT_EQ(ToString(GraphOf(R"(graph {
    n in 0..  m in 0..
    input %x: f32[n]
    input %y: f32[m]
    %sum = add(%x, b=%y)
    return %sum
  })")),
            R"(graph "" {
  s0 in 0.. near 1
  s1 in 0.. near 1
  input "x" %0: f32[s0]
  input "y" %1: f32[s1]
  require s1 == s0 "add: shape [s1] must broadcast to [s0]"
  %2: f32[s0] = add(%0, %1)
  return %2
}
)");
}

TEST(GraphParserTest, ErrorsGiveLineColumnAndCause) {
  for (const auto& [line, error] :
       std::vector<std::pair<std::string, std::string>>{
           {"%y = exp(%z)", "3:10: %z is not defined"},
           {"%x = exp(%x)", "3:1: %x is defined twice"},
           {"%y = fft(%x)", "3:6: fft: there is no such op"},
           {"%y: f32[5] = exp(%x)", "3:1: %y is f32[4], not f32[5]"},
           {"%y, %z = exp(%x)", "3:10: the statement gives 1 results, not 2"},
           {"%y = exp(%x", "4:1: expected ')', got 'return'"},
           {"%y = exp(%x) with quiet", "3:19: there is no context named quiet"},
           {"%y = call @f(%x)",
            "3:11: @f is not a graph above this one; calls may not recurse"},
           {"%y = iota(n)", "3:11: n is not declared"},
           {"%y = iota(4 // 0)", "3:13: a divisor must be positive"},
           {"%y = exp(%x) from \"é",
            "3:19: the string does not end on its line"},
           {"%y = add(%x, 1e999)",
            "3:14: expected a number that f64 can hold, got '1e999'"},
           {"%y: f32[4] strides[2] = exp(%x)",
            "3:25: exp: the result's strides must be dense (2 != 1)"},
           {"%y: f32[4] offset[1] = exp(%x)",
            "3:1: %y is f32[4], not f32[4] offset[1]"},
           {"%y = as_strided(%x, [4], [1], 1)",
            "3:6: as_strided: the view must end inside its storage (5 > 4)"}}) {
    EXPECT_EQ(Error("graph @f {\ninput %x: f32[4]\n" + line + "\nreturn }"),
              error);
  }
  EXPECT_EQ(Error(""), "1:1: expected 'graph', got the end of the text");
}

TEST(GraphParserTest, RefusesTextThatWouldExhaustTheStackOrTheMemory) {
  const std::string head = "graph { n in 0.. m in 0.. input %0: f32[n] ";
  for (const char* open : {"[", "(", "{a=", "slice(", "min(1,"}) {
    EXPECT_THAT(Error(head + "iota(" + Repeated(open, 100000)),
                HasSubstr("nests too deep"));
  }
  EXPECT_THAT(Error(head + "iota(1" + Repeated("*(n+m+1)", 1000)),
              HasSubstr("too large"));
  std::string slices = head;
  std::string deep = "graph @0 { return }";
  std::string wide = deep;
  for (int i = 0; i < 100; ++i) {
    absl::StrAppend(&slices, "%", i + 1, " = slice(%", i, ", 0, m, -1) ");
    const std::string call = absl::StrCat("call @", i, "() ");
    absl::StrAppend(&deep, "graph @", i + 1, "{", call, "return }");
    absl::StrAppend(&wide, "graph @", i + 1, "{", call, call, "return }");
  }
  EXPECT_THAT(Error(slices), HasSubstr("too large"));
  EXPECT_THAT(Error(deep), HasSubstr("may nest at most 64 deep"));
  EXPECT_THAT(Error(wide), HasSubstr("may reach at most"));
}

TEST(GraphParserTest, ACallCannotMeetARequirementByOverflow) {
  EXPECT_EQ(Error(R"(graph @f {
    n in 1..  m in 0..
    input n  input m  input %x: f32[4]
    %far = as_strided(%x, [n], [m], 0)
    %y = sum(%far, [0])
    return %y
  }
  graph { input %x: f32[4] call @f(4294967297, 4294967296, %x) return })"),
            "8:28: a call makes a size's expression too large");
}

TEST(GraphParserTest, DamagedTextGivesAnErrorOrAGraphThatReadsBack) {
  std::vector<absl::string_view> tokens;
  for (Lexer lexer(kEverything); lexer.Peek().kind != Token::kEnd;) {
    tokens.push_back(lexer.Take().text);
  }
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < 3000; ++round) {
    const absl::string_view victim = tokens[random() % tokens.size()];
    std::string text(kEverything);
    text.replace(
        victim.begin() - kEverything.begin(), victim.size(),
        std::string(round % 5 ? tokens[random() % tokens.size()] : ""));
    const absl::StatusOr<Graph> graph = ParseGraph(text);
    if (!graph.ok()) {
      ASSERT_THAT(graph.status().ToString(),
                  ContainsRegex(": [0-9]+:[0-9]+: "));
      continue;
    }
    ++accepted;
    ASSERT_EQ(ToString(GraphOf(ToString(*graph))), ToString(*graph));
  }
  EXPECT_GT(accepted, 20);
}

TEST(GraphParserTest, TakesAHundredThousandStatements) {
  Builder b("long");
  Tensor x = b.AddInput("x", TypeOf("f32[2]")).value();
  for (int i = 0; i < 100000; ++i) x = b("add", {x, 1});
  const Graph graph = GraphOf(ToString(*b.Finalize({x}).value()));
  EXPECT_EQ(OperationCount(graph), 100000);
}

TEST(StructuralKeyTest, IgnoresNamesOriginsAndHintsAndNothingElse) {
  const auto key = [](absl::string_view from, absl::string_view to) {
    EXPECT_THAT(std::string(kEverything), HasSubstr(std::string(from)));
    return StructuralKey(
        GraphOf(absl::StrReplaceAll(kEverything, {{from, to}})));
  };
  const std::string original = StructuralKey(GraphOf(kEverything));
  EXPECT_EQ(key("quoted", "other"), original);
  EXPECT_EQ(key("\"linear\"", "\"dense\""), original);
  EXPECT_EQ(key(".py", ".cc"), original);
  EXPECT_EQ(key("near 8", "near 9"), original);
  EXPECT_NE(key("id 7", "id 8"), original);
  EXPECT_NE(key("with no_grad\n", "\n"), original);
  EXPECT_NE(key("weight=", "kernel="), original);
  EXPECT_NE(key("[%4, {weight=%3}]", "%4, {weight=%3}"), original);
  EXPECT_NE(key("matmul(%0, %1)", "matmul(%0, %1, tf32=true)"), original);
  EXPECT_NE(key("-0.0", "0.0"), original);
}

TEST(ReproducerTest, ExportsEveryKindOfStatementOrSaysWhatItCannot) {
  EXPECT_EQ(ExportReproducer(GraphOf(kEverything)).status().message(),
            "cannot export the host call \"é\\001\\\\\"");
  const size_t host_call = kEverything.find("  %11");
  const Graph graph = GraphOf(
      absl::StrCat(kEverything.substr(0, host_call), "return %5, %6, %10 }"));
  const std::vector<std::string> values = ValuesOf(graph);
  ASSERT_EQ(values.size(), 7) << values[0];
  EXPECT_EQ(ValuesOf(GraphOf(ExportReproducer(graph).value())), values);
}

}  // namespace
}  // namespace sirocco
