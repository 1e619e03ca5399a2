#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/kernel_builder.h"
#include "kernels/jit.h"
#include "tests/kernels/cpu/product_fixture.h"

namespace sirocco {
namespace {

using absl::OkStatus;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

class CpuMatmulTest : public ProductFixture {
 protected:
  // As a linear layer keeps them, or else with n adjacent.
  Tensor Weights(const Expr& k, const Expr& n, bool along_k,
                 DType dtype = DType::kF32) {
    return Matrix(k, n, along_k, dtype);
  }
  Tensor Product(const Expr& m, const Expr& n, const Expr& k, bool along_k,
                 DType dtype = DType::kF32) {
    return Op("matmul", {Input({m, k}, dtype), Weights(k, n, along_k, dtype)});
  }
};

TEST_P(CpuMatmulTest, StaticRowCounts) {
  for (const int m : {1, 5, 9, 14, 24, 40, 79}) {
    for (const bool along_k : {true, false}) {
      EXPECT_EQ(Check({Product(m, 53, 19, along_k)}), OkStatus())
          << m << " " << along_k;
    }
  }
}

TEST_P(CpuMatmulTest, SizesThatNeedNoEdges) {
  for (const int m : {2, 18, 48}) {
    for (const bool along_k : {true, false}) {
      EXPECT_EQ(Check({Product(m, 64, 32, along_k)}, {.input_offset = 1}),
                OkStatus())
          << m << " " << along_k;
    }
  }
}

TEST_P(CpuMatmulTest, OneCompileServesEverySizeAndLayout) {
  CheckOptions options;
  for (int64_t i = 0; i < 18; ++i) {
    options.sizes.push_back({i, 1 + (i * 29) % 70, (i * 5) % 23});
  }
  options.sizes.push_back({1, 9, 0});
  options.sizes.push_back({9, 1, 0});
  options.sizes.push_back({9, 0, 3});
  options.sizes.push_back({150, 70, 5});
  options.sizes.push_back({11, 19, 300});
  for (int layout = 0; layout < 4; ++layout) {
    const Expr m = Size(30), n = Size(40), k = Size(50);
    const Tensor product =
        Op("matmul", {Matrix(m, k, layout / 2), Weights(k, n, layout % 2)});
    EXPECT_EQ(CheckFused(1, {product}, options), OkStatus()) << layout;
  }
}

TEST_P(CpuMatmulTest, EmptySumGivesTheBias) {
  for (const int m : {1, 16}) {
    const Tensor product =
        Op("matmul", {Input({m, 0}), Weights(0, 21, true), Input("f32[21]")});
    EXPECT_EQ(Check({product}), OkStatus()) << m;
  }
}

TEST_P(CpuMatmulTest, LongSumsStayAccurate) {
  for (const int m : {1, 14}) {
    for (const bool along_k : {true, false}) {
      EXPECT_EQ(Check({Product(m, 9, 5003, along_k)}), OkStatus())
          << m << " " << along_k;
    }
  }
}

TEST_P(CpuMatmulTest, DotsLongerThanTheirScratch) {
  for (const int m : {1, 2, 7}) {
    EXPECT_EQ(Check({Product(m, 9, Size(4096), true)},
                    {.sizes = {{2048}, {2049}, {6144}, {65536 + 2051}}}),
              OkStatus())
        << m;
  }
}

TEST_P(CpuMatmulTest, OneRowAgainstDeepNarrowWeights) {
  for (const DType dtype : {DType::kI8, DType::kBF16}) {
    for (const int k : {4096, 4096 + 77}) {
      const Tensor weights = Op("cast", {Input({23, k}, dtype), DType::kF32});
      const Tensor product =
          Op("matmul", {Input({1, k}), Permute(weights, {1, 0})});
      EXPECT_EQ(CheckFused(1, {product}), OkStatus()) << k << Name(dtype);
    }
  }
}

TEST_P(CpuMatmulTest, WideResultSpansManyTasks) {
  EXPECT_EQ(Check({Product(2, 2100, 17, true)}), OkStatus());
  EXPECT_EQ(Check({Product(2, 2100, 17, false)}), OkStatus());
  EXPECT_EQ(Check({Product(16, 700, 9, true)}), OkStatus());
}

TEST_P(CpuMatmulTest, RowsAPageApartAreCopied) {
  const Tensor spaced =
      Input(TensorType{.layout = {.shape = {13, 9}, .strides = {1024, 1}}});
  EXPECT_EQ(Check({Op("matmul", {spaced, Weights(9, 520, false)})}),
            OkStatus());
}

TEST_P(CpuMatmulTest, RowsJustPastWholeVectors) {
  for (const int m : {17, 20, 26, 33, 36}) {
    EXPECT_EQ(Check({Product(m, 41, 421, true)}), OkStatus()) << m;
  }
  EXPECT_EQ(Check({Product(Size(34), 41, 131, true)},
                  {.sizes = {{17}, {20}, {21}, {39}, {417}, {530}}}),
            OkStatus());
}

TEST_P(CpuMatmulTest, CodeForAFewRowsServesMany) {
  for (const int k : {130, 421}) {
    EXPECT_EQ(Check({Product(Size(24), 101, k, true)},
                    {.sizes = {{9}, {16}, {19}, {24}, {29}, {34}, {203}}}),
              OkStatus())
        << k;
  }
}

TEST_P(CpuMatmulTest, RowsAtTheEdgeOfStreaming) {
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    EXPECT_EQ(Check({Product(Size(12), 37, 803, true, dtype)},
                    {.sizes = {{8}, {9}, {12}, {13}, {30}}}),
              OkStatus())
        << Name(dtype);
  }
}

TEST_P(CpuMatmulTest, ResultsInTwoLayouts) {
  for (const bool along_k : {true, false}) {
    const Tensor product = Product(29, 70, 19, along_k);
    const Tensor by_columns =
        Op("neg", {product}, {{"result_strides", Argument::List{1, 29}}});
    EXPECT_EQ(CheckFused(1, {product, by_columns}), OkStatus()) << along_k;
  }
}

TEST_P(CpuMatmulTest, FewColumns) {
  for (const int n : {1, 3}) {
    for (const bool column_major : {false, true}) {
      const Tensor product =
          Op("matmul", {Matrix(75, 37, column_major), Weights(37, n, false)});
      EXPECT_EQ(Check({product}), OkStatus()) << n << " " << column_major;
    }
  }
}

TEST_P(CpuMatmulTest, OtherDtypes) {
  for (const DType dtype : {DType::kF64, DType::kF16, DType::kBF16}) {
    for (const bool along_k : {true, false}) {
      EXPECT_EQ(Check({Product(Size(9), 37, 141, along_k, dtype)},
                      {.sizes = {{1}, {4}, {13}}}),
                OkStatus())
          << Name(dtype) << " " << along_k;
    }
  }
  EXPECT_EQ(Check({Product(12, 37, 21, true, DType::kF64)}), OkStatus());
}

TEST_P(CpuMatmulTest, BatchAxesBroadcast) {
  Size(3);
  Size(13);
  const Tensor product =
      Op("matmul", {Input("f32[s0,1,s1,10]"), Input("f32[4,10,11]")});
  EXPECT_EQ(Check({product}, {.sizes = {{3, 13}, {2, 2}, {40, 5}}}),
            OkStatus());
}

TEST_P(CpuMatmulTest, OperandsWithNoUnitStride) {
  const auto strided = [&](const Expr& rows, const Expr& columns, int step) {
    return Input(TensorType{.layout = {.shape = {rows, columns},
                                       .strides = {columns * step + 1, step}}});
  };
  for (const int m : {2, 11}) {
    EXPECT_EQ(Check({Op("matmul", {strided(m, 13, 2), strided(13, 21, 3)})}),
              OkStatus());
    const Tensor repeated =
        Op("expand", {Input("f32[13,1]"), Argument::List{13, 21}});
    EXPECT_EQ(Check({Op("matmul", {Input({m, 13}), repeated})}), OkStatus());
  }
}

TEST_P(CpuMatmulTest, FusesBiasActivationAndResidual) {
  for (const int m : {1, 16, 21}) {
    const Tensor linear =
        Op("matmul", {Input({m, 20}), Weights(20, 45, true), Input("f32[45]")});
    const Tensor result = Op("add", {Op("gelu", {linear}), Input({m, 45})});
    const Tensor narrow = Op("cast", {linear, DType::kBF16});
    EXPECT_EQ(CheckFused(1, {result, narrow}), OkStatus()) << m;
  }
}

TEST_P(CpuMatmulTest, FusesDequantisedWeights) {
  for (const int m : {1, 10}) {
    const Tensor levels = Op("cast", {Input("i8[27,150]"), DType::kF32});
    const Tensor weights = Op("mul", {levels, Input("f32[27,1]")});
    const Tensor product =
        Op("matmul", {Input({m, 150}), Permute(weights, {1, 0})});
    EXPECT_EQ(CheckFused(1, {product}), OkStatus()) << m;
  }
}

TEST_P(CpuMatmulTest, FusesScalesOfGroupsOfWeights) {
  // Groups of whole vectors, and groups that end within one.
  for (const int group : {32, 12}) {
    for (const DType dtype : {DType::kF32, DType::kBF16}) {
      const Tensor levels =
          Op("cast", {Input({27, 3, group}, DType::kI8), dtype});
      const Tensor scaled = Op("mul", {Input({27, 3, 1}, dtype), levels});
      const Tensor weights =
          Op("view", {scaled, Argument::List{27, 3 * group}});
      const Tensor product = Op("matmul", {Input({Size(1), 3 * group}, dtype),
                                           Permute(weights, {1, 0})});
      EXPECT_EQ(CheckFused(1, {product}, {.sizes = {{1}, {10}}}), OkStatus())
          << group << " " << Name(dtype);
    }
  }
}

TEST_P(CpuMatmulTest, ThreadsShareOutTheDepthOfScaledRows) {
  const Tensor product = Product(Size(1), 700, 200, false);
  EXPECT_EQ(Check({product}, {.sizes = {{1}, {7}}}), OkStatus());
  const Tensor columns =
      Op("matmul", {Matrix(600, 200, true), Input({200, 2})});
  EXPECT_EQ(Check({Op("relu", {columns})}), OkStatus());
}

TEST_P(CpuMatmulTest, TasksSharePackedRows) {
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    EXPECT_EQ(
        Check({Product(Size(30), 430, 401, true, dtype)}, {.sizes = {{51}}}),
        OkStatus())
        << Name(dtype);
  }
}

