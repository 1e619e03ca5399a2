#include "kernels/cuda/ptx.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/kernels/codegen_support.h"
#include "tests/kernels/math_cases.h"

namespace sirocco {
namespace {

using enum DType;
using enum ScalarOp;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr MathTarget kGpu = {.kind = MathTarget::kCuda};

Module ModuleOf(absl::Span<const MathCase> cases, int lanes = 1) {
  Module module("test");
  for (const MathCase& test : cases) {
    AddGpuMap(module, test.name, test.inputs, lanes,
              [&](auto in) { return test.emit(kGpu, in); });
  }
  return module;
}

std::string Precise(ScalarOp op, DType dtype = kF32) {
  return PtxOrFail(ModuleOf({OpCase(op, dtype)}));
}

std::string Fast(ScalarOp op, DType dtype = kF32) {
  return PtxOrFail(ModuleOf({OpCase(op, dtype, /*fast_math=*/true)}));
}

std::string PtxOf(const MapBody& body) {
  Module module("test");
  AddGpuMap(module, "f", {kF32, kF32, kF32}, 1, body);
  return PtxOrFail(std::move(module));
}

std::string ErrorOf(Module module, const std::string& libdevice, int sm = 90) {
  return std::string(CompileToPtx(std::move(module), {.sm = sm}, libdevice)
                         .status()
                         .message());
}

bool Assembles(const std::string& ptx, int sm) {
  const std::string path =
      absl::StrCat(testing::TempDir(), "/sirocco_math_", getpid(), ".ptx");
  std::ofstream(path) << ptx;
  const std::string command =
      absl::StrCat(std::getenv("SIROCCO_TEST_PTXAS"),
                   " -O0 -o /dev/null -arch=sm_", sm, " ", path);
  // NOLINTNEXTLINE(bugprone-command-processor)
  const int status = std::system(command.c_str());
  std::filesystem::remove(path);
  return status == 0;
}

TEST(PtxTest, TheWholeMathTableAssembles) {
  const std::string ptx = PtxOrFail(ModuleOf(AllMathCases()), 80);
  EXPECT_THAT(ptx,
              AllOf(HasSubstr(".entry lgamma_f64"), Not(HasSubstr(".extern"))));
  EXPECT_TRUE(Assembles(ptx, 80));
}

TEST(PtxTest, FastMathOnVectorsAssembles) {
  std::vector<MathCase> cases;
  for (const ScalarOp op : {kSin, kCos, kTan, kExp, kLog, kLog2, kLog10, kTanh,
                            kPow, kDiv, kSqrt, kRsqrt}) {
    cases.push_back(OpCase(op, kF32, /*fast_math=*/true));
  }
  EXPECT_TRUE(Assembles(PtxOrFail(ModuleOf(cases, 4)), 90));
}

TEST(PtxTest, FastMathUsesApproximateInstructions) {
  EXPECT_THAT(Fast(kSin), HasSubstr("sin.approx.ftz.f32"));
  EXPECT_THAT(Fast(kCos), HasSubstr("cos.approx.ftz.f32"));
  EXPECT_THAT(Fast(kLog), HasSubstr("lg2.approx.ftz.f32"));
  EXPECT_THAT(Fast(kExp), HasSubstr("ex2.approx.ftz.f32"));
  EXPECT_THAT(Fast(kDiv), HasSubstr("div.approx.ftz.f32"));
  EXPECT_THAT(Fast(kTanh), HasSubstr("tanh.approx.f32"));
  EXPECT_THAT(Fast(kSqrt), HasSubstr("sqrt.approx"));
  EXPECT_THAT(Fast(kRsqrt), HasSubstr("rsqrt.approx"));
  EXPECT_EQ(Fast(kDiv, kF64), Precise(kDiv, kF64));
}

TEST(PtxTest, TheDefaultIsIeee) {
  EXPECT_THAT(Precise(kDiv), HasSubstr("div.rn.f32"));
  EXPECT_THAT(Precise(kDiv, kF64), HasSubstr("div.rn.f64"));
  EXPECT_THAT(Precise(kSqrt), HasSubstr("sqrt.rn.f32"));
  EXPECT_THAT(Precise(kSin), Not(HasSubstr("sin.approx")));
  EXPECT_THAT(Precise(kTanh), Not(HasSubstr("tanh.approx")));
}

TEST(PtxTest, FastMathIsChosenForEachOperation) {
  EXPECT_THAT(PtxOf([](auto in) {
                const Value fast =
                    EmitScalarOp(kGpu, kDiv, {in[0], in[1]}, true);
                return EmitScalarOp(kGpu, kDiv, {fast, in[2]});
              }),
              AllOf(HasSubstr("div.approx.ftz.f32"), HasSubstr("div.rn.f32")));
}

TEST(PtxTest, ContractsOnlyWhereAsked) {
  const auto multiply_add = [](bool fast) {
    return PtxOf([&](auto in) {
      const Value product = EmitScalarOp(kGpu, kMul, {in[0], in[1]}, fast);
      return EmitScalarOp(kGpu, kAdd, {product, in[2]}, fast);
    });
  };
  EXPECT_THAT(multiply_add(false),
              AllOf(HasSubstr("mul.rn.f32"), HasSubstr("add.rn.f32")));
  EXPECT_THAT(multiply_add(true), HasSubstr("fma.rn.f32"));
  EXPECT_THAT(
      PtxOf([](auto in) { return in[0].code->MulAdd(in[0], in[1], in[2]); }),
      HasSubstr("fma.rn.f32"));
}

TEST(PtxTest, FastWholePowersAvoidTheFunctionThatRejectsNegativeBases) {
  const auto power = [](double exponent) {
    Module module("test");
    AddGpuMap(module, "f", {kF32}, 1, [&](auto in) {
      return EmitScalarOp(kGpu, kPow, {in[0], in[0].code->Float(exponent)},
                          true);
    });
    return module.ToString();
  };
  EXPECT_THAT(power(5), Not(HasSubstr("__nv_")));
  EXPECT_THAT(power(101), HasSubstr("__nv_powf"));
  EXPECT_THAT(power(1.5), HasSubstr("__nv_fast_powf"));
}

TEST(PtxTest, HalfCastsAreSingleInstructions) {
  EXPECT_THAT(PtxOrFail(ModuleOf({CastCase(kF32, kF16), CastCase(kF16, kF32),
                                  CastCase(kF32, kBF16)}),
                        80),
              AllOf(HasSubstr("cvt.rn.f16.f32"), HasSubstr("cvt.f32.f16"),
                    HasSubstr("cvt.rn.bf16.f32")));
  EXPECT_THAT(PtxOrFail(ModuleOf({CastCase(kF32, kBF16)}, 8), 80),
              HasSubstr("cvt.rn.bf16x2.f32"));
}

TEST(PtxTest, LibdeviceIsInlinedAndOnlyWhatIsCalled) {
  EXPECT_THAT(Precise(kErf), Not(HasSubstr(".func")));
}

TEST(PtxTest, LibdeviceIsNeededOnlyByItsCallers) {
  EXPECT_EQ(ErrorOf(ModuleOf({OpCase(kSqrt, kF32)}), ""), "");
  EXPECT_THAT(
      ErrorOf(ModuleOf({OpCase(kExp, kF32)}), ""),
      AllOf(HasSubstr("__nv_expf"), HasSubstr("libdevice.10.bc was not found"),
            HasSubstr("pip install")));
  const char* not_bitcode = std::getenv("SIROCCO_TEST_PTXAS");
  for (const char* path : {"no/such/file", not_bitcode}) {
    EXPECT_THAT(ErrorOf(ModuleOf({OpCase(kExp, kF32)}), path),
                HasSubstr(absl::StrCat("cannot use ", path)));
  }
}

TEST(PtxTest, FindsLibdeviceByItsFileOrFolder) {
  const std::filesystem::path file = std::getenv("SIROCCO_TEST_LIBDEVICE");
  EXPECT_EQ(FindLibdevice({"no/such/file", file}).value_or(""), file);
  EXPECT_EQ(FindLibdevice({file.parent_path()}).value_or(""), file);
}

TEST(PtxTest, TargetsTheNewestKnownArchitecture) {
  EXPECT_THAT(PtxOrFail(ModuleOf({OpCase(kAdd, kF32)}), 120),
              HasSubstr(".target sm_90"));
  EXPECT_THAT(ErrorOf(ModuleOf({OpCase(kAdd, kF32)}), "", 70),
              HasSubstr("compute capability 7.0; Sirocco needs 8.0"));
}

}  // namespace
}  // namespace sirocco
