// Graphs that reach each GPU method for matmuls and attention. The double has
// few multiprocessors here, so that small sizes count as large.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "compiler/kernel_builder.h"
#include "kernels/cuda/cuda_kernel.h"
#include "symbolic/builder.h"
#include "symbolic/status.h"
#include "tests/kernels/cuda/contraction_graphs.h"
#include "tests/support/cuda_backend.h"

namespace sirocco::contraction_graphs {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;
using List = Argument::List;

constexpr int kDoubleMultiprocessors = 4;

struct Case {
  std::string name;
  Body body;
  std::vector<std::string> types;
  // Part of a function's name, on the double.
  std::string method;
  // On the double, over all calls.
  int library_calls = 0;
  // The symbols' values for each call. The first are the hints.
  std::vector<std::vector<int64_t>> sizes;
};

void PrintTo(const Case& test, std::ostream* out) { *out << test.name; }

Tensors Matmul(Builder& b, const Tensors& in) {
  return {b("matmul", {in[0], in[1], Optional(in, 2)})};
}

Tensors TransposedLeft(Builder& b, const Tensors& in) {
  return {b("matmul", {Transposed(b, in[0]), in[1]})};
}

Tensors GatedWithTwoResults(Builder& b, const Tensors& in) {
  const Tensor y = Linear(b, {b("mul", {in[0], in[0]}), in[1]})[0];
  return {y, b("mul", {b("silu", {y}), in[2]})};
}

Tensors Residual(Builder& b, const Tensors& in) {
  return {b("add", {in[3], Linear(b, in)[0]})};
}

Tensors PaddedConvolution(Builder& b, const Tensors& in) {
  const Tensor y = b("convolution", {in[0], in[1]}, {{"padding", List{1, 1}}});
  return {b("abs", {b("permute", {y, List{0, 2, 3, 1}})})};
}

Tensors Dequantized(Builder& b, const Tensors& in) {
  return Linear(b, {in[0], b("cast", {in[1], b.type(in[0]).dtype})});
}

// The weights have an axis for their groups, of which there may be one.
Tensors ScaledWeights(Builder& b, const Tensors& in) {
  const Tensor levels = b("cast", {in[1], b.type(in[0]).dtype});
  const List shape = {b.type(levels).shape()[0], b.type(in[0]).shape()[1]};
  return Linear(b, {in[0], b("view", {b("mul", {levels, in[2]}), shape})});
}

Tensors ScaledProduct(Builder& b, const Tensors& in) {
  return {b("mul", {Dequantized(b, in)[0], in[2]})};
}

Tensors EveryOtherColumn(Builder& b, const Tensors& in) {
  const Expr end = b.type(in[0]).shape()[1];
  return Matmul(b, {b("slice", {in[0], 1, 0, end, 2}), in[1]});
}

Body Activated(const std::string& op, bool fast_math) {
  return [=](Builder& b, const Tensors& in) {
    b.SetFastMath(fast_math);
    return Tensors{b(op, {Linear(b, in)[0]})};
  };
}

Tensors HeadsLast(Builder& b, Tensors in) {
  for (const int i : {0, 1, 2}) in[i] = SwapHeads(b, in[i]);
  return {Dense(b, SwapHeads(b, Attention()(b, in)[0]))};
}

Tensors FusedAttention(Builder& b, const Tensors& in) {
  const Tensor mask = MaskOf(b, in[3], b.type(in[0]).dtype);
  const Tensor y =
      Grouped()(b, {b("mul", {in[0], 1.5}), in[1], in[2], mask})[0];
  return {y, b("tanh", {y})};
}

Tensors TransposedKeys(Builder& b, const Tensors& in) {
  return Attention()(b, {in[0], Transposed(b, in[1]), in[2]});
}

std::vector<Case> MatvecCases() {
  return {
      {"Row", Linear, {"bf16[1,1024]", "bf16[24,1024]"}, "rows1_along8"},
      {"OddRows", Linear, {"f32[3,203]", "f32[13,203]", "f32[13]"}, "along1"},
      {"EightRows", Linear, {"f16[8,776]", "f16[18,776]"}, "rows8_along8"},
      {"Doubles", Linear, {"f64[7,70]", "f64[9,70]"}, "rows7_along2"},
      {"Across", Matmul, {"bf16[1,300]", "bf16[300,72]"}, "rows1_across8"},
      {"RowsAcross", Matmul, {"f32[5,77]", "f32[77,36]"}, "rows5_across4"},
      {"OddAcross", Matmul, {"f32[2,40]", "f32[40,301]"}, "across1"},
      {"ShallowAcross", Matmul, {"f32[8,2]", "f32[2,600]"}, "across4"},
      {"Columns", Matmul, {"f32[50,64]", "f32[64,2]"}, "columns2_along4"},
      {"Batches", Matmul, {"f32[7,1,3,3]", "f32[5,3,3]"}, "rows3"},
      {"Dot", Matmul, {"f32[1,20000]", "f32[20000,1]"}, "split_matvec"},
      {"SplitAcross",
       Matmul,
       {"f32[2,3500]", "f32[3500,8]", "f32[8]"},
       "split_matvec_rows2_across"},
      {"Fused",
       GatedWithTwoResults,
       {"bf16[2,256]", "bf16[20,256]", "bf16[2,20]"},
       "rows2_along8"},
      {"Dequantized", Dequantized, {"f16[1,128]", "i8[16,128]"}, "along8"},
      {"ScaledProduct",
       ScaledProduct,
       {"bf16[1,128]", "i8[16,128]", "bf16[16]"},
       "along8"},
      {"ScaledChannels",
       ScaledWeights,
       {"bf16[1,128]", "i8[16,1,128]", "bf16[16,1,1]"},
       "along8"},
      {"ScaledGroups",
       ScaledWeights,
       {"bf16[2,1184]", "i8[16,37,32]", "bf16[16,37,1]"},
       "along8"},
      {"ScaledOddGroups",
       ScaledWeights,
       {"f32[1,120]", "i8[16,10,12]", "f32[16,10,1]"},
       "along"},
      {"Empty", Matmul, {"f32[2,0]", "f32[0,5]", "f32[5]"}, "matvec"},
      {"Symbolic",
       Linear,
       {"f32[s0,s1]", "f32[s2,s1]"},
       "rows1_along4",
       0,
       {{1, 64, 20}, {3, 64, 9}, {2, 0, 4}, {1, 7, 3}, {12, 8, 1}}},
  };
}

std::vector<Case> TiledMatmulCases() {
  return {
      {"Odd", Matmul, {"f32[17,45]", "f32[45,35]", "f32[35]"}, "tiles32"},
      {"Half", Linear, {"bf16[2,20,76]", "bf16[2,24,76]"}, "tiles32"},
      {"Large", Linear, {"f32[100,40]", "f32[72,40]"}, "tiles64"},
      {"Doubles", TransposedLeft, {"f64[20,70]", "f64[20,66]"}, "tiles64"},
      {"Outer", Matmul, {"f16[30,1]", "f16[1,40]"}, "tiles32"},
      {"Empty", Matmul, {"f32[10,0]", "f32[0,12]"}, "tiles32"},
      {"Fused",
       GatedWithTwoResults,
       {"f32[12,32]", "f32[20,32]", "f32[12,20]"},
       "tiles32"},
  };
}

std::vector<Case> GemmCases() {
  return {
      {"Bias", Linear, {"bf16[2,9,7176]", "bf16[24,7176]", "bf16[24]"}, "", 1},
      {"Doubles", TransposedLeft, {"f64[3,130,9]", "f64[3,130,11]"}, "", 1},
      {"Addend", Matmul, {"f16[9,136]", "f16[136,16]", "f16[9,16]"}, "", 1},
      {"Residual",
       Residual,
       {"f32[9,132]", "f32[12,132]", "f32[12]", "f32[9,12]"},
       "",
       1},
      {"ColumnBias",
       Matmul,
       {"bf16[9,136]", "bf16[136,12]", "bf16[9,1]"},
       "gemm_epilogue",
       1},
      {"Strided",
       EveryOtherColumn,
       {"f32[9,262]", "f32[131,10]"},
       "operand",
       1},
      {"Broadcast",
       Matmul,
       {"f16[2,1,9,136]", "f16[3,136,16]"},
       "gemm_operand1",
       1},
      {"GrowingRows",
       GatedWithTwoResults,
       {"bf16[s0,132]", "bf16[24,132]", "bf16[s0,24]"},
       "matvec",
       1,
       {{2}, {19}}},
  };
}

std::vector<Case> UnitCases() {
  return {
      {"Small", Linear, {"f16[9,40]", "f16[13,40]", "f16[13]"}, "32x32_by4"},
      {"Deep", Linear, {"f16[13,2056]", "f16[55,2056]"}, "16x16_by16"},
      {"Batches", Linear, {"bf16[2,30,776]", "bf16[2,22,776]"}, "16x32_by8"},
      {"Narrow", Linear, {"bf16[30,1400]", "bf16[90,1400]"}, "32x24_by8"},
      {"Square", Linear, {"bf16[60,1000]", "bf16[61,1000]"}, "32x32_by8"},
      {"Residual",
       Residual,
       {"bf16[60,768]", "bf16[96,768]", "bf16[96]", "bf16[60,96]"},
       "64x24_by4"},
      {"Shallow",
       Activated("gelu", false),
       {"f16[100,136]", "f16[47,136]"},
       "64x32_by2"},
      {"Convolution",
       PaddedConvolution,
       {"bf16[2,16,5,6] strides[480,1,96,16]",
        "bf16[24,16,3,3] strides[144,1,48,16]"},
       "units"},
      {"Symbolic",
       Residual,
       {"bf16[s0,64]", "bf16[24,64]", "bf16[24]", "bf16[s0,24]"},
       "units",
       0,
       {{20}, {3}, {77}}},
      {"HeadsLast",
       HeadsLast,
       {"bf16[1,40,2,64]", "bf16[1,112,2,64]", "bf16[1,112,2,64]",
        "bf16[1,1,40,112]"},
       "units"},
      {"CausalGroups",
       Grouped(true),
       {"bf16[1,2,37,64]", "bf16[1,1,37,64]", "bf16[1,1,37,64]"},
       "units"},
      {"ManyKeys",
       Attention(),
       {"f16[17,32]", "f16[300,32]", "f16[300,96]", "f32[17,300]"},
       "units"},
      {"WideHeads",
       Attention(true),
       {"f16[70,128]", "f16[70,128]", "f16[70,128]"},
       "units"},
      {"SymbolicKeys",
       Attention(),
       {"bf16[s0,32]", "bf16[s1,32]", "bf16[s1,32]"},
       "units",
       0,
       {{20, 20}, {17, 0}, {33, 1}}},
  };
}

std::vector<Case> DecodeCases() {
  return {
      {"OneRow",
       Attention(),
       {"bf16[2,1,64]", "bf16[2,300,64]", "bf16[2,300,64]", "bf16[300]"},
       "decode1"},
      {"Groups",
       Grouped(),
       {"bf16[1,8,1,64]", "bf16[1,2,128,64]", "bf16[1,2,128,64]"},
       "decode4"},
      {"Split",
       FusedAttention,
       {"f16[1,2,1,64]", "f16[1,1,600,64]", "f16[1,1,600,64]", "bool[600]"},
       "split_decode2"},
      {"Causal", Attention(true), {"f32[7,20]", "f32[9,20]", "f32[9,6]"}, "e4"},
      {"Doubles",
       Attention(),
       {"f64[3,2,7]", "f64[3,40,7]", "f64[3,40,70]", "f32[3,2,40]"},
       "decode2"},
      {"WideHeads",
       Attention(),
       {"f32[18,520]", "f32[9,520]", "f32[9,8]"},
       "e4"},
      {"NoKeys", Attention(), {"f32[2,8]", "f32[0,8]", "f32[0,8]"}, "decode"},
      {"NoDepth", Attention(), {"f32[2,0]", "f32[5,0]", "f32[5,8]"}, "decode"},
      {"Symbolic",
       Attention(),
       {"f32[s0,s1]", "f32[s2,s1]", "f32[s2,s3]"},
       "decode1",
       0,
       {{1, 16, 30, 16}, {19, 5, 3, 21}, {1, 16, 0, 4}, {1, 16, 1100, 16}}},
  };
}

std::vector<Case> TiledAttentionCases() {
  return {
      {"Small",
       Attention(),
       {"f32[20,64]", "f32[70,64]", "f32[70,64]", "f32[20,70]"},
       "tiles16x64"},
      {"Large",
       HeadsLast,
       {"f32[2,64,2,64]", "f32[2,128,2,64]", "f32[2,128,2,64]",
        "f32[2,1,1,128]"},
       "tiles64x64"},
      {"Causal",
       Attention(true),
       {"f32[2,90,21]", "f32[2,80,21]", "f32[2,80,11]"},
       "tiles64x64"},
      {"Doubles",
       Attention(true),
       {"f64[33,64]", "f64[33,64]", "f64[33,80]"},
       "tiles"},
      {"WideHeads",
       Attention(),
       {"f32[17,256]", "f32[20,256]", "f32[20,256]"},
       "tiles16x16"},
      {"WideBias",
       Attention(),
       {"bf16[20,16]", "bf16[24,16]", "bf16[24,16]", "f32[20,24]"},
       "tiles"},
      {"Fused",
       FusedAttention,
       {"f32[1,2,18,8]", "f32[1,1,9,8]", "f32[1,1,9,8]", "bool[18,9]"},
       "tiles"},
      {"TransposedKeys",
       TransposedKeys,
       {"f32[17,8]", "f32[8,20]", "f32[20,8]"},
       "tiles"},
      {"Symbolic",
       Attention(),
       {"f32[s0,32]", "f32[s1,32]", "f32[s1,32]"},
       "tiles",
       0,
       {{20, 20}, {17, 0}, {2, 9}}},
  };
}

std::vector<Case> CudnnCases() {
  const std::string kv = "bf16[2,2,24,16]";
  return {
      {"Plain", Attention(), {"f16[20,16]", "f16[9,16]", "f16[9,24]"}, "", 1},
      {"HeadsLast",
       HeadsLast,
       {"bf16[2,20,3,16]", "bf16[2,24,3,16]", "bf16[2,24,3,16]",
        "bf16[2,1,1,24]"},
       "",
       1},
      {"CausalGroups", Grouped(true), {"bf16[2,6,24,16]", kv, kv}, "", 1},
      {"MaskedGroups",
       Grouped(),
       {"bf16[2,4,20,16]", kv, kv, "bf16[2,1,20,24]"},
       "",
       1},
      {"OddBias",
       Attention(),
       {"f16[2,19,8]", "f16[2,19,8]", "f16[2,19,8]", "f16[19,19]"},
       "cudnn_operand",
       1},
      {"TransposedKeys",
       TransposedKeys,
       {"f16[17,8]", "f16[8,20]", "f16[20,8]"},
       "cudnn_operand",
       1},
      {"SymbolicBias",
       Attention(),
       {"f16[20,8]", "f16[s0,8]", "f16[s0,8]", "f16[20,s0]"},
       "cudnn_operand",
       2,
       {{16}, {13}}},
      {"GrowingRows",
       FusedAttention,
       {"bf16[2,2,s0,16]", kv, kv, "bool[s0,24]"},
       "decode",
       1,
       {{2}, {18}}},
  };
}

class CudaContractionsTest : public testing::Test {
 protected:
  absl::Status Check(const Case& test, CheckOptions options = {}) {
    SIROCCO_ASSIGN_OR_RETURN(const Graph graph, Build(test));
    options.sizes = test.sizes;
    return CheckGraph(*backend_, graph, options);
  }