TEST_P(CpuMatmulTest, GatheredRows) {
  const auto product = [&] {
    const Tensor indices = Input({Size(20)}, DType::kI64);
    const Tensor rows =
        Op("gather", {Input("f32[9,13]"), Argument::List{indices}, true});
    return Op("matmul", {rows, Weights(13, 10, true)});
  };
  EXPECT_EQ(Check({product()}, {.sizes = {{3}, {21}}}), OkStatus());
  CheckOptions bad_index;
  bad_index.fill = [](int, int64_t address) { return address == 19 ? 9 : 0; };
  EXPECT_EQ(Check({product()}, bad_index).code(),
            absl::StatusCode::kOutOfRange);
}

// A lane past the end of k would give 0 times infinity, which is NaN.
TEST_P(CpuMatmulTest, PaddingNeverEntersASum) {
  CheckOptions options;
  options.fill = [](int, int64_t) { return 1.0; };
  for (const int m : {1, 10}) {
    const Tensor b = Op("add", {Weights(5, 11, true), kInfinity});
    EXPECT_EQ(CheckFused(1, {Op("matmul", {Input({m, 5}), b})}, options),
              OkStatus())
        << m;
  }
}

TEST_P(CpuMatmulTest, AddsInPlaceOverSeveralDepthBlocks) {
  for (const int m : {1, 16, 10}) {
    const Tensor total = Input({m, 19});
    Op("copy_", {total, Op("add", {total, Product(m, 19, 600, true)})});
    EXPECT_EQ(Check({}), OkStatus()) << m;
  }
}

