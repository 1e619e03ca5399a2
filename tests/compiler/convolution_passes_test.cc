// The plans that convolutions and fixed inputs become.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_replace.h"
#include "symbolic/graph_parser.h"
#include "tests/compiler/support.h"

namespace sirocco {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr char kBlock[] = R"(graph {
  n in 1.. near 2
  h in 1.. near 6
  input %x: f32[n,8,h,5]
  input %w: f32[8,8,3,3] fixed
  input %variance: f32[8,1,1] fixed
  %a = convolution(%x, %w, dilation=[2,2], padding=[2,2])
  %scale = rsqrt(%variance)
  %b = mul(%a, %scale)
  %c = tanh(%b)
  %d = convolution(%c, %w, dilation=[2,2], padding=[2,2])
  %e = add(%d, %c)
  return %e
})";

Plan Compile(absl::string_view text) {
  Compilation compilation{.graph = ParseGraph(text).value(),
                          .target = FixedTarget()};
  EXPECT_EQ(Compiler().Run(compilation), absl::OkStatus());
  return compilation.plan.value();
}

std::vector<const Kernel*> Matmuls(const Plan& plan) {
  std::vector<const Kernel*> matmuls;
  for (const Step& step : plan.steps) {
    if (step.kernel.kind == Kernel::kMatmul) matmuls.push_back(&step.kernel);
  }
  return matmuls;
}

TEST(ConvolutionPassesTest, WhatLiesBetweenTwoIsAnEpilogueWithChannelsLast) {
  const Plan plan = Compile(kBlock);
  // Beside the two: the first padded copy, two borders and the scale.
  EXPECT_EQ(plan.steps.size(), 6);
  const std::vector<const Kernel*> matmuls = Matmuls(plan);
  ASSERT_EQ(matmuls.size(), 2);
  std::vector<std::optional<Expr>> strides;
  for (const Store& store : matmuls[0]->stores) {
    strides.push_back(store.address.Stride(matmuls[0]->n_axis()));
  }
  EXPECT_THAT(strides, ElementsAre(Expr(1), Expr(1)));
}

TEST(ConvolutionPassesTest, APoolKeepsTheLayoutWhereSizesAreQuotients) {
  const Plan plan = Compile(R"(graph {
    h in 1.. near 9
    w in 1.. near 9
    input %x: f32[1,8,h,w]
    input %w: f32[8,8,1,1]
    %a = convolution(%x, %w, stride=[2,2])
    %b = relu(%a)
    %c, %d = max_pool(%b, [3,3], [2,2], [1,1])
    return %c
  })");
  const Kernel& pool = plan.steps.back().kernel;
  const int channels = pool.extents[0] == 8 ? 0 : pool.outer_rank - 1;
  EXPECT_EQ(pool.nodes[pool.Find(Node::kLoad)].expr.Stride(channels), Expr(1));
}

TEST(ConvolutionPassesTest, OnlyWorkOnFixedInputsIsFolded) {
  EXPECT_THAT(ToString(Compile(kBlock)), HasSubstr("f32[8,1,1] folded"));
  const std::string plain = absl::StrReplaceAll(kBlock, {{" fixed", ""}});
  EXPECT_THAT(ToString(Compile(plain)), Not(HasSubstr("folded")));
  const std::string written = absl::StrReplaceAll(
      kBlock, {{"return", "copy_(%variance, %scale)\n  return"}});
  EXPECT_THAT(ToString(Compile(written)), Not(HasSubstr("folded")));
}

TEST(ConvolutionPassesTest, AGpuKernelSaysThatItIsAConvolutionInTextToo) {
  const std::string graph = absl::StrReplaceAll(
      kBlock, {{",5]", ",5] cuda:0"}, {"] fixed", "] cuda:0 fixed"}});
  const std::string plan = ToString(Compile(graph));
  EXPECT_THAT(plan, HasSubstr("convolution response[s0,8,s1,5][8,8,3,3]"));
  EXPECT_EQ(Opt("plan_memory", plan), plan);
}

TEST(ConvolutionPassesTest, BadOperandsAreNamed) {
  const auto error = [](absl::string_view from, absl::string_view to) {
    return ParseGraph(absl::StrReplaceAll(kBlock, {{from, to}})).status();
  };
  const auto says = [](const char* text) {
    return FailsWith(absl::StatusCode::kInvalidArgument, text);
  };
  EXPECT_THAT(error("[8,8,3,3]", "[8,4,3,3]"),
              says("channels that the weight"));
  EXPECT_THAT(error("[8,8,3,3]", "[8,8,3,9]"), says("the window must fit"));
  EXPECT_THAT(error("[8,8,3,3]", "[8,8,3]"), says("to have 3 axes, or 4"));
  EXPECT_THAT(error("dilation=[2,2]", "stride=[0,1]"),
              says("must be positive"));
  EXPECT_THAT(error("dilation=[2,2]", "groups=3"), says("groups must divide"));
  EXPECT_THAT(error("padding=[2,2]", "padding=[2]"), says("has 1 entries"));
}

}  // namespace
}  // namespace sirocco
