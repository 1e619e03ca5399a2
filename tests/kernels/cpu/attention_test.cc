#include <cmath>
#include <limits>

#include "tests/kernels/cpu/product_fixture.h"

namespace sirocco {
namespace {

using absl::OkStatus;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

class CpuAttentionTest : public ProductFixture {
 protected:
  struct Problem {
    Expr queries;
    Expr keys;
    Expr width = 8;
    Expr value_width = 8;
    DType dtype = DType::kF32;
    std::optional<Shape> bias;
    bool causal = false;
  };
  // The inputs, in order, are the query, key, value and bias.
  enum InputIndex : uint8_t { kQuery, kKey, kValue, kBias };

  Tensor Attend(const Problem& p) {
    const Tensor query = Input({p.queries, p.width}, p.dtype);
    const Tensor key = Input({p.keys, p.width}, p.dtype);
    const Tensor value = Input({p.keys, p.value_width}, p.dtype);
    const Argument bias = p.bias ? Argument(Input(*p.bias)) : Argument();
    return Op("attention", {query, key, value, 0.3, bias, p.causal});
  }
};

TEST_P(CpuAttentionTest, StaticSizes) {
  for (const int queries : {1, 3, 16, 23, 70}) {
    const Tensor result = Attend(
        {.queries = queries, .keys = 21, .width = 16, .value_width = 13});
    EXPECT_EQ(Check({result}), OkStatus()) << queries;
  }
}

TEST_P(CpuAttentionTest, OneCompileServesEverySize) {
  const CheckOptions options{.sizes = {{1, 1, 1, 1},
                                       {1, 600, 17, 19},
                                       {3, 7, 5, 33},
                                       {4, 4, 8, 8},
                                       {9, 310, 6, 7},
                                       {33, 20, 19, 3},
                                       {52, 9, 3, 18},
                                       {170, 160, 2, 3},
                                       {2, 0, 4, 4},
                                       {9, 0, 4, 4},
                                       {2, 5, 0, 4},
                                       {9, 5, 0, 4},
                                       {0, 5, 4, 4}}};
  for (const bool causal : {false, true}) {
    const Tensor result = Attend({.queries = Size(30),
                                  .keys = Size(30),
                                  .width = Size(16),
                                  .value_width = Size(16),
                                  .causal = causal});
    EXPECT_EQ(CheckFused(1, {result}, options), OkStatus()) << causal;
  }
}

TEST_P(CpuAttentionTest, AFewQueriesShareEachPassOverTheKeys) {
  for (const int usual : {2, 3, 4, 7}) {
    const Expr queries = Size(usual), keys = Size(600);
    const Tensor result = Attend({.queries = queries,
                                  .keys = keys,
                                  .width = 19,
                                  .value_width = 21,
                                  .bias = Shape{queries, keys}});
    const CheckOptions options{
        .sizes = {{1, 5}, {2, 530}, {3, 17}, {4, 1}, {5, 40}, {8, 1030}}};
    EXPECT_EQ(Check({result}, options), OkStatus()) << usual;
  }
}

TEST_P(CpuAttentionTest, BiasOfEachShape) {
  for (int shape = 0; shape < 3; ++shape) {
    const Expr queries = Size(20);
    const Shape bias = {shape == 1 ? 1 : queries, shape == 2 ? 1 : 151};
    const Tensor result = Attend(
        {.queries = queries, .keys = 151, .bias = bias, .causal = shape == 0});
    EXPECT_EQ(Check({result}, {.sizes = {{2}, {19}}}), OkStatus()) << shape;
  }
}

TEST_P(CpuAttentionTest, OtherDtypes) {
  for (const DType dtype : {DType::kF64, DType::kF16, DType::kBF16}) {
    const Expr queries = Size(20);
    const Tensor result = Attend({.queries = queries,
                                  .keys = 29,
                                  .width = 10,
                                  .dtype = dtype,
                                  .bias = Shape{queries, 29}});
    EXPECT_EQ(Check({result}, {.sizes = {{1}, {19}}}), OkStatus())
        << Name(dtype);
  }
}

TEST_P(CpuAttentionTest, HeadsOfOneProjectionWithAComputedMask) {
  const Expr tokens = Size(20);
  const Tensor projection = Input("f32[2,s0,3,3,8]");
  const auto heads = [&](int part) {
    return Permute(Op("select", {projection, 2, part}), {0, 2, 1, 3});
  };
  const Tensor mask = Op("mul", {Input("f32[2,1,1,s0]"), 2.0});
  const Tensor result =
      Op("attention", {heads(0), heads(1), heads(2), 0.35, mask},
         {{"result_strides", Argument::List{tokens * 24, 8, 24, 1}}});
  EXPECT_EQ(CheckFused(1, {Op("relu", {result})}, {.sizes = {{2}, {21}}}),
            OkStatus());
}

TEST_P(CpuAttentionTest, ColumnMajorOperands) {
  const Tensor result =
      Op("attention", {Matrix(Size(20), 11, true), Matrix(27, 11, true),
                       Matrix(27, 18, true), 0.3});
  EXPECT_EQ(Check({result}, {.sizes = {{1}, {19}}}), OkStatus());
}

// Row 0 is wholly masked, row 1 for more than a block at its start, and row 2
// at its end.
TEST_P(CpuAttentionTest, MaskedRowsAndBlocks) {
  static constexpr int64_t kKeys = 300;
  CheckOptions options{.sizes = {{3}, {7}, {11}}};
  options.fill = [](int input, int64_t address) -> std::optional<double> {
    const int64_t row = address / kKeys, key = address % kKeys;
    const bool masked =
        row == 0 || (row == 1 && key < 290) || (row == 2 && key > 3);
    if (input == kBias && masked) return -kInfinity;
    return std::nullopt;
  };
  const Expr queries = Size(7);
  const Tensor result = Attend(
      {.queries = queries, .keys = kKeys, .bias = Shape{queries, kKeys}});
  EXPECT_EQ(Check({result}, options), OkStatus());
}

// Row 0 has a NaN among masked scores, and row 1 an infinite score.
TEST_P(CpuAttentionTest, NanAndInfinityPoisonOnlyTheirRow) {
  static constexpr int64_t kKeys = 300;
  CheckOptions options{.sizes = {{3}, {7}, {11}}};
  options.fill = [](int input, int64_t address) -> std::optional<double> {
    if (input != kBias) return std::nullopt;
    if (address < kKeys) return address == 5 ? std::nan("") : -kInfinity;
    return address == kKeys + 9 ? kInfinity : 0;
  };
  const Expr queries = Size(7);
  const Tensor result = Attend(
      {.queries = queries, .keys = kKeys, .bias = Shape{queries, kKeys}});
  EXPECT_EQ(Check({result}, options), OkStatus());
}

TEST_P(CpuAttentionTest, CausalRowsIgnoreALaterNanKey) {
  CheckOptions options{.sizes = {{3}, {9}}};
  options.fill = [](int input, int64_t address) -> std::optional<double> {
    if (input == kKey && address == 2 * 8) return std::nan("");
    return std::nullopt;
  };
  const Tensor result = Attend({.queries = Size(9), .keys = 9, .causal = true});
  EXPECT_EQ(Check({result}, options), OkStatus());
}

// Each block's peak is far above the last, and exp of a raw score overflows.
TEST_P(CpuAttentionTest, SteeplyRisingScores) {
  CheckOptions options{.sizes = {{1}, {6}, {11}}};
  options.fill = [](int input, int64_t address) -> std::optional<double> {
    if (input == kQuery) return 0;
    if (input == kBias) return 0.5 * static_cast<double>(address);
    return std::nullopt;
  };
  const Tensor result =
      Attend({.queries = Size(6), .keys = 520, .bias = Shape{520}});
  EXPECT_EQ(Check({result}, options), OkStatus());
}

INSTANTIATE_TEST_SUITE_P(Machines, CpuAttentionTest,
                         testing::ValuesIn(TestMachines()),
                         ProductFixture::MachineName);

}  // namespace
}  // namespace sirocco
