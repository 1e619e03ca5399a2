#include "kernels/math_inlined.h"

#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "kernels/math_widened.h"
#include "tests/kernels/codegen_support.h"

namespace sirocco {
namespace {

struct Bound {
  const char* name;
  Value (*emit)(const MathTarget&, Value);
  double (*exact)(double);
  double ulps;
  bool stays_within_one = false;
};

std::vector<float> Arguments() {
  std::vector<float> values;
  const auto add_around = [&](double centre) {
    const auto bits = std::bit_cast<uint32_t>(static_cast<float>(centre));
    for (uint32_t near = bits - 2; near != bits + 3; ++near) {
      values.push_back(std::bit_cast<float>(near));
      values.push_back(-values.back());
    }
  };
  for (uint64_t bits = 0; bits >> 32 == 0; bits += 16411) {
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  for (int i = -80000; i < 80000; ++i) values.push_back(i * 6.283e-5F);
  for (int i = 0; i < 512; ++i) add_around(std::ldexp(1.0, i - 256));
  for (int i = 0; i < 600; ++i) add_around(i * std::numbers::ln2 / 2);
  for (int i = 0; i < 600; ++i) add_around(i * 0.5);
  // Where the most cancels in a sine or cosine.
  for (int i = 0; i < 90000; ++i) {
    values.push_back(static_cast<float>(i * std::numbers::pi / 2));
  }
  values.resize((values.size() + 63) / 64 * 64);
  return values;
}

std::vector<float> Map(const JitCode& code, int lanes,
                       std::vector<float>& arguments) {
  std::vector<float> results(arguments.size());
  std::array<void*, 2> arrays = {arguments.data(), results.data()};
  CallGenerated(code, absl::StrCat("f", lanes), arrays.data(),
                std::ssize(arguments));
  return results;
}

bool Same(float a, float b) {
  return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b) ||
         (std::isnan(a) && std::isnan(b));
}

class InlinedMathTest : public testing::TestWithParam<Bound> {};

TEST_P(InlinedMathTest, KeepsItsBoundAndAgreesAcrossWidths) {
  const Bound& bound = GetParam();
  std::vector<float> arguments = Arguments();
  for (const TestCpu& cpu : TestCpus()) {
    SCOPED_TRACE(cpu.name);
    Module module("test");
    for (const int lanes : {1, 8, 16, 64}) {
      AddMap(module, absl::StrCat("f", lanes), {DType::kF32}, lanes,
             [&](auto in) { return bound.emit(cpu.math, in[0]); });
    }
    const auto code = CompileOrFail(std::move(module), cpu.options());
    ASSERT_NE(code, nullptr);
    if (!cpu.runs_here) continue;
    const std::vector<float> results = Map(*code, 16, arguments);
    for (const int lanes : {1, 8, 64}) {
      EXPECT_TRUE(
          std::ranges::equal(results, Map(*code, lanes, arguments), Same))
          << lanes;
    }
    double worst = 0;
    float worst_argument = 0;
    for (size_t i = 0; i < results.size(); ++i) {
      const double error =
          bound.stays_within_one && std::abs(results[i]) > 1
              ? HUGE_VAL
              : UlpError(results[i], bound.exact(arguments[i]), DType::kF32);
      if (error > worst) {
        worst = error;
        worst_argument = arguments[i];
      }
    }
    EXPECT_LE(worst, bound.ulps) << "at " << worst_argument;
  }
}

template <ScalarOp kOp>
Value Widened(const MathTarget& target, Value x) {
  return EmitWidened(target, kOp, {x});
}

Value PowerOfSelf(const MathTarget& target, Value x) {
  return EmitWidened(target, ScalarOp::kPow, {x, x});
}

INSTANTIATE_TEST_SUITE_P(
    Widened, InlinedMathTest,
    testing::Values(Bound{"tan", Widened<ScalarOp::kTan>, std::tan, 1},
                    Bound{"erfc", Widened<ScalarOp::kErfc>, std::erfc, 1},
                    Bound{"asin", Widened<ScalarOp::kAsin>, std::asin, 1},
                    Bound{"acos", Widened<ScalarOp::kAcos>, std::acos, 1},
                    Bound{"atan", Widened<ScalarOp::kAtan>, std::atan, 1},
                    Bound{"sinh", Widened<ScalarOp::kSinh>, std::sinh, 1},
                    Bound{"cosh", Widened<ScalarOp::kCosh>, std::cosh, 1},
                    Bound{"asinh", Widened<ScalarOp::kAsinh>, std::asinh, 1},
                    Bound{"acosh", Widened<ScalarOp::kAcosh>, std::acosh, 1},
                    Bound{"atanh", Widened<ScalarOp::kAtanh>, std::atanh, 1},
                    Bound{"lgamma", Widened<ScalarOp::kLgamma>, std::lgamma, 1},
                    Bound{"pow", PowerOfSelf,
                          [](double x) { return std::pow(x, x); }, 1}),
    [](const auto& info) { return info.param.name; });

INSTANTIATE_TEST_SUITE_P(
    Functions, InlinedMathTest,
    testing::Values(Bound{"exp", InlineExp, std::exp, 1.25},
                    Bound{"exp2", InlineExp2, std::exp2, 1.25},
                    Bound{"expm1", InlineExpm1, std::expm1, 2},
                    Bound{"log", InlineLog, std::log, 2},
                    Bound{"log2", InlineLog2, std::log2, 2},
                    Bound{"log10", InlineLog10, std::log10, 2},
                    Bound{"log1p", InlineLog1p, std::log1p, 2},
                    Bound{"sin", InlineSin, std::sin, 2, true},
                    Bound{"cos", InlineCos, std::cos, 2, true},
                    Bound{"tanh", InlineTanh, std::tanh, 2.5, true},
                    Bound{"erf", InlineErf, std::erf, 2.5, true}),
    [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace sirocco
