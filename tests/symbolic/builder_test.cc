#include "symbolic/builder.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "symbolic/ops.h"
#include "symbolic/tensor_ref.h"
#include "tests/symbolic/types.h"

namespace sirocco {
namespace {

using testing::HasSubstr;

class BuilderTest : public testing::Test {
 protected:
  Tensor Input(absl::string_view type, DeviceId device = {}) {
    return b_.AddInput("x", TypeOf(type, device, b_.graph().symbols)).value();
  }
  std::string Result(absl::string_view op, std::vector<Argument> arguments,
                     Keywords keywords = {}) {
    const auto results = b_.Call(op, std::move(arguments), std::move(keywords));
    return results.ok() ? b_.type(results->at(0)).ToString()
                        : std::string(results.status().message());
  }

  Builder b_{"test"};
};

TEST_F(BuilderTest, PrintsWhatItRecorded) {
  b_.AddSymbol({.min = 2, .hint = 5});
  const Tensor x = Input("f32[s0,8]");
  b_.SetOrigin(
      std::make_shared<Origin>(Origin{"aten.sum", "pool", "model.py", 7}));
  const Tensor total =
      b_("sum", {b_("mul", {x, 0.5}), Argument::List{-1}}, {{"keepdim", true}});
  EXPECT_EQ(ToString(std::move(b_).Finish({total}).value()), R"(graph "test" {
  s0 in 2.. near 5
  input "x" %0: f32[s0,8]
  %1: f32[s0,8] = mul(%0, 0.5) from "aten.sum" in "pool" at "model.py":7
  %2: f32[s0,1] = sum(%1, [1], keepdim=true) from "aten.sum" in "pool" at "model.py":7
  return %2
}
)");
}

TEST_F(BuilderTest, ErrorsNameTheOpTheCauseAndTheLine) {
  const Tensor x = Input("f32[4,8]");
  const Tensor on_gpu = Input("f32[4,8]", {DeviceId::kCuda, 0});
  EXPECT_EQ(Result("sum", {x, Argument::List{2}}),
            "sum: f32[4,8] has no axis 2; expected -2 <= axis < 2");
  EXPECT_EQ(Result("add", {x, Input("i32[8]")}),
            "add: operand 1 is i32[8]; expected f32");
  EXPECT_EQ(Result("add", {x, Input("f32[3]")}),
            "add: shape [3] must broadcast to [4,8] (3 != 8)");
  EXPECT_EQ(Result("add", {x, on_gpu}),
            "add: got tensors on cpu and cuda:0; expected one device");
  EXPECT_EQ(Result("add", {x, Tensor{99}}),
            "add: %99 is not a tensor of this graph");
  EXPECT_EQ(Result("cast", {x, 3}), "cast: 'dtype' is 3; expected a dtype");
  EXPECT_EQ(Result("exp", {x}, {{"base", 2}}), "exp: has no parameter 'base'");
  EXPECT_EQ(Result("fft", {x}), "fft: there is no such op");
  b_.SetOrigin(std::make_shared<Origin>(Origin{"aten.mm", "", "model.py", 3}));
  EXPECT_EQ(Result("matmul", {x, x}),
            "matmul: the columns of f32[4,8] must match the rows of f32[4,8] "
            "(8 != 4), in aten.mm at model.py:3");
  EXPECT_TRUE(b_.graph().statements.empty());
}

TEST_F(BuilderTest, ViewsShareStorageAndStayInsideIt) {
  const Tensor x = Input("f32[4,6]");
  const Tensor flipped = b_("permute", {x, Argument::List{1, 0}});
  EXPECT_EQ(b_.graph().root(flipped), x);
  EXPECT_EQ(Result("slice", {x, 1, -5, 100, 2}),
            "f32[4,3] strides[6,2] offset[1]");
  EXPECT_EQ(Result("view", {flipped, Argument::List{2, 3, -1}}),
            "f32[2,3,4] strides[3,1,6]");
  EXPECT_THAT(Result("view", {flipped, Argument::List{24}}),
              HasSubstr("needs a copy"));
  EXPECT_THAT(
      Result("as_strided", {x, Argument::List{5}, Argument::List{6}, 0}),
      HasSubstr("must end inside its storage (25 > 24)"));
  EXPECT_THAT(Result("copy_", {b_("expand", {x, Argument::List{2, 4, 6}}), x}),
              HasSubstr("cannot write to a broadcast tensor"));
}

TEST_F(BuilderTest, ResultsFollowTheirOperandsOrTheGivenStrides) {
  const Tensor x = b_("permute", {Input("f32[4,6]"), Argument::List{1, 0}});
  EXPECT_EQ(Result("exp", {x}), "f32[6,4] strides[1,6]");
  EXPECT_EQ(Result("exp", {x}, {{"result_strides", Argument::List{4, 1}}}),
            "f32[6,4]");
  EXPECT_THAT(Result("exp", {x}, {{"result_strides", Argument::List{5, 1}}}),
              HasSubstr("must be dense"));
}

TEST_F(BuilderTest, FloatFunctionsTakeIntegersAsF64) {
  EXPECT_EQ(Result("atan2", {Input("u8[2]"), Input("i64[2]")}), "f64[2]");
  EXPECT_EQ(Result("isnan", {Input("i32[2]")}), "bool[2]");
}

TEST_F(BuilderTest, LeavesUnprovedSizesForTheCallToCheck) {
  b_.AddSymbol({});
  b_.AddSymbol({});
  EXPECT_EQ(Result("add", {Input("f32[s0]"), Input("f32[s1]")}), "f32[s0]");
  EXPECT_TRUE(CheckRequirements(b_.graph().requirements, {3, 3}).ok());
  EXPECT_EQ(CheckRequirements(b_.graph().requirements, {3, 4}).message(),
            "add: shape [s1] must broadcast to [s0] (4 != 3)");
}

TEST_F(BuilderTest, RefusesSizesThatOverflow) {
  const Argument::List shape = {int64_t{1} << 40, int64_t{1} << 40};
  EXPECT_THAT(Result("full", {shape, 0, DType::kF32}),
              HasSubstr("too many elements"));
}

TEST_F(BuilderTest, VerifyRejectsAGraphThatWasTamperedWith) {
  const Tensor y = b_("exp", {Input("f32[4]")});
  Graph graph = std::move(b_).Finish({y}).value();
  graph.tensors[y.id].type.dtype = DType::kF64;
  EXPECT_THAT(Verify(graph).ToString(),
              HasSubstr("%1 is f64[4]; expected f32[4]"));
  graph.statements.clear();
  EXPECT_THAT(Verify(graph).ToString(),
              HasSubstr("%1 is used before it is defined"));
}

TEST(OpTableTest, NamesAreUniqueAndEveryOpIsDefined) {
  for (const OpDef& op : OpTable()) {
    EXPECT_EQ(FindOp(op.name), &op) << op.name;
    EXPECT_EQ(op.reference == nullptr,
              op.kind == OpKind::kView || op.kind == OpKind::kCall)
        << op.name;
  }
}

}  // namespace
}  // namespace sirocco
