// What the passes fuse, and what they must leave alone.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "symbolic/builder.h"
#include "tests/compiler/support.h"
#include "tests/symbolic/types.h"

namespace sirocco {
namespace {

using testing::ElementsAre;
using List = Argument::List;

class PipelineTest : public testing::Test {
 protected:
  Tensor Input(absl::string_view type, int overlap_group = -1) {
    return b_.AddInput("x", TypeOf(type, {}, b_.graph().symbols), overlap_group)
        .value();
  }
  // The kind of each step.
  std::vector<std::string> Compile(std::vector<Tensor> outputs) {
    Compilation compilation{
        .graph = Builder(b_).Finish(std::move(outputs)).value(),
        .target = FixedTarget(target_accepts_)};
    EXPECT_EQ(Compiler().Run(compilation), absl::OkStatus());
    plan_ = compilation.plan.value();
    std::vector<std::string> kinds;
    kinds.reserve(plan_.steps.size());
    for (const Step& step : plan_.steps)
      kinds.emplace_back(step.kernel.KindName());
    return kinds;
  }
  Tensor View(Tensor x, const Shape& shape) {
    return b_("view", {x, Argument::ListOf(shape)});
  }

  Builder b_{"test"};
  bool target_accepts_ = true;
  Plan plan_;
};

TEST_F(PipelineTest, AChainThroughViewsIsOneFlatLoop) {
  const Tensor x = View(b_("mul", {Input("f32[4,6]"), 3}), {2, 12});
  Compile({b_("add", {x, Input("f32[2,12]")})});
  ASSERT_EQ(plan_.steps.size(), 1);
  EXPECT_EQ(ToString(plan_.steps[0].kernel), R"(pointwise outer[24] inner[] {
  b0: input f32[24]
  b1: input f32[24]
  b2: f32[24]
  v0: f32 = b0[i0]
  v1: f32 = 3.0
  v2: f32 = mul(v0, v1)
  v3: f32 = b1[i0]
  v4: f32 = add(v2, v3)
  b2[i0] = v4
}
)");
}

TEST_F(PipelineTest, AddressesStaySmallInAChainOfReshapingCopies) {
  Tensor x = Input("f32[4,6]");
  for (int i = 0; i < 40; ++i) {
    x = b_("reshape", {b_("permute", {x, List{1, 0}}), List{4, 6}});
  }
  EXPECT_LT(Compile({x}).size(), 20);
  for (const Step& step : plan_.steps) {
    EXPECT_LT(ToString(step.kernel).size(), 2000);
  }
}

TEST_F(PipelineTest, ARowKernelTakesItsProducersAndConsumers) {
  b_.AddSymbol({.min = 1, .hint = 7});
  const Tensor sum =
      b_("add", {Input("bf16[s0,5,64]"), Input("bf16[s0,5,64]")});
  const Tensor normed =
      b_("layer_norm", {sum, List{-1}, 1e-5, Input("bf16[64]")});
  EXPECT_THAT(Compile({sum, b_("softmax", {b_("gelu", {normed}), -1})}),
              ElementsAre("reduction"));
  EXPECT_EQ(plan_.slot_count, 0);
}

TEST_F(PipelineTest, ReductionsAlongDifferentAxesStayApart) {
  const Tensor x = Input("f32[8,8]");
  const Tensor centered = b_("sub", {x, b_("mean", {x, List{1}, true})});
  EXPECT_THAT(Compile({b_("sum", {centered, List{0}})}),
              ElementsAre("reduction", "reduction"));
}

TEST_F(PipelineTest, ATransformerLayerIsOneStepPerContractionOrNorm) {
  const Expr batch = b_.AddSymbol({.min = 2, .hint = 4});
  const Expr length = b_.AddSymbol({.min = 2, .hint = 9});
  const auto linear = [&](Tensor x, absl::string_view weight,
                          absl::string_view bias) {
    const Tensor rows = View(x, {batch * length, -1});
    const Tensor y =
        b_("matmul",
           {rows, b_("permute", {Input(weight), List{1, 0}}), Input(bias)});
    return View(y, {batch, length, -1});
  };
  const Tensor x = Input("f32[s0,s1,32]");
  const Tensor heads =
      b_("permute",
         {View(linear(x, "f32[32,32]", "f32[32]"), {batch, length, 4, 8}),
          List{0, 2, 1, 3}});
  const Tensor mixed =
      b_("permute",
         {b_("attention", {heads, heads, heads, 0.5}), List{0, 2, 1, 3}});
  const Tensor joined = b_("cast", {mixed, DType::kF32},
                           {{"result_strides", List{length * 32, 32, 8, 1}}});
  const Tensor hidden = b_("gelu", {linear(joined, "f32[64,32]", "f32[64]")});
  const Tensor y = b_("add", {linear(hidden, "f32[32,64]", "f32[32]"), x});
  const Tensor out = b_("layer_norm", {y, List{-1}, 1e-5});
  EXPECT_THAT(Compile({out}), ElementsAre("matmul", "attention", "matmul",
                                          "matmul", "reduction"));
  EXPECT_THAT(ToString(plan_.steps[3].kernel),
              testing::Not(testing::HasSubstr("//")));
  EXPECT_EQ(plan_.slot_count, 2);
  target_accepts_ = false;
  EXPECT_GT(Compile({out}).size(), 7);
}

TEST_F(PipelineTest, EqualLayersGiveEqualKernels) {
  b_.AddSymbol({.hint = 3});
  b_.AddSymbol({.hint = 4});
  Compile({b_("exp", {Input("f32[s0]")}), b_("exp", {Input("f32[s1]")}),
           b_("exp", {Input("f64[s1]")})});
  ASSERT_EQ(plan_.steps.size(), 3);
  EXPECT_EQ(ToString(plan_.steps[0].kernel), ToString(plan_.steps[1].kernel));
  EXPECT_NE(ToString(plan_.steps[1].kernel), ToString(plan_.steps[2].kernel));
}

TEST_F(PipelineTest, ARepeatedStepRunsOnceUnlessItsOperandChanged) {
  const Tensor x = Input("f32[4,4]");
  const auto products = [&] { return b_("cumsum", {b_("matmul", {x, x}), 0}); };
  const Tensor first = products();
  EXPECT_THAT(Compile({first, products()}),
              ElementsAre("matmul", "scan", "scan"));
  b_("copy_", {x, Input("f32[4,4]")});
  EXPECT_THAT(Compile({first, products()}),
              ElementsAre("matmul", "scan", "pointwise", "matmul", "scan"));
}

TEST_F(PipelineTest, AnUpdateIsInPlaceUnlessItsSourceMayOverlap) {
  const Tensor x = Input("f32[8]", 0);
  b_("copy_", {x, b_("add", {x, Input("f32[8]")})});
  EXPECT_THAT(Compile({}), ElementsAre("pointwise"));
  b_("copy_", {x, b_("add", {x, Input("f32[8]", 0)})});
  EXPECT_GT(Compile({}).size(), 1);
  EXPECT_EQ(plan_.slot_count, 1);
}

TEST_F(PipelineTest, ACacheThatIsCopiedBackIsWrittenInPlace) {
  const Tensor cache = Input("f32[100,8]");
  const Tensor copy = b_("cast", {cache, DType::kF32});
  b_("scatter_", {copy, List{Input("i64[1]")}, Input("f32[1,8]")});
  const Tensor total = b_("sum", {copy, List{1}});
  const Tensor old_total = b_("sum", {cache, List{1}});
  b_("copy_", {cache, copy});
  EXPECT_THAT(Compile({total}), ElementsAre("scatter", "reduction"));
  Compile({total, old_total});
  EXPECT_EQ(plan_.slot_count, 1);
}

TEST_F(PipelineTest, ACheckIsNotFusedWithAWriteToAnInput) {
  const Tensor x = Input("f32[4]");
  b_("copy_", {x, b_("gather", {Input("f32[9]"), List{Input("i64[4]")}})});
  EXPECT_THAT(Compile({}), ElementsAre("pointwise", "pointwise"));
}

}  // namespace
}  // namespace sirocco
