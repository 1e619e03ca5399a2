// A whole small transformer on the GPU, through every family of kernels.
#include <gtest/gtest.h>

#include <optional>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tests/kernels/cuda/contraction_graphs.h"
#include "tests/support/cuda_backend.h"

namespace sirocco::contraction_graphs {
namespace {

using List = Argument::List;

// One layer with rotary positions, grouped heads and a static cache.
class Transformer {
 public:
  static constexpr int kVocabulary = 50;
  static constexpr int kHeads = 4;
  static constexpr int kKeyHeads = 2;
  static constexpr int kHead = 40;
  static constexpr int kHidden = kHeads * kHead;
  static constexpr int kMlp = 192;
  static constexpr int kCache = 32;

  Transformer(DType dtype, int tokens) : dtype_(dtype), tokens_(tokens) {}

  // Inputs 0 and 1 are the tokens and their positions.
  absl::StatusOr<Graph> Build() && {
    const Tensor ids = Input({tokens_}, DType::kI64);
    positions_ = Input({tokens_}, DType::kI64);
    const Tensor table = Input({kVocabulary, kHidden}, dtype_);
    Tensor x = b_("gather", {table, List{ids}});
    x = b_("add", {x, Attend(Norm(x))});
    const Tensor normed = Norm(x);
    const Tensor gate = b_("silu", {Project(normed, kMlp)});
    x = b_("add",
           {x, Project(b_("mul", {gate, Project(normed, kMlp)}), kHidden)});
    const Tensor logits = Linear(b_, {Norm(x), table})[0];
    return std::move(b_).Finish({logits});
  }

 private:
  Tensor Input(const Shape& shape, DType dtype) {
    return b_
        .AddInput(absl::StrCat("x", b_.graph().inputs.size()),
                  {dtype, kCuda0, Layout::RowMajor(shape)})
        .value_or(Tensor{});
  }

  Tensor Norm(Tensor x) {
    return b_("rms_norm", {x, List{1}, 1e-5, Input({kHidden}, dtype_)});
  }

  // The scale keeps the values near 1, with weights of deviation 1.
  Tensor Project(Tensor x, int width) {
    const Tensor weights = Input({width, b_.type(x).shape()[1]}, dtype_);
    return b_("mul", {Linear(b_, {x, weights})[0], 0.0625});
  }

  Tensor Heads(Tensor x, int heads) {
    return SwapHeads(b_, b_("view", {Project(x, heads * kHead),
                                     List{1, tokens_, heads, kHead}}));
  }

  Tensor Rotated(Tensor x, Tensor cosine, Tensor sine) {
    const Tensor low = b_("slice", {x, 3, 0, kHead / 2});
    const Tensor high = b_("slice", {x, 3, kHead / 2, kHead});
    const Tensor turned = b_("concat", {List{b_("neg", {high}), low}, 3});
    return b_("add", {b_("mul", {x, cosine}), b_("mul", {turned, sine})});
  }

  Tensor Cached(Tensor x) {
    const Tensor cache = Input({1, kKeyHeads, kCache, kHead}, dtype_);
    const List rows_first = {2, 0, 1, 3};
    b_("scatter_", {b_("permute", {cache, rows_first}), List{positions_},
                    b_("permute", {x, rows_first})});
    return cache;
  }

  Tensor Attend(Tensor x) {
    const Tensor cosine = Input({tokens_, kHead}, dtype_);
    const Tensor sine = Input({tokens_, kHead}, dtype_);
    const Tensor query = Rotated(Heads(x, kHeads), cosine, sine);
    const Tensor keys = Cached(Rotated(Heads(x, kKeyHeads), cosine, sine));
    const Tensor values = Cached(Heads(x, kKeyHeads));
    const Tensor visible = b_(
        "le", {b_("iota", {kCache, kCuda0}), b_("unsqueeze", {positions_, 1})});
    const Tensor y =
        Grouped()(b_, {query, keys, values, MaskOf(b_, visible, dtype_)})[0];
    return Project(
        b_("view", {Dense(b_, SwapHeads(b_, y)), List{tokens_, kHidden}}),
        kHidden);
  }

  Builder b_{"transformer"};
  DType dtype_;
  int tokens_;
  Tensor positions_;
};

class CudaSmallTransformerTest
    : public testing::TestWithParam<std::tuple<DType, int>> {};

TEST_P(CudaSmallTransformerTest, MatchesTheInterpreter) {
  const auto [dtype, tokens] = GetParam();
  const absl::StatusOr<Graph> graph = Transformer(dtype, tokens).Build();
  ASSERT_EQ(graph.status(), absl::OkStatus());
  const int first_position = tokens == 1 ? 20 : 0;
  const auto fill = [&](int input, int64_t at) -> std::optional<double> {
    if (input > 1) return std::nullopt;
    return input == 0 ? (at + 3) * 7 % Transformer::kVocabulary
                      : first_position + at;
  };
  EXPECT_EQ(CheckGraph(*MakeCudaBackend(), *graph, {.fill = fill}),
            absl::OkStatus());
}

INSTANTIATE_TEST_SUITE_P(PrefillAndDecode, CudaSmallTransformerTest,
                         testing::Combine(testing::Values(DType::kF32,
                                                          DType::kBF16),
                                          testing::Values(20, 1)));

}  // namespace
}  // namespace sirocco::contraction_graphs
