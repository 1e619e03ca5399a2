// Reversed views at sizes that reach the tiled, split and library schedules,
// which the random graphs are too small for.
#include <gtest/gtest.h>

#include "symbolic/builder.h"
#include "tests/support/cpu_backend.h"
#include "tests/support/cuda_backend.h"

namespace sirocco {
namespace {

using List = Argument::List;

class ReversedViewsTest : public testing::TestWithParam<DeviceId> {
 protected:
  Tensor Input(Shape shape, std::vector<Expr> strides) {
    const Layout layout{std::move(shape), std::move(strides)};
    return b_.AddInput("x", {DType::kF32, GetParam(), layout}).value();
  }
  Tensor Flip(Tensor x, int axis) { return b_("flip", {x, List{axis}}); }
  absl::Status Check(std::vector<Tensor> outputs, double epsilons = 0) {
    const std::unique_ptr<TestBackend> backend =
        GetParam() == kCuda0 ? MakeCudaBackend()
                             : MakeCpuBackend(CpuMachine::Detect(), 2);
    // Sums of these are exact.
    const auto fill = [](int input, int64_t address) {
      return static_cast<double>((address * address + input) % 13 - 6);
    };
    return CheckGraph(*backend,
                      std::move(b_).Finish(std::move(outputs)).value(),
                      {.fill = fill, .epsilons = epsilons});
  }

  Builder b_{"test"};
};

TEST_P(ReversedViewsTest, Loops) {
  const Tensor x = Input({160, 256}, {-256, -1});
  const Tensor y = Input({160, 256}, {1, -160});
  const Tensor line = b_("view", {x, List{-1}});
  EXPECT_EQ(Check({Flip(b_("add", {x, y}), 1), b_("sum", {x, List{0}}),
                   b_("sum", {line, List{0}}), b_("cumsum", {line, 0}),
                   b_("argmax", {x, 1}), b_("ravel", {x, "F"}), Flip(y, 0)}),
            absl::OkStatus());
}

TEST_P(ReversedViewsTest, WritesOverTheirOwnSource) {
  const Tensor x = Input({5000}, {1});
  b_("copy_", {Flip(x, 0), x});
  const Tensor y = b_("neg", {Input({64, 64}, {64, -1})});
  b_("copy_", {Flip(y, 0), b_("add", {y, Flip(y, 1)})});
  EXPECT_EQ(Check({y}), absl::OkStatus());
}

TEST_P(ReversedViewsTest, Contractions) {
  const Tensor a = Input({2, 40, 32}, {-1280, 32, 1});
  const Tensor b = Input({32, 48}, {48, -1});
  b_("copy_", {Input({2, 40, 48}, {-1920, 48, 1}),
               b_("matmul", {a, b, Input({48}, {-1})})});
  EXPECT_EQ(Check({b_("attention", {a, Flip(a, 1), Flip(a, 2), 0.01})}, 8),
            absl::OkStatus());
}

INSTANTIATE_TEST_SUITE_P(Cpu, ReversedViewsTest, testing::Values(DeviceId()));
INSTANTIATE_TEST_SUITE_P(CudaSmall, ReversedViewsTest, testing::Values(kCuda0));

}  // namespace
}  // namespace sirocco
