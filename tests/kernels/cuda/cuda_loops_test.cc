// Graphs that reach each GPU schedule for loops, scans and scatters. The double
// has few multiprocessors here, so that small sizes count as large.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "symbolic/builder.h"
#include "symbolic/status.h"
#include "tests/kernels/cuda/case_graph.h"
#include "tests/kernels/loop_graphs.h"

namespace sirocco::loop_graphs {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr int kDoubleMultiprocessors = 4;

struct Case {
  std::string name;
  Body body;
  std::vector<std::string> types;
  // Part of a function's name, on the double.
  std::string variant;
  // The symbols' values for each call. The first are the hints.
  std::vector<std::vector<int64_t>> sizes;
  // If set, the last input holds indices below it.
  int64_t index_limit = 0;
};

void PrintTo(const Case& test, std::ostream* out) { *out << test.name; }

Body InPlace(const Body& body) {
  return [=](Builder& b, const Tensors& in) {
    b("copy_", {in[0], body(b, in)[0]});
    return Tensors{};
  };
}

Body Scatter(bool accumulate, const char* combine = "add") {
  return [=](Builder& b, const Tensors& in) {
    b("scatter_", {in[0], List{in[2]}, in[1], accumulate, false, combine});
    return Tensors{};
  };
}

Tensors Compare(Builder& b, const Tensors& in) {
  return {b("lt", {in[0], in[1]}), b("cast", {in[0], DType::kF64})};
}

Tensors Concat(Builder& b, const Tensors& in) {
  return {b("concat", {Argument::ListOf(in), 1})};
}

Tensors AddEveryOther(Builder& b, const Tensors& in) {
  return {b("add", {in[0], b("slice", {in[1], 1, 1, 128, 2})})};
}

// Only every fourth row of the transposed operand is aligned.
Tensors AddTransposedSlice(Builder& b, const Tensors& in) {
  return AddTransposed(b, {in[0], b("slice", {in[1], 2, 0, 32})});
}

Tensors NormOfGathered(Builder& b, const Tensors& in) {
  return {b("rms_norm", {Gather(b, in)[0], List{1}, 1e-5})};
}

Tensors BatchNorm(Builder& b, const Tensors& in) {
  const Tensor mean = b("mean", {in[0], List{0}, true});
  return {mean, b("sub", {in[0], mean})};
}

// The row's total replaces an operand of the last pass.
Tensors RunningTotal(Builder& b, const Tensors& in) {
  const Tensor total = b("sum", {in[0], List{1}, true});
  const Tensor scaled = b("mul", {b("sub", {in[0], total}), in[1]});
  b("copy_", {in[1], total});
  return {scaled};
}

std::vector<Case> PointwiseCases() {
  return {
      {"Scalar", Add, {"f32[]", "f32[]"}, "map128x1x1"},
      {"Tiny", BiasGelu, {"bf16[1,64]", "bf16[64]"}, "map128x1x2"},
      {"Tail", Add, {"f16[2051]", "f16[2051]"}, "map128x1x8"},
      {"Bytes", Add, {"i8[5000]", "i8[5000]"}, "map128x1x16"},
      {"MixedWidths", Compare, {"i16[9,70]", "i16[70]"}, "x1x2"},
      {"OddRows", BiasGelu, {"bf16[33,67]", "bf16[67]"}, "flat128x1x8"},
      {"ShortRows", Add, {"f32[7,50,3]", "f32[7,1,3]"}, "flat"},
      {"OddConcat", Concat, {"f32[9,33]", "f32[9,64]"}, ""},
      {"EqualPieces", Concat, std::vector<std::string>(5, "f16[9,20]"), ""},
      {"SymbolicPieces",
       Concat,
       std::vector<std::string>(5, "f32[3,s0]"),
       "",
       {{8}, {7}}},
      {"Strided", AddEveryOther, {"f32[20,64]", "f32[20,128]"}, "x1x4"},
      {"InPlace", InPlace(Add), {"f64[37,33]", "f64[37,1]"}, ""},
      {"Symbolic",
       Add,
       {"f32[s0,s1]", "f32[s1]"},
       "odd_flat",
       {{16, 64}, {1, 1}, {3, 7}, {0, 4}, {41, 100}}},
      {"Tile", AddTransposed, {"f32[2,40,36]", "f32[2,36,40]"}, "tile32x32"},
      {"OddTile", AddTransposed, {"f16[1,33,45]", "f16[1,45,33]"}, "tile"},
      {"PitchedTile",
       AddTransposedSlice,
       {"f32[1,32,32]", "f32[1,32,33]"},
       "tile"},
      {"ThinTile", AddTransposed, {"u8[2,3,400]", "u8[2,400,3]"}, "tile256x4"},
      {"TileInPlace",
       InPlace(AddTransposed),
       {"i64[1,20,50]", "i64[1,50,20]"},
       "tile"},
      {"SymbolicTile",
       AddTransposed,
       {"bf16[2,s0,s1]", "bf16[2,s1,s0]"},
       "odd_tile",
       {{32, 64}, {1, 2}, {40, 8}, {35, 67}}},
      {"Gather", Gather, {"bf16[11,256]", "i64[9]"}, "x1x8", {}, 11},
      {"OddGather", Gather, {"f32[11,67]", "i32[19]"}, "flat", {}, 11},
      {"Scatter",
       Scatter(false),
       {"f32[23,128]", "f32[9,128]", "i64[9]"},
       "x1x4",
       {},
       23},
  };
}

std::vector<Case> AtomicCases() {
  std::vector<Case> cases;
  for (const std::string dtype :
       {"bool", "u8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64"}) {
    cases.push_back({.name = dtype,
                     .body = Scatter(true),
                     .types = {dtype + "[5,7]", dtype + "[24,7]", "i64[24]"},
                     .index_limit = 5});
  }
  for (const auto& [dtype, combine] :
       {std::pair<std::string, const char*>("bool", "min"),
        {"u8", "mul"},
        {"i64", "min"},
        {"bf16", "max"},
        {"f32", "max"}}) {
    cases.push_back({.name = dtype + combine,
                     .body = Scatter(true, combine),
                     .types = {dtype + "[5,7]", dtype + "[24,7]", "i64[24]"},
                     .index_limit = 5});
  }
  return cases;
}

std::vector<Case> ReductionCases() {
  const Body sum_rows = Reduce("sum", {1});
  const Body sum_columns = Reduce("sum", {0});
  const Body softmax = Along("softmax", 1);
  return {
      {"ThreadPerRow", sum_rows, {"f32[1100,3]"}, "held_rows128_by1x3x1"},
      {"PartOfWarp", softmax, {"bf16[37,64]"}, "held_rows16_by8x1x8"},
      {"WarpPerRow", softmax, {"f32[33,197]"}, "held_rows4_by32x7x1"},
      {"NarrowRuns", softmax, {"bf16[130,401]"}, "held_rows4_by32x13x1"},
      {"TwoRowsPerBlock", softmax, {"f16[17,1200]"}, "held_rows2_by64x3x8"},
      {"BlockPerRow", softmax, {"f64[2,700]"}, "held_rows1_by512x1x2"},
      {"DecodeNorm",
       ResidualNorm,
       {"bf16[1,576]", "bf16[1,576]", "bf16[576]"},
       "held_early_rows"},
      {"GatheredRows", NormOfGathered, {"f32[9,96]", "i64[5]"}, "held", {}, 9},
      {"RowsInPlace", InPlace(softmax), {"f32[5,100]"}, "held"},
      {"TotalInPlace", RunningTotal, {"f32[3,300]", "f32[3,1]"}, "held"},
      {"TwoInnerAxes", Reduce("variance", {0, 2}), {"f32[5,6,36]"}, "rows"},
      {"Everything", Reduce("amax", {0, 1}), {"i16[30,50]"}, "rows"},
      {"AnyInRow", Reduce("amax", {1}), {"bool[9,80]"}, "rows"},
      {"Product", Reduce("prod", {1}), {"i64[9,20]"}, "rows"},
      {"EmptyRows", sum_rows, {"f32[5,0]"}, ""},
      {"ThreadPerColumn", sum_columns, {"f32[3,260]"}, "held_columns128_by1x3"},
      {"Columns", sum_columns, {"bf16[300,72]"}, "columns"},
      {"OddColumns", Along("argmin", 0), {"f32[1100,5]"}, "columns"},
      {"ColumnSoftmax", softmax, {"f32[3,40,52]"}, "held_columns"},
      {"SymbolicRows",
       softmax,
       {"f32[s0,s1]"},
       "odd_held_rows",
       {{8, 64}, {3, 0}, {1, 1}, {9, 36}, {5, 61}, {2, 200}}},
      {"SymbolicSum",
       Reduce("sum", {0, 2}),
       {"f32[s0,3,s1]"},
       "rows",
       {{4, 32}, {0, 4}, {3, 0}, {3, 7}, {5, 100}}},
      {"SymbolicColumns",
       BatchNorm,
       {"f32[s0,s1]"},
       "columns",
       {{30, 32}, {0, 8}, {17, 5}}},
  };
}

std::vector<Case> ScanCases() {
  const Body rows = Along("cumsum", 1);
  return {
      {"ShortRows", rows, {"i64[70,7]"}, "scan_by4x2x1"},
      {"Warps", rows, {"f32[3,1000]"}, "scan_by64x4x4"},
      {"Steps", rows, {"bf16[2,4200]"}, "scan_by256x2x8"},
      {"Columns", Along("cumsum", 0), {"f64[21,40]"}, "scan_by1x8x1"},
      {"TallColumns", Along("cumsum", 0), {"i32[150,33]"}, "split_scan_by1"},
      {"Product", Along("cumprod", 1), {"i32[5,30]"}, "scan"},
      {"InPlace", InPlace(rows), {"f32[5,77]"}, "scan"},
      {"Symbolic",
       rows,
       {"f32[s0,s1]"},
       "odd_scan",
       {{4, 64}, {2, 0}, {3, 1}, {5, 50}}},
  };
}

// `n` scales the sizes with the multiprocessors.
std::vector<Case> LargeCases() {
  const int n = TestsUseRealGpu() ? 33 : 1;
  const auto type = [](absl::string_view dtype, int rows, int columns) {
    return absl::StrCat(dtype, "[", rows, ",", columns, "]");
  };
  const Body softmax = Along("softmax", 1);
  return {
      {"Runs", InPlace(Add), {type("f32", 67 * n, 1000), "f32[1000]"}, "x4x4"},
      {"OddRuns", Add, {type("bf16", 67 * n, 1001), "bf16[1001]"}, "256x2x8"},
      {"Tile",
       AddTransposed,
       {absl::StrCat("bf16[", n, ",264,272]"),
        absl::StrCat("bf16[", n, ",272,264]")},
       "tile64x64"},
      {"LongestHeldRow", softmax, {"f32[3,30000]"}, "held_rows1_by1024x8x4"},
      {"LoopedRows", softmax, {"f32[3,17001]"}, "_rows1_by1024x16x1"},
      {"SplitSum", Reduce("sum", {0}), {"f32[50000]"}, "split_rows"},
      {"SplitSoftmax", softmax, {"bf16[2,33000]"}, "split_rows"},
      {"SplitArgmax", Along("argmax", 1), {"f16[1,40001]"}, "split_rows"},
      {"SplitColumns", Reduce("sum", {0}), {"f32[5000,24]"}, "split_columns"},
      {"SplitBatchNorm", BatchNorm, {"f32[9000,5]"}, "split_columns"},
      {"SplitScan", Along("cumsum", 0), {"i32[40004]"}, "split_scan"},
      {"GrowingRow",
       Along("log_softmax", 1),
       {"f32[s0,s1]"},
       "held",
       {{2, 100}, {1, 40000}}},
  };
}

class CudaLoopsTest : public testing::Test {
 protected:
  absl::Status Check(const Case& test, CheckOptions options = {}) {
    SIROCCO_ASSIGN_OR_RETURN(const Graph graph, Build(test));
    options.sizes = test.sizes;
    if (test.index_limit > 0) {
      options.fill = [&](int input, int64_t address) -> std::optional<double> {
        if (input + 1 != std::ssize(test.types)) return std::nullopt;
        return address * 7 % test.index_limit;
      };
    }
    return CheckGraph(*backend_, graph, options);
  }

