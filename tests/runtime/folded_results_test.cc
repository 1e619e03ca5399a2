#include <gtest/gtest.h>

#include <array>

#include "runtime/replay.h"
#include "symbolic/builder.h"
#include "tests/support/cpu_backend.h"
#include "tests/support/test_host.h"

namespace sirocco {
namespace {

Tensor FixedInput(Builder& builder, TensorType type) {
  const Tensor input = builder.AddInput("weight", std::move(type)).value();
  builder.graph().inputs.back().is_fixed = true;
  return input;
}

TEST(FoldedResultsTest, PackedWeightsServeOddSizesOnEveryMachine) {
  for (const CpuMachine& machine : TestMachines()) {
    const auto backend = MakeCpuBackend(machine, 3);
    Builder b("linear");
    const Expr rows = b.AddSymbol({.hint = 40});
    const Tensor x =
        b.AddInput("x", {.layout = Layout::RowMajor({rows, 67})}).value();
    const Tensor weight = FixedInput(b, TypeOf("f32[131,67]"));
    const Tensor y =
        b("matmul", {x, b("permute", {weight, Argument::List{1, 0}})});
    const Graph graph = std::move(b).Finish({y}).value();
    for (const int64_t size : {1, 5, 41}) {
      EXPECT_EQ(CheckGraph(*backend, graph, {.sizes = {{size}}}),
                absl::OkStatus());
    }
    // For each size, the packing and the product.
    EXPECT_EQ(backend->runtime().stats().kernel_launches, 6);
  }
}

TEST(FoldedResultsTest, ForgetsOnlyTheWeightsThatItIsToldOf) {
  const auto backend = MakeCpuBackend(CpuMachine::Detect(), 1);
  Builder b("scale");
  const Tensor x = b.AddInput("x", TypeOf("f32[64,2]")).value();
  const Tensor y = b("mul", {x, b("sqrt", {FixedInput(b, TypeOf("f32[2]"))})});
  const auto program =
      backend->runtime().Compile(std::move(b).Finish({y}).value()).value();
  std::array<float, 128> ones = {};
  ones.fill(1);
  const auto scale = [&](std::array<float, 2>& weight) {
    static constexpr std::array<int64_t, 2> kShape = {64, 2};
    static constexpr std::array<int64_t, 2> kStrides = {2, 1};
    const auto last = [](absl::Span<const int64_t> sizes) {
      return sizes.last(1);
    };
    TestHost host(*backend);
    EXPECT_EQ(
        program->Run(
            {{true, {ones.data(), DType::kF32, {}, kShape, kStrides}},
             {true,
              {weight.data(), DType::kF32, {}, last(kShape), last(kStrides)}}},
            host),
        absl::OkStatus());
    return host.Output(0).Get({0, 0}).ToDouble();
  };
  std::array<float, 2> first = {4, 4};
  std::array<float, 2> second = {9, 9};
  EXPECT_EQ(scale(first), 2);
  EXPECT_EQ(scale(second), 3);
  first = second = {25, 25};
  ForgetFixedInputs(*program, {first.data()});
  EXPECT_EQ(scale(first), 5);
  EXPECT_EQ(scale(second), 3);
}

}  // namespace
}  // namespace sirocco
