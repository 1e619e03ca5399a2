#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <deque>

#include "runtime/replay.h"
#include "symbolic/builder.h"
#include "symbolic/graph_parser.h"
#include "symbolic/ops.h"
#include "tests/support/cpu_backend.h"
#include "tests/support/test_host.h"

namespace sirocco {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class GuardTest : public testing::Test {
 protected:
  Tensor Input(const std::string& name, absl::string_view type) {
    return b_.AddInput(name, TypeOf(type, {}, b_.graph().symbols)).value();
  }
  absl::Status Try(absl::Span<const CallArgument> arguments,
                   std::vector<Tensor> outputs = {}) {
    const Graph graph = Builder(b_).Finish(std::move(outputs)).value();
    TestHost host(*backend_);
    return TryProgram(*backend_->runtime()
                           .Compile(ParseGraph(ToString(graph)).value())
                           .value(),
                      arguments, host);
  }
  CallArgument Row(void* data, DType dtype, int64_t size, int64_t stride = 1) {
    const auto& layout = layouts_.emplace_back(std::array{size, stride});
    return {true, {data, dtype, {}, {layout.data(), 1}, {&layout[1], 1}}};
  }

  Builder b_{"test"};
  std::deque<std::array<int64_t, 2>> layouts_;
  std::unique_ptr<TestBackend> backend_ =
      MakeCpuBackend(CpuMachine::Detect(), 2);
};

TEST_F(GuardTest, SizeGuardsAndMisfitsAreMismatches) {
  const Expr n = b_.AddSymbol({1, 100, 4});
  Input("x", "f32[s0]");
  b_("require", {"at_most", n, 5, "too long"});
  b_("require", {"differs", n, 3});
  std::array<float, 8> x = {};
  const auto code = [&](int64_t size, DType dtype = DType::kF32) {
    return Try({Row(x.data(), dtype, size)}).code();
  };
  EXPECT_EQ(code(2), absl::StatusCode::kOk);
  EXPECT_EQ(code(5), absl::StatusCode::kOk);
  EXPECT_EQ(code(3), kMismatch);
  EXPECT_EQ(code(0), kMismatch);
  EXPECT_EQ(code(2, DType::kI32), kMismatch);
  EXPECT_THAT(Try({Row(x.data(), DType::kF32, 6)}).ToString(),
              HasSubstr("too long"));
}

TEST_F(GuardTest, AFailedValueGuardLeavesInputsAsTheyWere) {
  const Tensor x = b_.AddInput("x", {.layout = {{2}, {2}}}).value();
  b_("copy_", {x, b_("add", {x, 1})});
  b_("expect", {b_("gt", {b_("select", {x, 0, 0}), 0}), "x is not positive"});
  b_("copy_", {x, b_("mul", {x, 2})});
  std::array<float, 3> memory = {-5, 7, 1};
  const absl::Status status = Try({Row(memory.data(), DType::kF32, 2, 2)});
  EXPECT_EQ(status.code(), kMismatch);
  EXPECT_THAT(status.ToString(), HasSubstr("x is not positive"));
  EXPECT_THAT(memory, ElementsAre(-5, 7, 1));
  memory[0] = 0;
  EXPECT_EQ(Try({Row(memory.data(), DType::kF32, 2, 2)}), absl::OkStatus());
  EXPECT_THAT(memory, ElementsAre(2, 7, 4));
}

TEST_F(GuardTest, NothingThatAGuardProtectsFailsBeforeIt) {
  const Tensor x = Input("x", "f32[2]");
  const Tensor index = b_("mul", {Input("index", "i64[1]"), 2});
  b_("expect", {b_("lt", {index, 2})});
  const Tensor y = b_("gather", {x, Argument::List{index}});
  std::array<float, 2> values = {};
  const auto code = [&](int64_t at) {
    return Try({Row(values.data(), DType::kF32, 2), Row(&at, DType::kI64, 1)},
               {index, y})
        .code();
  };
  EXPECT_EQ(code(0), absl::StatusCode::kOk);
  EXPECT_EQ(code(4), kMismatch);
  EXPECT_EQ(code(-4), absl::StatusCode::kOutOfRange);
}

}  // namespace
}  // namespace sirocco
