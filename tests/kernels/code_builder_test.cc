#include "kernels/code_builder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/kernels/codegen_support.h"

namespace sirocco {
namespace {

using enum DType;
using ::testing::ElementsAre;

constexpr int kLanes = 16;

// Runs `body` on a pointer to `values`.
template <typename T, size_t kCount>
std::array<T, kCount> RunOn(std::array<T, kCount> values, DType dtype,
                            absl::FunctionRef<void(CodeBuilder&, Value)> body) {
  Module module("test");
  {
    CodeBuilder code(module, "f", {{dtype, true}});
    body(code, code.parameter(0));
  }
  if (const auto code = CompileOrFail(std::move(module), {})) {
    CallGenerated(*code, "f", values.data());
  }
  return values;
}

TEST(CodeBuilderTest, KeepsNegativeZeroAndNan) {
  const auto result = RunOn(
      std::array<float, 5>{0, NAN}, kF32, [](CodeBuilder& code, Value memory) {
        const Value zero = code.Load(memory);
        const Value nan = code.Load(code.Offset(memory, 1));
        code.Write(memory,
                   code.FromLanes({-zero, -zero + 0.0, code.Float(-0.0),
                                   code.Max(nan, 2), code.Min(zero, nan)}));
      });
  EXPECT_TRUE(std::signbit(result[0]));
  EXPECT_FALSE(std::signbit(result[1]));
  EXPECT_TRUE(std::signbit(result[2]));
  EXPECT_EQ(result[3], 2);
  EXPECT_TRUE(std::isnan(result[4]));
}

TEST(CodeBuilderTest, ABoolIsAByteInMemory) {
  EXPECT_THAT(RunOn(std::array<uint8_t, 5>{1, 0, 2, 0, 9}, kBool,
                    [](CodeBuilder& code, Value memory) {
                      code.Write(memory, ~code.Load(memory, 4));
                    }),
              ElementsAre(0, 1, 0, 1, 9));
}

TEST(CodeBuilderTest, LoopsRunZeroOrMoreTimes) {
  const auto sum_then_halvings = [](int64_t end) {
    return RunOn(std::array<int64_t, 2>{end}, kI64,
                 [](CodeBuilder& code, Value memory) {
                   const Variable sum(code.Int(0));
                   code.For(code.Int(2), code.Load(memory), 3,
                            [&](Value i) { sum.Set(sum.Get() + i); });
                   code.Write(memory, sum.Get());
                   const Value count = code.Offset(memory, 1);
                   code.While([&] { return sum.Get() > 0; },
                              [&] {
                                sum.Set(sum.Get() / 2);
                                code.Write(count, code.Load(count) + 1);
                              });
                 });
  };
  EXPECT_THAT(sum_then_halvings(2), ElementsAre(0, 0));
  EXPECT_THAT(sum_then_halvings(9), ElementsAre(2 + 5 + 8, 4));
}

// `void name(T* from, T* loaded, T* to, int64_t bits)` loads the lanes in
// `bits`, keeps all that it got, and writes those lanes.
void AddMaskedCopy(Module& module, const std::string& name, const TestCpu& cpu,
                   DType dtype, absl::string_view form) {
  CodeBuilder code(module, name,
                   {{dtype, true}, {dtype, true}, {dtype, true}, {}});
  code.set_native_mask_bytes(cpu.native_mask_bytes);
  const Value bits = code.Convert(code.parameter(3), kI16);
  const Access access = {.mask = form == "scalar" ? bits != 0
                                                  : code.Bitcast(bits, kBool)};
  const Value offsets =
      form == "gather" ? code.Iota(kI32, kLanes) : code.Int(0);
  const Value value =
      code.Load(code.Offset(code.parameter(0), offsets), kLanes, access);
  code.Write(code.parameter(1), value);
  code.Write(code.Offset(code.parameter(2), offsets), value, access);
}

// Lane 0 is at byte `start` of a guarded page.
void ExpectMaskedCopy(const JitCode& code, const std::string& name, int size,
                      int start, int64_t bits) {
  const GuardedMemory from;
  const GuardedMemory to;
  std::iota(from.begin(), from.end(), 1);
  std::ranges::fill(to, 0xEE);
  std::vector<uint8_t> loaded(kLanes * size, 0xEE);
  std::vector<uint8_t> expected_load(loaded.size());
  std::vector<uint8_t> expected_page(to.begin(), to.end());
  for (int i = 0; i < kLanes * size; ++i) {
    if (((bits >> (i / size)) & 1) == 0) continue;
    expected_load[i] = expected_page[start + i] = from.begin()[start + i];
  }
  CallGenerated(code, name, from.begin() + start, loaded.data(),
                to.begin() + start, bits);
  EXPECT_EQ(loaded, expected_load) << name << " with mask " << bits;
  EXPECT_TRUE(std::ranges::equal(to, expected_page))
      << name << " with mask " << bits;
}

TEST(CodeBuilderTest, MaskedLanesTouchNothingAndLoadAsZero) {
  constexpr std::array kDTypes = {kU8, kBF16, kF32, kI64};
  constexpr std::array kForms = {"scalar", "vector", "gather"};
  for (const TestCpu& cpu : TestCpus()) {
    SCOPED_TRACE(cpu.name);
    Module module("test");
    for (const DType dtype : kDTypes) {
      for (const char* form : kForms) {
        AddMaskedCopy(module, absl::StrCat(form, Name(dtype)), cpu, dtype,
                      form);
      }
    }
    const auto code = CompileOrFail(std::move(module), cpu.options());
    ASSERT_NE(code, nullptr);
    if (!cpu.runs_here) continue;
    for (const DType dtype : kDTypes) {
      const int size = ByteSize(dtype);
      for (const absl::string_view form : kForms) {
        const std::string name = absl::StrCat(form, Name(dtype));
        ExpectMaskedCopy(*code, name, size, 64, 0xFFFF);
        ExpectMaskedCopy(*code, name, size, GuardedMemory::kBytes, 0);
        if (form == "scalar") continue;
        ExpectMaskedCopy(*code, name, size, 64, 0xA5C2);
        ExpectMaskedCopy(*code, name, size, GuardedMemory::kBytes - (5 * size),
                         0x1F);
        ExpectMaskedCopy(*code, name, size, -4 * size, 0xFFF0);
      }
    }
  }
}

}  // namespace
}  // namespace sirocco
