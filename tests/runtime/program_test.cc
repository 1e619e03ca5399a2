#include "runtime/program.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <thread>

#include "symbolic/builder.h"
#include "tests/support/cpu_backend.h"
#include "tests/support/test_host.h"

namespace sirocco {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using List = Argument::List;

class ProgramTest : public testing::Test {
 protected:
  Tensor Input(const std::string& name, absl::string_view type) {
    return b_.AddInput(name, TypeOf(type, {}, b_.graph().symbols)).value();
  }
  Graph Finish(std::vector<Tensor> outputs) {
    return Builder(b_).Finish(std::move(outputs)).value();
  }
  absl::Status Run(const Graph& graph,
                   absl::Span<const CallArgument> arguments) {
    TestHost host(*backend_);
    return backend_->runtime().Compile(graph).value()->Run(arguments, host);
  }
  static CallArgument Pair(void* data, DType dtype) {
    static constexpr int64_t kShape[] = {2};
    static constexpr int64_t kStrides[] = {1};
    return {true, {data, dtype, {}, kShape, kStrides}};
  }
  const Stats& stats() { return backend_->runtime().stats(); }

  Builder b_{"test"};
  std::unique_ptr<TestBackend> backend_ =
      MakeCpuBackend(CpuMachine::Detect(), 2);
};

TEST_F(ProgramTest, RefusesOverlapBeforeItWritesAnything) {
  const Tensor x = Input("x", "f32[2]");
  b_("copy_", {x, b_("add", {x, Input("y", "f32[2]")})});
  std::array<float, 4> memory = {1, 2, 3, 4};
  const auto at = [&](int i) { return Pair(&memory[i], DType::kF32); };
  EXPECT_TRUE(absl::IsFailedPrecondition(Run(Finish({}), {at(1), at(0)})));
  EXPECT_THAT(memory, ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(Run(Finish({}), {at(0), at(2)}), absl::OkStatus());
  EXPECT_THAT(memory, ElementsAre(4, 6, 3, 4));
}

TEST_F(ProgramTest, FindsOverlapBelowAReversedInputsFirstElement) {
  const Tensor x = Input("x", "f32[2]");
  b_("copy_", {x, b_.AddInput("y", {.layout = {{2}, {-1}}}).value()});
  std::array<float, 4> memory = {1, 2, 3, 4};
  const std::array<int64_t, 1> backwards = {-1};
  const auto run = [&](int first) {
    CallArgument y = Pair(&memory[first], DType::kF32);
    y.tensor.strides = backwards;
    return Run(Finish({}), {Pair(memory.data(), DType::kF32), y});
  };
  EXPECT_TRUE(absl::IsFailedPrecondition(run(2)));
  EXPECT_EQ(run(3), absl::OkStatus());
  EXPECT_THAT(memory, ElementsAre(4, 3, 3, 4));
}

TEST_F(ProgramTest, ABadIndexNamesItsLineAndLeavesInputsAlone) {
  const Tensor x = Input("x", "f32[2]");
  b_.SetOrigin(
      std::make_shared<Origin>(Origin{"aten.index", "", "model.py", 4}));
  b_("copy_", {x, b_("gather", {x, List{Input("index", "i64[2]")}})});
  std::array<float, 2> values = {1, 2};
  std::array<int64_t, 2> index = {1, 7};
  EXPECT_EQ(Run(Finish({}), {Pair(values.data(), DType::kF32),
                             Pair(index.data(), DType::kI64)}),
            absl::OutOfRangeError("gather: index 7 is out of range for an axis "
                                  "of size 2, in aten.index at model.py:4"));
  EXPECT_THAT(values, ElementsAre(1, 2));
}

TEST_F(ProgramTest, ATensorTooLargeForMemoryIsAnError) {
  const Expr size = b_.AddSymbol({});
  b_.AddIntegerInput("size", size);
  const Graph graph = Finish({b_("full", {List{size, size}, 0, DType::kF32})});
  EXPECT_TRUE(
      absl::IsResourceExhausted(Run(graph, {{false, {}, int64_t{1} << 40}})));
  EXPECT_THAT(Run(graph, {{false, {}, -1}}).ToString(),
              HasSubstr("input 'size' is -1; expected s0 with s0 in 0.."));
}

TEST_F(ProgramTest, KernelsAreSharedWhileAProgramHoldsThem) {
  const Graph graph = Finish(
      {b_("exp", {Input("x", "f32[9]")}), b_("exp", {Input("y", "f32[9]")})});
  std::array<std::unique_ptr<Program>, 8> programs;
  {
    std::vector<std::jthread> threads;
    threads.reserve(programs.size());
    for (auto& program : programs) {
      threads.emplace_back(
          [&] { program = backend_->runtime().Compile(graph).value(); });
    }
  }
  EXPECT_EQ(stats().graphs_compiled, 8);
  EXPECT_EQ(stats().kernels_compiled, 1);
  programs = {};
  EXPECT_EQ(CheckGraph(*backend_, graph), absl::OkStatus());
  EXPECT_EQ(stats().kernels_compiled, 2);
  EXPECT_EQ(stats().kernel_launches, 2);
}

TEST_F(ProgramTest, OneCompileServesMoreSizesThanItKeepsPrepared) {
  b_.AddSymbol({});
  const Graph graph = Finish({b_("softmax", {Input("x", "f32[3,s0]"), -1})});
  CheckOptions options;
  for (int i = 0; i < 200; ++i) options.sizes.push_back({i % 100});
  EXPECT_EQ(CheckGraph(*backend_, graph, options), absl::OkStatus());
  EXPECT_EQ(stats().kernels_compiled, 1);
}

TEST_F(ProgramTest, AFailedHostCallEndsTheCallAndLeaksNothing) {
  const Tensor x = b_("neg", {Input("x", "f32[2]")});
  const Graph graph =
      Finish(b_.HostCall(3, "fail", {x}, {TypeOf("f32[2]")}).value());
  TestHost host(*backend_, [](int64_t id, auto, auto) {
    return absl::UnknownError(std::to_string(id));
  });
  std::array<float, 2> values = {};
  EXPECT_EQ(backend_->runtime().Compile(graph).value()->Run(
                {Pair(values.data(), DType::kF32)}, host),
            absl::UnknownError("3"));
  EXPECT_EQ(host.held_count(), 0);
}

}  // namespace
}  // namespace sirocco
