#include "kernels/math.h"

#include <cmath>
#include <random>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/kernels/codegen_support.h"
#include "tests/kernels/math_cases.h"

namespace sirocco {
namespace {

using enum DType;
using enum ScalarOp;
using ::testing::HasSubstr;

using Row = std::vector<Scalar>;

std::vector<Scalar> SpecialValues(DType dtype) {
  std::vector<Scalar> values = {Scalar::Lowest(dtype), Scalar::Highest(dtype)};
  const auto add = [&](const auto& magnitudes, auto make) {
    for (const auto magnitude : magnitudes) {
      values.push_back(make(magnitude, dtype));
      values.push_back(make(-magnitude, dtype));
    }
  };
  if (IsFloat(dtype)) {
    add(std::vector<double>{0, 5e-324, 1e-42, 3e-8, 0.1, 0.5, 1, 1.5, 2, 2.5, 3,
                            255.9, 65520, 0x1p31, 0x1p63, 3.4e38, 1e300, NAN},
        Scalar::FromDouble);
  } else {
    add(std::vector<int64_t>{0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 63, 64, 257,
                             (1 << 24) + 1, (int64_t{1} << 53) + 1},
        Scalar::FromInt);
  }
  return values;
}

Scalar RandomValue(DType dtype, std::mt19937_64& random) {
  const uint64_t bits = random();
  if (dtype == kBool) return Scalar::FromBool((bits & 1) != 0);
  if (random() % 3 == 0) return Scalar::Load(&bits, dtype);
  return Scalar::FromDouble(
      std::normal_distribution<>(0, IsFloat(dtype) ? 3 : 30)(random), dtype);
}

// Every pair of special values, then random ones, in a multiple of 16 rows.
std::vector<Row> Rows(const std::vector<DType>& inputs) {
  std::mt19937_64 random(1);
  std::vector<Row> rows = {{}};
  for (size_t i = 0; i < std::min<size_t>(inputs.size(), 2); ++i) {
    std::vector<Row> longer;
    for (const Row& row : rows) {
      for (const Scalar value : SpecialValues(inputs[i])) {
        longer.push_back(row);
        longer.back().push_back(value);
      }
    }
    rows = std::move(longer);
  }
  rows.resize((rows.size() + 500) / 16 * 16);
  for (Row& row : rows) {
    while (row.size() < inputs.size()) {
      row.push_back(RandomValue(inputs[row.size()], random));
    }
  }
  return rows;
}

std::vector<Scalar> Map(const JitCode& code, const MathCase& test,
                        const std::vector<Row>& rows) {
  std::vector<std::vector<uint8_t>> arrays(
      test.inputs.size() + 1, std::vector<uint8_t>(rows.size() * 8));
  std::vector<void*> pointers;
  for (size_t i = 0; i < arrays.size(); ++i) {
    pointers.push_back(arrays[i].data());
    for (size_t row = 0; i < test.inputs.size() && row < rows.size(); ++row) {
      rows[row][i].Store(&arrays[i][row * ByteSize(test.inputs[i])]);
    }
  }
  CallGenerated(code, test.name, pointers.data(), std::ssize(rows));
  std::vector<Scalar> results(rows.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    results[row] =
        Scalar::Load(&arrays.back()[row * ByteSize(test.result)], test.result);
  }
  return results;
}

void ExpectReference(const JitCode& code, const MathCase& test,
                     const std::vector<Row>& rows) {
  const std::vector<Scalar> results = Map(code, test, rows);
  for (size_t i = 0; i < rows.size(); ++i) {
    const Scalar expected = test.reference(rows[i]);
    if (results[i] == expected) continue;
    if (IsFloat(test.result) &&
        UlpError(results[i].ToDouble(), expected.ToDouble(), test.result) <=
            test.ulps) {
      continue;
    }
    std::string operands;
    for (const Scalar value : rows[i]) operands += " " + value.ToString();
    ADD_FAILURE() << test.name << operands << " gave " << results[i].ToString()
                  << ", not " << expected.ToString();
    return;
  }
}

std::unique_ptr<JitCode> Compile(absl::Span<const MathCase> cases,
                                 const TestCpu& cpu, int lanes) {
  Module module("test");
  for (const MathCase& test : cases) {
    AddMap(module, test.name, test.inputs, lanes,
           [&](auto in) { return test.emit(cpu.math, in); });
  }
  return CompileOrFail(std::move(module), cpu.options());
}

struct Width {
  int cpu;
  int lanes;
};
class MathTableTest : public testing::TestWithParam<Width> {};

TEST_P(MathTableTest, EveryOpAndCastMatchesItsReference) {
  const TestCpu& cpu = TestCpus()[GetParam().cpu];
  const std::vector<MathCase> cases = AllMathCases();
  const auto code = Compile(cases, cpu, GetParam().lanes);
  ASSERT_NE(code, nullptr);
  if (!cpu.runs_here) return;
  for (const MathCase& test : cases) {
    ExpectReference(*code, test, Rows(test.inputs));
  }
}

INSTANTIATE_TEST_SUITE_P(Widths, MathTableTest,
                         testing::Values(Width{0, 4}, Width{1, 1}, Width{1, 16},
                                         Width{2, 16}),
                         [](const auto& info) {
                           return absl::StrCat("Isa", info.param.cpu, "Lanes",
                                               info.param.lanes);
                         });

TEST(MathTest, HalfCastsAreExactOnEveryValueAndTie) {
  for (const DType half : {kF16, kBF16}) {
    std::vector<Row> halves;
    std::vector<Row> near_ties;
    for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
      const uint32_t next = bits + 1;
      halves.push_back({Scalar::Load(&bits, half)});
      const auto tie = static_cast<float>(
          (halves.back()[0].ToDouble() + Scalar::Load(&next, half).ToDouble()) /
          2);
      for (const float value :
           {std::nextafter(tie, 0.0F), tie, std::nextafter(tie, 2 * tie)}) {
        near_ties.push_back({Scalar::FromDouble(value, kF32)});
      }
    }
    const std::vector<MathCase> cases = {CastCase(half, kF32),
                                         CastCase(kF32, half)};
    for (const TestCpu& cpu : TestCpus()) {
      if (!cpu.runs_here) continue;
      const auto code = Compile(cases, cpu, cpu.lanes);
      ASSERT_NE(code, nullptr);
      ExpectReference(*code, cases[0], halves);
      ExpectReference(*code, cases[1], near_ties);
    }
  }
}

TEST(MathTest, ConstantPowersMatchTheReference) {
  std::vector<MathCase> cases;
  for (const DType dtype : {kI32, kF64}) {
    for (const int exponent : {-3, -1, 0, 1, 2, 3, 4, 9, 40}) {
      const Scalar power = Scalar::FromInt(exponent, dtype);
      cases.push_back(
          {.name = absl::StrCat("pow", cases.size()),
           .inputs = {dtype},
           .result = dtype,
           .emit =
               [=](const MathTarget& target, auto in) {
                 return EmitScalarOp(target, kPow,
                                     {in[0], in[0].code->Constant(power)});
               },
           .reference =
               [=](auto in) { return Def(kPow).reference({in[0], power}); },
           .ulps = 1});
    }
  }
  const auto code = Compile(cases, TestCpus()[0], 4);
  ASSERT_NE(code, nullptr);
  for (const MathCase& test : cases)
    ExpectReference(*code, test, Rows(test.inputs));
}

// The casts hold no GPU instruction, so they run here.
TEST(MathTest, GpuCastsToIntegersSaturate) {
  const std::vector<MathCase> cases = {CastCase(kF32, kI32),
                                       CastCase(kF32, kI64)};
  const auto code = Compile(
      cases, {.name = "x86-64", .math = {.kind = MathTarget::kCuda}}, 1);
  ASSERT_NE(code, nullptr);
  std::vector<Row> rows;
  for (const double value : {1e30, -1e30, double{NAN}, -2.7}) {
    rows.push_back({Scalar::FromDouble(value, kF32)});
  }
  EXPECT_THAT(Map(*code, cases[0], rows),
              testing::ElementsAre(Scalar::Highest(kI32), Scalar::Lowest(kI32),
                                   Scalar::FromInt(0, kI32),
                                   Scalar::FromInt(-2, kI32)));
  EXPECT_THAT(Map(*code, cases[1], rows),
              testing::ElementsAre(Scalar::Highest(kI64), Scalar::Lowest(kI64),
                                   Scalar::Lowest(kI64), Scalar::FromInt(-2)));
}

TEST(MathTest, LaneReduceTakesEveryLaneOnce) {
  for (const int lanes : {1, 6, 16}) {
    Module module("test");
    AddMap(module, "sum", {kI32}, lanes,
           [](auto in) { return EmitLaneReduce({}, kAdd, in[0]); });
    const auto code = CompileOrFail(std::move(module), {});
    ASSERT_NE(code, nullptr);
    std::vector<int32_t> values(lanes);
    for (int i = 0; i < lanes; ++i) values[i] = 1 << i;
    std::vector<void*> arrays(2, values.data());
    CallGenerated(*code, "sum", arrays.data(), int64_t{lanes});
    EXPECT_EQ(values[0], (1 << lanes) - 1);
  }
}

TEST(MathTest, AnUnsupportedDTypeIsACompileError) {
  Module module("test");
  AddMap(module, "f", {kI32}, 4,
         [](auto in) { return EmitScalarOp({}, kSin, in); });
  EXPECT_THAT(std::string(module.Verify().message()),
              HasSubstr("sin does not take 1 operands of i32"));
}

}  // namespace
}  // namespace sirocco