  std::string Ptx(const Case& test) {
    return absl::StrJoin(PtxOfKernels(*backend_, test), "");
  }

  void ExpectRight(const Case& test) {
    EXPECT_EQ(Check(test), absl::OkStatus());
    if (TestsUseRealGpu()) return;
    EXPECT_THAT(Entries(Ptx(test)), HasSubstr(test.variant));
  }

  static std::string Entries(const std::string& ptx) {
    std::string entries;
    for (size_t at = ptx.find(".entry"); at != std::string::npos;
         at = ptx.find(".entry", at + 1)) {
      entries += ptx.substr(at, ptx.find('(', at) - at);
    }
    return entries;
  }

  std::unique_ptr<CudaBackend> backend_ =
      MakeCudaBackend({.multiprocessors = kDoubleMultiprocessors});
};

class CudaSmallLoopsTest : public CudaLoopsTest,
                           public testing::WithParamInterface<Case> {};
class CudaLargeLoopsTest : public CudaSmallLoopsTest {};

TEST_P(CudaSmallLoopsTest, MatchesTheInterpreter) { ExpectRight(GetParam()); }
TEST_P(CudaLargeLoopsTest, MatchesTheInterpreter) { ExpectRight(GetParam()); }

INSTANTIATE_TEST_SUITE_P(Pointwise, CudaSmallLoopsTest,
                         testing::ValuesIn(PointwiseCases()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Atomic, CudaSmallLoopsTest,
                         testing::ValuesIn(AtomicCases()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Reduction, CudaSmallLoopsTest,
                         testing::ValuesIn(ReductionCases()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Scan, CudaSmallLoopsTest,
                         testing::ValuesIn(ScanCases()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Large, CudaLargeLoopsTest,
                         testing::ValuesIn(LargeCases()),
                         testing::PrintToStringParamName());

TEST_F(CudaLoopsTest, MisalignedInputsTakeTheGeneralFunctions) {
  for (const Case& test : std::vector<Case>{
           {"Pointwise", BiasGelu, {"bf16[s0,s1]", "bf16[s1]"}, "", {{33, 64}}},
           {"InPlace", InPlace(Add), {"f32[3000]", "f32[3000]"}},
           {"Tile", AddTransposed, {"f32[2,40,36]", "f32[2,36,40]"}},
           {"Rows", ResidualNorm, {"f16[9,256]", "f16[9,256]", "f16[256]"}},
           {"Columns", Reduce("sum", {0}), {"f32[5000,24]"}},
           {"Scan", Along("cumsum", 1), {"f32[3,1000]"}}}) {
    EXPECT_EQ(Check(test, {.input_offset = 1}), absl::OkStatus()) << test.name;
  }
}

TEST_F(CudaLoopsTest, NanAndInfinitySurviveReductions) {
  const auto fill = [](int, int64_t address) -> std::optional<double> {
    if (address == 77 || address == 90) return std::nan("");
    if (address / 200 == 1) return -HUGE_VAL;
    if (address == 599) return HUGE_VAL;
    return std::nullopt;
  };
  for (const Body& body : {Reduce("amax", {1}), Reduce("amin", {0}),
                           Along("argmax", 1), Along("softmax", 1)}) {
    EXPECT_EQ(Check({"", body, {"f32[4,200]"}}, {.fill = fill}),
              absl::OkStatus());
  }
}

TEST_F(CudaLoopsTest, ABadIndexIsReported) {
  const auto fill = [](int, int64_t address) { return address == 2 ? 99 : 1; };
  for (const Case& test : std::vector<Case>{
           {"Gather", Gather, {"f32[11,64]", "i64[5]"}},
           {"Norm", NormOfGathered, {"f32[11,64]", "i64[5]"}},
           {"Scatter", Scatter(true), {"f32[11,8]", "f32[5,8]", "i64[5]"}}}) {
    const absl::Status status = Check(test, {.fill = fill});
    EXPECT_EQ(status.code(), absl::StatusCode::kOutOfRange) << status;
    EXPECT_THAT(std::string(status.message()), HasSubstr("99")) << test.name;
  }
}

TEST_F(CudaLoopsTest, LargeInputsGetWideAccessesAndNarrowIndices) {
  for (const Case& test : std::vector<Case>{
           {"Gelu", BiasGelu, {"bf16[4096,3072]", "bf16[3072]"}},
           {"OddRows", Add, {"f32[s0,s1]", "f32[s1]"}, "", {{4096, 3001}}},
           {"Tile", AddTransposed, {"f32[4,512,512]", "f32[4,512,512]"}},
           {"Softmax", Along("softmax", 1), {"f32[4096,1024]"}},
           {"Columns", BatchNorm, {"bf16[4096,4096]"}}}) {
    const std::string ptx = Ptx(test);
    EXPECT_THAT(
        ptx, testing::ContainsRegex(R"(ld\.global(\.nc)?\.v(4\.b32|2\.b64))"))
        << test.name;
    EXPECT_THAT(ptx, testing::ContainsRegex(R"(st\.global\.v(4\.b32|2\.b64))"))
        << test.name;
    EXPECT_THAT(ptx, Not(HasSubstr("div.u"))) << test.name;
    EXPECT_THAT(ptx, Not(testing::ContainsRegex(R"(setp\.[a-z]+\.[su]64)")))
        << test.name;
  }
}

TEST_F(CudaLoopsTest, StaticSizesCompileOneFunction) {
  const std::string entries =
      Entries(Ptx({"", Along("softmax", 1), {"f32[64,500]"}}));
  EXPECT_EQ(entries.rfind(".entry"), 0) << entries;
}

}  // namespace
}  // namespace sirocco::loop_graphs
