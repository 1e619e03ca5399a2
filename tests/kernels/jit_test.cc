#include "kernels/jit.h"

#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "absl/debugging/leak_check.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/kernels/codegen_support.h"

namespace sirocco {
namespace {

using ::testing::HasSubstr;

// Defines `void f(int64_t* x)`, which replaces *x.
Module Updating(absl::FunctionRef<Value(CodeBuilder&, Value)> update) {
  Module module("test");
  {
    CodeBuilder code(module, "f", {{.is_pointer = true}});
    code.Write(code.parameter(0), update(code, code.Load(code.parameter(0))));
  }
  return module;
}

Module Adding(int amount) {
  return Updating([&](CodeBuilder&, Value x) { return x + amount; });
}

Module Calling(const std::string& name) {
  return Updating([&](CodeBuilder& code, Value x) {
    return code.Call(name, {x}, DType::kI64, 1);
  });
}

int64_t Apply(const std::unique_ptr<JitCode>& code, int64_t x) {
  if (code != nullptr) CallGenerated(*code, "f", &x);
  return x;
}

std::string ErrorOf(Module module) {
  return std::string(CompileForCpu(std::move(module), {}).status().message());
}

int64_t Triple(int64_t x) { return 3 * x; }

bool IsExecutable(void* address) {
  std::ifstream maps("/proc/self/maps");
  uintptr_t begin = 0;
  uintptr_t end = 0;
  char dash = 0;
  std::string rest;
  while (maps >> std::hex >> begin >> dash >> end && std::getline(maps, rest)) {
    const auto at = reinterpret_cast<uintptr_t>(address);
    if (begin <= at && at < end) return rest[3] == 'x';
  }
  return false;
}

TEST(JitTest, ModulesCompileInParallelUnderOneName) {
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (int i = 1; i <= 8; ++i) {
    threads.emplace_back([i] {
      EXPECT_EQ(Apply(CompileOrFail(Adding(i), JitOptions::ForHost()), 10),
                10 + i);
    });
  }
}

TEST(JitTest, AnObjectLoadsWithoutItsModule) {
  const auto object = CompileToObject(Calling("g"), {});
  ASSERT_TRUE(object.ok()) << object.status();
  const auto code =
      JitCode::Load(*object, {{"g", reinterpret_cast<void*>(Triple)}});
  ASSERT_TRUE(code.ok()) << code.status();
  EXPECT_EQ(Apply(*code, 5), 15);
  EXPECT_THAT(std::string((*code)->Find("h").status().message()),
              HasSubstr("does not define h"));
  EXPECT_FALSE(JitCode::Load({"not an object", {"f"}}).ok());
}

TEST(JitTest, DestroyingTheCodeFreesIt) {
  auto code = CompileOrFail(Adding(1), {});
  ASSERT_NE(code, nullptr);
  void* address = code->Find("f").value();
  EXPECT_TRUE(IsExecutable(address));
  code.reset();
  EXPECT_FALSE(IsExecutable(address));
}

TEST(JitTest, OnlyListedSymbolsResolve) {
  EXPECT_THAT(ErrorOf(Calling("getpid")), HasSubstr("unknown symbol getpid"));
}

TEST(JitTest, MistakesInAScheduleAreErrors) {
  EXPECT_THAT(
      ErrorOf(Updating(
          [](CodeBuilder& code, Value x) { return x + code.Float(1); })),
      HasSubstr("cannot emit f: an operation mixes 1 x i64 with 1 x f32"));
  EXPECT_THAT(ErrorOf(Updating([](CodeBuilder& code, Value x) {
                return code.Intrinsic("llvm.nothing", {x}, x.dtype);
              })),
              HasSubstr("no intrinsic llvm.nothing"));
  EXPECT_THAT(ErrorOf(Updating([](CodeBuilder& code, Value x) {
                Value inside;
                code.If(x > 0, [&] { inside = x * x; });
                return inside;
              })),
              HasSubstr("does not dominate"));
}

TEST(JitTest, SurvivesAFatalErrorInLlvm) {
  {
    // What LLVM was working on is unsafe to free, and is abandoned.
    const absl::LeakCheckDisabler abandoned;
    EXPECT_THAT(ErrorOf(Updating([](CodeBuilder& code, Value x) {
                  return code.Intrinsic("llvm.x86.bmi.pdep.64", {x, x + 1},
                                        x.dtype);
                })),
                HasSubstr("Cannot select"));
  }
  EXPECT_EQ(Apply(CompileOrFail(Adding(2), {}), 1), 3);
}

TEST(JitTest, GivesAssembly) {
  EXPECT_THAT(CpuAssembly(Adding(1234), {}).value_or(""), HasSubstr("$1234"));
}

TEST(ModuleTest, RoundTripsThroughBitcode) {
  auto copy = Module::FromBitcode(Adding(4).ToBitcode());
  ASSERT_TRUE(copy.ok()) << copy.status();
  EXPECT_EQ(Apply(CompileOrFail(*std::move(copy), {}), 1), 5);
  EXPECT_EQ(Module::FromBitcode("junk").status().code(),
            absl::StatusCode::kInvalidArgument);
}

}  // namespace
}  // namespace sirocco