TEST_P(CpuMatmulTest, ColumnMajorResult) {
  for (const int m : {3, 16, 21}) {
    const Tensor product = Op("matmul", {Input({m, 9}), Weights(9, 35, true)},
                              {{"result_strides", Argument::List{1, m}}});
    EXPECT_EQ(Check({product}), OkStatus()) << m;
  }
}

TEST_P(CpuMatmulTest, NanAndInfinityStayInTheirRowAndColumn) {
  CheckOptions options;
  options.fill = [](int input, int64_t address) -> std::optional<double> {
    if (input == 0 && address == 7) return std::nan("");
    if (input == 1 && address == 69) return kInfinity;
    return std::nullopt;
  };
  for (const int m : {3, 9, 16}) {
    for (const bool along_k : {true, false}) {
      EXPECT_EQ(Check({Product(m, 17, 7, along_k)}, options), OkStatus()) << m;
    }
  }
}

TEST_P(CpuMatmulTest, CostlyOperandIsNotRecomputedForEachBlock) {
  const Tensor product =
      Op("matmul", {Op("tanh", {Input("f32[12,6]")}), Weights(6, 400, true)});
  EXPECT_EQ(CheckFused(2, {product}), OkStatus());
}

class CpuPairsTest : public CpuMatmulTest {};

