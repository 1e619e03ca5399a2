// The builder's contexts, calls and named graphs.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "symbolic/builder.h"
#include "symbolic/reproducer.h"
#include "tests/symbolic/graph_runs.h"
#include "tests/symbolic/types.h"

namespace sirocco {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

template <typename T>
std::string Error(const absl::StatusOr<T>& result) {
  return std::string(result.status().message());
}

class CallsTest : public testing::Test {
 protected:
  Tensor Input(std::string name, absl::string_view type, bool grad = false) {
    return b_.AddInput(std::move(name), TypeOf(type), -1, !grad).value();
  }
  Context Make(absl::string_view type, Argument value = {}) {
    return contexts_.Make(type, std::move(value)).value();
  }

  Builder b_{"main"};
  ContextRegistry contexts_;
  const GraphRef linear_ = std::make_shared<Graph>(GraphOf(R"(graph "linear" {
    n in 1..8
    input %x: f32[n,4]
    parameter %w: f32[4,4]
    %y = matmul(%x, %w)
    return %y
  })"));
};

TEST_F(CallsTest, NestedNoGradMarksTheRightResultsInOneGraph) {
  const Tensor w = Input("w", "f32[2]", true);
  std::vector<Tensor> results = {b_("exp", {w})};
  {
    const ContextGuard outer(b_, Make("no_grad"));
    results.push_back(b_("exp", {w}));
    for (const bool is_on : {true, false}) {
      const ContextGuard inner(b_, Make("no_grad", is_on));
      results.push_back(b_("exp", {w}));
    }
    results.push_back(b_("exp", {w}));
  }
  results.push_back(b_("add", {results[1], w}));
  results.push_back(b_("exp", {results[1]}));
  results.push_back(b_("isnan", {w}));
  const GraphRef graph = b_.Finalize(results).value();
  std::string marks;
  for (const Tensor result : graph->outputs) {
    marks += graph->tensors[result.id].stop_gradient ? '-' : 'g';
  }
  EXPECT_EQ(marks, "g--g-g--");
  EXPECT_EQ(graph->statements.size(), 8);
}

TEST_F(CallsTest, AHostRegistersEachContextOnce) {
  const ContextHandler precise = [](const Argument&, const Graph&,
                                    const Statement&, Effects& effects) {
    effects.float_dtype = DType::kF64;
    return absl::OkStatus();
  };
  EXPECT_EQ(Error(contexts_.Make("precise")),
            "there is no context named precise");
  ASSERT_TRUE(contexts_.Register("precise", precise).ok());
  EXPECT_TRUE(absl::IsAlreadyExists(contexts_.Register("precise", precise)));
  EXPECT_TRUE(absl::IsAlreadyExists(contexts_.Register("no_grad", precise)));
  const ContextGuard guard(b_, Make("precise"));
  const GraphRef graph =
      b_.Finalize({b_("exp", {Input("x", "f32[2]")})}).value();
  EXPECT_EQ(ValuesOf(*graph),
            ValuesOf(GraphOf("graph { input %x: f32[2] %wide = cast(%x, f64) "
                             "%y = exp(%wide) return %y }")));
  EXPECT_EQ(Error(ExportReproducer(*graph)),
            "cannot export the host's context precise");
}

TEST_F(CallsTest, AutocastReachesIntoABodyThatWasBuiltWithoutIt) {
  const Argument::List operands = {Input("x", "f32[2,4]"),
                                   Input("w", "f32[4,4]")};
  const auto dtype = [&] {
    return b_.type(b_.CallFunction(linear_, operands).value()[0]).dtype;
  };
  const ContextGuard on(b_, Make("autocast", DType::kBF16));
  EXPECT_EQ(dtype(), DType::kBF16);
  const ContextGuard off(b_, Make("autocast", false));
  EXPECT_EQ(dtype(), DType::kF32);
  const ContextGuard bad(b_, Make("autocast", DType::kI8));
  EXPECT_EQ(Error(b_.Call("exp", {operands[0]})),
            "exp: autocast: got i8; expected a float dtype or false");
}

TEST_F(CallsTest, CallsCheckTheirArguments) {
  const Tensor x = Input("x", "f32[2,4]");
  const Tensor w = Input("w", "f32[4,4]");
  const auto error = [&](Argument::List arguments, Keywords keywords = {}) {
    return Error(b_.CallLayer({"fc", linear_}, std::move(arguments),
                              std::move(keywords)));
  };
  EXPECT_EQ(error({x}), "layer 'fc': got 1 arguments; expected 2");
  EXPECT_EQ(error({x, w, w}), "layer 'fc': got 3 arguments; expected 2");
  EXPECT_EQ(error({x}, {{"v", w}}), "layer 'fc': has no input 'v'");
  EXPECT_EQ(error({x, 0.5}), "layer 'fc': input 'w' is 0.5; expected f32[4,4]");
  EXPECT_THAT(error({x, x}), HasSubstr("'w' must have the sizes"));
  EXPECT_THAT(error({x, Input("t", "f32[4,4] strides[1,4]")}),
              HasSubstr("'w' must have the strides"));
  EXPECT_THAT(error({Input("long", "f32[9,4]"), w}),
              HasSubstr("must keep s0 in 1..8"));
  EXPECT_EQ(Error(b_.CallMethod("add", {1, x})),
            "add: a method needs a tensor as its receiver");
  EXPECT_TRUE(b_.graph().statements.empty());
  EXPECT_EQ(error({w}, {{"x", x}}), "");
}

TEST_F(CallsTest, RollbackAndReplaceRestoreTheStatementCount) {
  const Tensor x = Input("x", "f32[2]");
  b_("exp", {x});
  const Graph saved = b_.graph();
  const Builder::Checkpoint mark = b_.Mark();
  b_("copy_", {x, Input("w", "f32[2]", true)});
  b_("fft", {x});
  EXPECT_FALSE(b_.StopsGradient(x));
  b_.Rollback(mark);
  EXPECT_TRUE(b_.status().ok());
  EXPECT_TRUE(b_.StopsGradient(x));
  EXPECT_EQ(ToString(b_.graph()), ToString(saved));
  b_("sin", {x});
  b_.Replace(saved);
  EXPECT_EQ(b_.graph().statements.size(), 1);
  b_.PushContext(Make("no_grad"));
  b_.Reset();
  EXPECT_EQ(b_.contexts(), nullptr);
  EXPECT_EQ(ToString(b_.graph()), "graph \"graph_1\" {\n  return\n}\n");
  EXPECT_EQ(b_.Get("main").value()->statements.size(), 1);
  b_.Forget("main");
  EXPECT_EQ(Error(b_.Get("main")), "there is no graph named 'main'");
}

TEST_F(CallsTest, FinalizeOrdersInputsByFirstUseAndSplitsOffParameters) {
  const Tensor returned = Input("a_returned", "f32[2]");
  Input("b_unused", "f32[2]");
  const Tensor second = Input("c_second", "f32[2]");
  const Tensor first = Input("d_first", "f32[2]");
  b_("copy_", {first, Input("weight", "f32[2]", true)});
  const Tensor sum = b_("add", {second, first});
  const GraphRef graph = b_.Finalize({sum, returned}, {"weight"}).value();
  EXPECT_EQ(ToString(*graph), R"(graph "main" {
  input "d_first" %0: f32[2]
  input "c_second" %1: f32[2]
  input "a_returned" %2: f32[2]
  parameter "weight" %3: f32[2] grad
  copy_(%0, %3)
  %4: f32[2] grad = add(%1, %0)
  return %4, %2
}
)");
  const std::vector<CallArgument> inputs(3);
  float weight = 0;
  EXPECT_EQ(WithParameters(*graph, inputs, {{"weight", {&weight}}})
                .value()[3]
                .tensor.data,
            &weight);
  EXPECT_EQ(Error(WithParameters(*graph, inputs, {})),
            "the holder has no parameter 'weight'");
  EXPECT_EQ(Error(WithParameters(*graph, {}, {})),
            "got 0 arguments; expected 3");
}

