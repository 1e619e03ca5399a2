// Holds each decomposition to its op's own definition, on both devices.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "symbolic/builder.h"
#include "tests/support/cpu_backend.h"
#include "tests/support/cuda_backend.h"

namespace sirocco {
namespace {

using List = Argument::List;

class CompositeOpsTest : public testing::TestWithParam<DeviceId> {
 protected:
  Tensor Input(absl::string_view type) {
    return b_.AddInput("x", TypeOf(type, GetParam())).value();
  }
  void Keep(absl::string_view op, std::vector<Argument> arguments) {
    const auto results = b_.Call(op, std::move(arguments)).value();
    for (const Tensor result : results) {
      outputs_.push_back(result);
    }
  }
  absl::Status Check(const CheckOptions& options) {
    const std::unique_ptr<TestBackend> backend =
        GetParam() == kCuda0 ? MakeCudaBackend()
                             : MakeCpuBackend(CpuMachine::Detect(), 1);
    return CheckGraph(*backend, Builder(b_).Finish(outputs_).value(), options);
  }
  // Input i holds `values[i]`, over and over.
  static CheckOptions With(std::vector<std::vector<double>> values,
                           double epsilons = 4) {
    return {.fill =
                [values = std::move(values)](int input, int64_t address) {
                  return values[input][address % values[input].size()];
                },
            .epsilons = epsilons};
  }

  Builder b_{"test"};
  std::vector<Tensor> outputs_;
};

constexpr double kInf = HUGE_VAL;

TEST_P(CompositeOpsTest, ActivationsOnSpecialValues) {
  const Tensor x = Input("f32[9]");
  for (const auto* op :
       {"relu", "sigmoid", "silu", "gelu", "gelu_tanh", "modf", "frexp"}) {
    Keep(op, {x});
  }
  EXPECT_EQ(
      Check(With({{-kInf, -3.5, -0.75, -0.0, 1e-40, 0.25, 2.5, kInf, NAN}})),
      absl::OkStatus());
}

TEST_P(CompositeOpsTest, RowsThatAreMaskedOrHoldNan) {
  const Tensor x = Input("f32[4,3]");
  Keep("softmax", {x, 1});
  Keep("softmax", {x, 1, true});
  Keep("log_softmax", {x, 1});
  Keep("argmax", {x, 1});
  Keep("argmin", {x, 0});
  Keep("layer_norm", {x, List{1}, 1e-5});
  EXPECT_EQ(
      Check(With({{-kInf, -kInf, -kInf, 2, -kInf, 2, 1, NAN, NAN, 3, 1, 2}})),
      absl::OkStatus());
}

TEST_P(CompositeOpsTest, ALargeMeanCostsNoAccuracy) {
  const Tensor x = Input("f32[2,1001]");
  Keep("layer_norm", {x, List{1}, 1e-5});
  Keep("variance", {x, List{1}, 1});
  const auto fill = [](int /*input*/, int64_t address) {
    return 1e5 + std::sin(address);
  };
  EXPECT_EQ(Check({.fill = fill}), absl::OkStatus());
}

TEST_P(CompositeOpsTest, ComplexPowersOfZeroAndI) {
  for (const auto* type : {"f32[5]", "f64[5]"}) {
    Keep("complex_pow", {Input(type), Input(type), Input(type), Input(type)});
  }
  // 0^0, i^1, i^i, 0^i and a plain case. 2.5 epsilons of f32 are 3e-7.
  std::vector<std::vector<double>> parts = {{0, 0, 0, 0, 0.75},
                                            {0, 1, 1, 0, -0.5},
                                            {0, 1, 0, 0, 1.5},
                                            {0, 0, 1, 1, -0.25}};
  parts.reserve(8);
  for (int i = 0; i < 4; ++i) parts.push_back(parts[i]);
  EXPECT_EQ(Check(With(parts, 2.5)), absl::OkStatus());
}

TEST_P(CompositeOpsTest, FloatFunctionsOfIntegersGiveF64) {
  Keep("atan2", {Input("u8[3]"), Input("i16[3]")});
  Keep("floor", {Input("i64[3]")});
  EXPECT_EQ(Check(With({{200, 1, 0}, {-300, 2, 5}, {-1, 0, 1 << 30}})),
            absl::OkStatus());
}

TEST_P(CompositeOpsTest, OnlyCheckedDivisionObjectsToZero) {
  const Tensor x = Input("f32[2]");
  Keep("div", {1, x});
  EXPECT_EQ(Check(With({{0.5, -0.0}})), absl::OkStatus());
  b_.SetFastMath(true);
  Keep("checked_div", {2, x});
  EXPECT_EQ(Check(With({{0.5, -0.0}})), absl::OkStatus());
  b_.SetFastMath(false);
  Keep("checked_div", {3, x});
  EXPECT_EQ(Check(With({{0.5, 0.25}})), absl::OkStatus());
  EXPECT_THAT(Check(With({{0.5, -0.0}})).ToString(),
              testing::HasSubstr("checked_div: ZeroDivisionError"));
}

INSTANTIATE_TEST_SUITE_P(Cpu, CompositeOpsTest, testing::Values(DeviceId()));
INSTANTIATE_TEST_SUITE_P(CudaSmall, CompositeOpsTest, testing::Values(kCuda0));

}  // namespace
}  // namespace sirocco
