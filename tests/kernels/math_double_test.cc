// Holds the CPU's f64 functions to those of long double.
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <vector>

#include "gtest/gtest.h"
#include "tests/kernels/codegen_support.h"

namespace sirocco {
namespace {

using enum ScalarOp;
using Operands = std::vector<std::array<double, 2>>;

std::vector<double> Map(const TestCpu& cpu, ScalarOp op,
                        const Operands& operands) {
  constexpr int kLanes = 8;
  const int arity = Def(op).arity;
  Module module("test");
  AddMap(module, "f", std::vector(arity, DType::kF64), kLanes,
         [&](auto in) { return EmitScalarOp(cpu.math, op, in); });
  const auto code = CompileOrFail(std::move(module), cpu.options());
  const size_t count = (operands.size() + kLanes - 1) / kLanes * kLanes;
  std::vector columns(arity + 1, std::vector<double>(count));
  for (size_t i = 0; i < operands.size(); ++i) {
    for (int j = 0; j < arity; ++j) columns[j][i] = operands[i][j];
  }
  std::vector<void*> arrays(columns.size());
  for (size_t j = 0; j < arrays.size(); ++j) arrays[j] = columns[j].data();
  if (code != nullptr) CallGenerated(*code, "f", arrays.data(), count);
  return columns.back();
}

Operands Arguments() {
  Operands operands;
  for (uint64_t i = 0; i < 100000; ++i) {
    const auto any = std::bit_cast<double>(i * 0x9E3779B97F4A7C15);
    const double modest =
        std::ldexp(std::sin(i) * 750, -static_cast<int>(i % 16));
    const auto fine = static_cast<int>(i % 56);
    const double other = std::cos(i * 0.7) * 5;
    // With this exponent, a power is near the end of the range.
    const double steep = 150 * other / std::log(std::abs(modest));
    operands.insert(
        operands.end(),
        {{any, other},
         {modest, any},
         {modest, other},
         {modest, steep},
         {1 + std::ldexp(other, -fine), other},
         {other * static_cast<double>(i * i), other},
         {modest * 2000, std::round(other)},
         {i * std::numbers::pi / 2 + std::ldexp(other, -fine), modest}});
  }
  return operands;
}

double Ulps(double result, long double exact) {
  const auto rounded = static_cast<double>(exact);
  if (std::isnan(result) && std::isnan(rounded)) return 0;
  if (std::isnan(result) || std::signbit(result) != std::signbit(rounded)) {
    return HUGE_VAL;
  }
  if (!std::isfinite(rounded)) return result == rounded ? 0 : HUGE_VAL;
  return std::ldexp(std::abs(result - exact),
                    52 - std::max(std::ilogb(rounded), -1022));
}

struct Bound {
  ScalarOp op;
  double ulps;
  long double (*of_one)(long double) = nullptr;
  long double (*of_two)(long double, long double) = nullptr;
};

class DoubleMathTest : public testing::TestWithParam<Bound> {};

TEST_P(DoubleMathTest, KeepsItsBound) {
  const Bound& bound = GetParam();
  const Operands operands = Arguments();
  std::vector<long double> exact;
  for (const auto [x, y] : operands) {
    exact.push_back(bound.of_one ? bound.of_one(x) : bound.of_two(x, y));
  }
  for (const TestCpu& cpu : TestCpus()) {
    if (!cpu.runs_here) continue;
    const std::vector<double> results = Map(cpu, bound.op, operands);
    size_t worst = 0;
    const auto error = [&](size_t i) { return Ulps(results[i], exact[i]); };
    for (size_t i = 0; i < operands.size(); ++i) {
      if (error(i) > error(worst)) worst = i;
    }
    EXPECT_LE(error(worst), bound.ulps)
        << cpu.name << " at " << testing::PrintToString(operands[worst]);
  }
}

INSTANTIATE_TEST_SUITE_P(
    Functions, DoubleMathTest,
    testing::Values(Bound{kExp, 1.25, std::exp}, Bound{kExp2, 1.5, std::exp2},
                    Bound{kExpm1, 2.25, std::expm1}, Bound{kLog, 2, std::log},
                    Bound{kLog2, 2, std::log2}, Bound{kLog10, 2.25, std::log10},
                    Bound{kLog1p, 2, std::log1p}, Bound{kTanh, 2.75, std::tanh},
                    Bound{kSin, 2, std::sin}, Bound{kCos, 2, std::cos},
                    Bound{kTan, 3, std::tan}, Bound{kAtan, 2, std::atan},
                    Bound{kErf, 2, std::erf}, Bound{kAsin, 3, std::asin},
                    Bound{kAcos, 3, std::acos}, Bound{kSinh, 3, std::sinh},
                    Bound{kCosh, 2, std::cosh}, Bound{kAsinh, 3, std::asinh},
                    Bound{kAcosh, 3, std::acosh}, Bound{kAtanh, 3, std::atanh},
                    Bound{kHypot, 1.5, nullptr, std::hypot},
                    Bound{kFmod, 0, nullptr, std::fmod},
                    Bound{kAtan2, 2.5, nullptr, std::atan2},
                    Bound{kPow, 1.5, nullptr, std::pow}),
    [](const auto& info) { return std::string(Def(info.param.op).name); });

// Programs cut these to integers, as in floor(log10(x)).
TEST(ExactDoubleMathTest, PowersAndTheirLogarithms) {
  struct Cases {
    Operands operands;
    std::vector<double> results;
    void Add(double x, double y, double result) {
      operands.push_back({x, y});
      results.push_back(result);
    }
  };
  Cases pow, exp2, log2, log10;
  for (int exponent = -1074; exponent < 1024; ++exponent) {
    const double power = std::ldexp(1.0, exponent);
    pow.Add(2, exponent, power);
    exp2.Add(exponent, 0, power);
    log2.Add(power, 0, exponent);
  }
  for (int base = 2; base < 2000; ++base) {
    pow.Add(base * base, 1.5, std::pow(base, 3));
    int exponent = 0;
    for (uint64_t whole = 1; whole >> 53 == 0; whole *= base, ++exponent) {
      const auto power = static_cast<double>(whole);
      pow.Add(base, exponent, power);
      pow.Add(-base, exponent, exponent % 2 == 0 ? power : -power);
    }
  }
  for (int exponent = -307; exponent <= 308; ++exponent) {
    log10.Add(std::pow(10.0, exponent), 0, exponent);
  }
  for (const TestCpu& cpu : TestCpus()) {
    if (!cpu.runs_here) continue;
    for (const auto& [op, cases] : {std::pair{kPow, &pow},
                                    {kExp2, &exp2},
                                    {kLog2, &log2},
                                    {kLog10, &log10}}) {
      const std::vector<double> results = Map(cpu, op, cases->operands);
      for (size_t i = 0; i < cases->results.size(); ++i) {
        ASSERT_EQ(results[i], cases->results[i])
            << Def(op).name << " on " << cpu.name << " at "
            << testing::PrintToString(cases->operands[i]);
      }
    }
  }
}

}  // namespace
}  // namespace sirocco