TEST_F(CallsTest, AnEmptyGraphHasNoOperationsAndGivesNothing) {
  const GraphRef graph = b_.Finalize({}).value();
  EXPECT_EQ(OperationCount(*graph), 0);
  EXPECT_THAT(ValuesOf(*graph), ElementsAre());
}

TEST_F(CallsTest, RefusesRecursion) {
  EXPECT_EQ(Error(b_.CallGraph("main", {})),
            "call 'main': graph 'main' may not call itself");
  ASSERT_TRUE(b_.Finalize({}).ok());
  b_.Reset("helper");
  ASSERT_TRUE(b_.CallGraph("main", {}).ok());
  ASSERT_TRUE(b_.Finalize({}).ok());
  b_.Reset("main");
  EXPECT_EQ(Error(b_.CallGraph("helper", {})),
            "call 'helper': graph 'main' may not call itself");
}

TEST_F(CallsTest, TheInterpreterRefusesAnExpiredLayerAndABrokenCall) {
  auto layer = std::make_shared<int>();
  const auto results =
      b_.CallLayer({"fc", linear_, 1, layer}, {Input("x", "f32[2,4]")},
                   {{"w", Input("w", "f32[4,4]")}});
  const Graph graph = *b_.Finalize(results.value()).value();
  EXPECT_EQ(ValuesOf(graph).size(), 3);
  Graph broken = graph;
  broken.statements[0].results.clear();
  EXPECT_THAT(ValuesOf(broken),
              ElementsAre(HasSubstr("has 0 results; expected 1")));
  broken.inputs.pop_back();
  EXPECT_THAT(ValuesOf(broken),
              ElementsAre(HasSubstr("used before it is defined")));
  layer.reset();
  EXPECT_THAT(ValuesOf(graph),
              ElementsAre(HasSubstr("layer 'fc': has expired")));
  EXPECT_EQ(Error(ExportReproducer(graph)),
            "cannot export: layer 'fc': has expired");
}

TEST_F(CallsTest, OutlineLeavesOneCallWhoseResultsKeepTheirIds) {
  const Tensor row = b_("select", {Input("x", "f32[2,3]"), 0, 1});
  const Builder::Checkpoint mark = b_.Mark();
  const Tensor w = Input("w", "f32[3]");
  const Tensor y = b_("select", {b_("exp", {b_("mul", {row, w})}), 0, 2});
  EXPECT_FALSE(
      b_.Outline(mark, Statement::kLayer, {"scale"}, {Tensor{99}}).ok());
  ASSERT_TRUE(
      b_.Outline(mark, Statement::kLayer, {"scale"}, {y}, {{"weight", w}})
          .ok());
  EXPECT_EQ(ToString(*b_.Finalize({y}).value()), R"(graph @0 "scale" {
  parameter "weight" %0: f32[3]
  input "" %1: f32[2,3]
  %2: f32[3] offset[3] = as_strided(%1, [3], [1], 3)
  %3: f32[3] = mul(%2, %0)
  %4: f32[3] = exp(%3)
  %5: f32[] offset[2] = select(%4, 0, 2)
  return %5, %4
}
graph "main" {
  input "x" %0: f32[2,3]
  input "w" %1: f32[3]
  %2: f32[3] offset[3] = select(%0, 0, 1)
  %3: f32[] offset[2], %4: f32[3] = layer @0(%0, weight=%1)
  return %3
}
)");
}

}  // namespace
}  // namespace sirocco