TEST_P(CpuPairsTest, MatchesTheReference) {
  // An odd depth ends in half a pair, and is not read in place.
  for (const int k : {70, 401}) {
    const Tensor product = Product(24, 430, k, true, DType::kBF16);
    EXPECT_EQ(Check({product}, {.input_offset = 1}), OkStatus()) << k;
  }
  const Expr m = Size(20);
  const Expr k = Size(30);
  const Tensor rows = Op("cast", {Input({m, k}), DType::kBF16});
  const Tensor weights = Op("cast", {Weights(k, 37, true), DType::kBF16});
  EXPECT_EQ(CheckFused(1, {Op("matmul", {rows, weights})},
                       {.sizes = {{9, 1}, {70, 33}, {17, 0}}}),
            OkStatus());
}

TEST_P(CpuPairsTest, DenormalsCountAsZero) {
  const auto check = [&](double a, double b) {
    CheckOptions options;
    options.fill = [=](int input, int64_t) { return input == 0 ? a : b; };
    const absl::Status status =
        Check({Product(9, 10, 2, true, DType::kBF16)}, options);
    return std::string(status.message());
  };
  EXPECT_EQ(check(0x1p-126, 0x1p100), "");
  EXPECT_THAT(check(0x1p-127, 0x1p100), testing::HasSubstr("is 0.0;"));
  EXPECT_EQ(check(0x1p-63, 0x1p-63), "");
  EXPECT_THAT(check(0x1p-63, 0x1p-64), testing::HasSubstr("is 0.0;"));
}

// With the instruction where this machine has it, and otherwise emulated.
CpuMachine MachineWithPairs() {
  const CpuMachine host = CpuMachine::Detect();
  CpuMachine machine = CpuMachine::For(CpuMachine::Isa::kAvx512);
  if (!host.bf16_pairs)
    machine.isa = std::min(host.isa, CpuMachine::Isa::kAvx2);
  machine.bf16_pairs = true;
  return machine;
}

TEST(CpuPairsCodeTest, TilesUseTheInstruction) {
  KernelBuilder builder(Kernel::kMatmul, {64, 96}, {128});
  builder.kernel().buffers = {{.dtype = DType::kBF16, .loaded = true},
                              {.dtype = DType::kBF16, .loaded = true},
                              {.stored = true}};
  const auto row = [&](int axis) {
    return builder.Load(axis, DType::kBF16,
                        builder.Axis(axis) * 128 + builder.Axis(2));
  };
  builder.AddStore({.buffer = 2,
                    .address = builder.Axis(0) * 96 + builder.Axis(1),
                    .value = builder.Dot(row(0), row(1))});
  CpuMachine machine = MachineWithPairs();
  machine.isa = CpuMachine::Isa::kAvx512;
  Module module("pairs");
  ASSERT_EQ(
      ScheduleCpuMatmul(std::move(builder).Finish(), machine, "pairs", module)
          .status(),
      OkStatus());
  const absl::StatusOr<std::string> code =
      CpuAssembly(std::move(module), {.cpu = "znver4"});
  ASSERT_EQ(code.status(), OkStatus());
  EXPECT_THAT(*code, testing::HasSubstr("vdpbf16ps"));
  EXPECT_THAT(*code, testing::Not(testing::HasSubstr("vfmadd")));
}

INSTANTIATE_TEST_SUITE_P(Machines, CpuPairsTest,
                         testing::Values(MachineWithPairs()),
                         ProductFixture::MachineName);
INSTANTIATE_TEST_SUITE_P(Machines, CpuMatmulTest,
                         testing::ValuesIn(TestMachines()),
                         ProductFixture::MachineName);

}  // namespace
}  // namespace sirocco