  std::vector<std::string> Ptx(const Case& test) {
    return PtxOfKernels(*backend_, test);
  }

  int64_t LibraryCalls() {
    const CudaDoubleCounters counters = backend_->fake()->counters();
    return counters.gemms_run + counters.attentions_run;
  }

  std::unique_ptr<CudaBackend> backend_ =
      MakeCudaBackend({.multiprocessors = kDoubleMultiprocessors});
};

class CudaSmallContractionsTest : public CudaContractionsTest,
                                  public testing::WithParamInterface<Case> {};

TEST_P(CudaSmallContractionsTest, MatchesTheInterpreter) {
  const Case& test = GetParam();
  ASSERT_EQ(Check(test), absl::OkStatus());
  if (TestsUseRealGpu()) return;
  EXPECT_EQ(LibraryCalls(), test.library_calls);
  if (test.method.empty()) {
    EXPECT_EQ(backend_->fake()->counters().kernels_run, 0);
    return;
  }
  const std::vector<std::string> kernels = Ptx(test);
  ASSERT_EQ(kernels.size(), 1);
  EXPECT_TRUE(testing::Value(
      kernels[0], ContainsRegex("\\.entry [a-z_0-9]*" + test.method)))
      << kernels[0].substr(kernels[0].find(".entry"), 80);
}

INSTANTIATE_TEST_SUITE_P(Matvec, CudaSmallContractionsTest,
                         testing::ValuesIn(MatvecCases()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(TiledMatmul, CudaSmallContractionsTest,
                         testing::ValuesIn(TiledMatmulCases()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Gemm, CudaSmallContractionsTest,
                         testing::ValuesIn(GemmCases()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Units, CudaSmallContractionsTest,
                         testing::ValuesIn(UnitCases()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Decode, CudaSmallContractionsTest,
                         testing::ValuesIn(DecodeCases()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(TiledAttention, CudaSmallContractionsTest,
                         testing::ValuesIn(TiledAttentionCases()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Cudnn, CudaSmallContractionsTest,
                         testing::ValuesIn(CudnnCases()),
                         testing::PrintToStringParamName());

std::vector<Case> LibraryCases() {
  return {{"Gemm", Linear, {"bf16[20,132]", "bf16[24,132]", "bf16[24]"}},
          {"Attention",
           Grouped(true),
           {"f16[1,4,40,48]", "f16[1,2,40,48]", "f16[1,2,40,48]"}}};
}

TEST_F(CudaContractionsTest, GeneratedTilesReplaceALibraryThatRefuses) {
  backend_ = MakeCudaBackend(
      {.libraries_refuse = true, .multiprocessors = kDoubleMultiprocessors});
  for (const Case& test : LibraryCases()) {
    EXPECT_EQ(Check(test), absl::OkStatus()) << test.name;
  }
  EXPECT_FALSE(backend_->notes().empty());  // So a library was asked.
}

TEST_F(CudaContractionsTest, InputsMayBeMisaligned) {
  std::vector<Case> cases = LibraryCases();
  cases.insert(cases.end(),
               {MatvecCases()[0], TiledMatmulCases()[1], DecodeCases()[1],
                CudnnCases()[4], UnitCases()[0], UnitCases()[5]});
  for (const Case& test : cases) {
    EXPECT_EQ(Check(test, {.input_offset = 1}), absl::OkStatus()) << test.name;
  }
}

TEST_F(CudaContractionsTest, OnlyFastMathPutsActivationsInTheLibrary) {
  const std::vector<std::string> types = {"f32[9,132]", "f32[12,132]",
                                          "f32[12]"};
  for (const std::string op : {"relu", "gelu_tanh"}) {
    for (const bool fast_math : {false, true}) {
      const Case test = {op, Activated(op, fast_math), types};
      EXPECT_EQ(Ptx(test).size(), fast_math ? 1 : 2) << op;
      // NVIDIA's GELU uses an approximate tanh.
      const double epsilons = fast_math && op != "relu" ? 0x1p13 : 8;
      EXPECT_EQ(Check(test, {.epsilons = epsilons}), absl::OkStatus()) << op;
    }
  }
}

// The double fails a kernel that loads, ahead of its wait, what another writes.
TEST_F(CudaContractionsTest, UnitsWaitForWeightsThatAKernelComputes) {
  const auto body = [](Builder& b, const Tensors& in) {
    return Linear(b, {in[0], Linear(b, {in[1], in[2]})[0]});
  };
  const Case test = {
      "Computed", body, {"f16[9,40]", "f16[13,64]", "f16[40,64]"}};
  EXPECT_EQ(Check(test), absl::OkStatus());
}

TEST_F(CudaContractionsTest, InfinityMeetsNoPadding) {
  for (const Case& test : std::vector<Case>{
           {"Matvec", Linear, {"f32[1,75]", "f32[3,75]"}},
           {"Units", Linear, {"f16[9,40]", "f16[10,40]"}},
           {"Tiles", Linear, {"f32[9,75]", "f32[10,75]"}},
           {"Decode", Attention(), {"f32[1,4]", "f32[75,4]", "f32[75,1]"}}}) {
    const auto fill = [&](int input, int64_t address) -> std::optional<double> {
      const bool is_last = input + 1 == std::ssize(test.types);
      return is_last && address == 74 ? std::optional(HUGE_VAL) : std::nullopt;
    };
    EXPECT_EQ(Check(test, {.fill = fill}), absl::OkStatus()) << test.name;
  }
}

// Row 0 is wholly masked, row 1 sees only its last key, row 2 has a NaN, and
// row 3 is masked with a finite number.
TEST_F(CudaContractionsTest, WhollyMaskedRowsGiveZeros) {
  for (const auto& [dtype, rows, keys] :
       {std::tuple("f32", 4, 40), std::tuple("f32", 4, 1600),
        std::tuple("f32", 20, 72), std::tuple("bf16", 20, 72)}) {
    const auto type = [dtype = dtype](int height, int width) {
      return absl::StrCat(dtype, "[", height, ",", width, "]");
    };
    const auto fill = [keys = keys](int input,
                                    int64_t at) -> std::optional<double> {
      if (input != 3 || at / keys > 3) return std::nullopt;
      if (at / keys == 3) return at % 2 == 0 ? -3e38 : 0;
      if (at / keys == 2) return at % keys == 5 ? std::nan("") : 0;
      return at == (2 * keys) - 1 ? 0 : -HUGE_VAL;
    };
    const Case test = {
        "",
        Attention(),
        {type(rows, 16), type(keys, 16), type(keys, 16), type(rows, keys)}};
    EXPECT_EQ(Check(test, {.fill = fill}), absl::OkStatus()) << test.types[3];
  }
}

// These are only compiled, which on the double also rules out spills.
TEST_F(CudaContractionsTest, LargeOperandsGetWideLoadsAndNarrowIndices) {
  backend_ = MakeCudaBackend();
  const std::string cache = "bf16[1,8,2048,64]";
  const std::string heads = "f32[32,128,12,64]";
  for (const Case& test : std::vector<Case>{
           {"Narrow", Linear, {"bf16[1,2048]", "bf16[512,2048]"}},
           {"Deep",
            Residual,
            {"bf16[1,8192]", "bf16[2048,8192]", "bf16[2048]", "bf16[1,2048]"}},
           {"Rows", Linear, {"bf16[8,2048]", "bf16[8192,2048]"}},
           {"Across", Matmul, {"bf16[1,2048]", "bf16[2048,8192]"}},
           {"Decode",
            FusedAttention,
            {"bf16[1,32,1,64]", cache, cache, "bool[2048]"}},
           {"Tiles", HeadsLast, {heads, heads, heads, "f32[32,1,1,128]"}}}) {
    const std::vector<std::string> kernels = Ptx(test);
    ASSERT_EQ(kernels.size(), 1) << test.name;
    EXPECT_THAT(kernels[0],
                ContainsRegex(R"(ld\.global(\.nc)?\.v(4\.b32|2\.b64))"))
        << test.name;
    EXPECT_THAT(kernels[0], Not(HasSubstr("div.u"))) << test.name;
    EXPECT_THAT(kernels[0], Not(ContainsRegex(R"(setp\.[a-z]+\.[su]64)")))
        << test.name;
  }
}

TEST(CudaMatvecTest, OnlyPrefetchesComeBeforeTheWait) {
  KernelBuilder b(Kernel::kMatmul, {1, 64}, {512});
  b.kernel().buffers = {{DType::kF32, 512},
                        {DType::kF32, 64 * 512},
                        {DType::kF32, 64, false, true}};
  const NodeId dot =
      b.Dot(b.Load(0, DType::kF32, b.Axis(2)),
            b.Load(1, DType::kF32, (b.Axis(1) * 512) + b.Axis(2)));
  b.AddStore({2, b.Axis(1), dot});
  const auto schedule = ScheduleCudaMatmul(std::move(b).Finish(),
                                           {.dependent_launch = true}, "test");
  ASSERT_EQ(schedule.status(), absl::OkStatus());
  Module module("test");
  ASSERT_EQ(schedule->functions[0].emit(module), absl::OkStatus());
  ASSERT_EQ(module.Verify(), absl::OkStatus());
  const std::string text = module.ToString();
  const size_t wait = text.find("griddepcontrol.wait");
  ASSERT_NE(wait, std::string::npos);
  EXPECT_THAT(text.substr(0, wait), HasSubstr("prefetch.global.L2"));
  EXPECT_THAT(text.substr(0, wait), Not(HasSubstr("load")));
}

}  // namespace
}  // namespace sirocco::contraction_graphs
