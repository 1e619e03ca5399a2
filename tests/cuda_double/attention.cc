// The double's stand-in for cuDNN's attention.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "tests/cuda_double/cudnn.h"

namespace sirocco::cuda_double {
namespace {

using Array = CudaAttention::Array;
using Shape = std::array<int64_t, 4>;

Shape ScoreShape(const CudaAttention& attention) {
  Shape shape = attention.query.shape;
  shape[3] = attention.key.shape[2];
  return shape;
}

bool ShapesAgree(const CudaAttention& attention) {
  const auto [batch, heads, rows, depth] = attention.query.shape;
  const auto [key_batch, key_heads, keys, key_depth] = attention.key.shape;
  const int64_t value_heads = attention.value.shape[1];
  const int64_t width = attention.value.shape[3];
  for (int i = 0; attention.bias && i < 4; ++i) {
    const int64_t size = attention.bias->shape[i];
    if (size != 1 && size != ScoreShape(attention)[i]) return false;
  }
  return std::min({batch, heads, rows, depth, key_heads, keys, value_heads,
                   width}) > 0 &&
         key_batch == batch && key_depth == depth && heads % key_heads == 0 &&
         heads % value_heads == 0 &&
         attention.value.shape == Shape{batch, value_heads, keys, width} &&
         attention.result.shape == Shape{batch, heads, rows, width};
}

// Null if cuDNN has an engine.
const char* WhyNoEngine(const CudaAttention& attention, int sm) {
  if (sm < 80) return "it needs sm_80";
  if (!IsHalf(attention.dtype)) return "it needs f16 or bf16";
  const bool is_ampere_decode = sm < 90 && attention.query.shape[2] == 1;
  for (const Array& array :
       {attention.query, attention.key, attention.value, attention.result}) {
    if (array.shape[3] % 8 != 0) return "the head size is no multiple of 8";
    if (array.shape[3] > (is_ampere_decode ? 128 : 256)) {
      return "the head size is too large";
    }
    if (array.strides[3] != 1) return "a last stride is not 1";
    for (int i = 0; i < 3; ++i) {
      if (array.shape[i] > 1 && array.strides[i] % 8 != 0) {
        return "a stride is no multiple of 16 bytes";
      }
    }
  }
  if (attention.bias && attention.bias->strides[3] != 1) {
    return "the bias's last stride is not 1";
  }
  return nullptr;
}

// Adds the softmax of `scores`, times the rows of `values`, to `result`.
void AddWeightedSum(std::vector<double>& scores, const double* values,
                    absl::Span<double> result) {
  constexpr double kMasked = -std::numeric_limits<double>::infinity();
  if (std::ranges::count(scores, kMasked) == std::ssize(scores)) return;
  const double highest = std::ranges::max(scores);
  for (double& score : scores) score = std::exp(score - highest);
  const double total = std::accumulate(scores.begin(), scores.end(), 0.0);
  for (const double score : scores) {
    for (double& sum : result) sum += score / total * *values++;
  }
}

std::vector<double> Attend(const CudaAttention& attention,
                           const CudnnProblem::Values& values) {
  using enum CudnnAttention::Operand;
  const auto [batch, heads, rows, width] = attention.result.shape;
  const int64_t keys = attention.key.shape[2];
  const int64_t depth = attention.key.shape[3];
  std::vector<double> out(batch * heads * rows * width);
  for (int64_t row = 0; row < batch * heads * rows; ++row) {
    const int64_t key_head = row / rows / (heads / attention.key.shape[1]);
    const int64_t value_head = row / rows / (heads / attention.value.shape[1]);
    std::vector<double> scores(attention.causal ? std::min(row % rows + 1, keys)
                                                : keys);
    for (int64_t i = 0; i < std::ssize(scores); ++i) {
      const double* left = &values[kQuery][row * depth];
      const double* right = &values[kKey][(key_head * keys + i) * depth];
      scores[i] =
          attention.scale * std::inner_product(left, left + depth, right, 0.0) +
          (attention.bias ? values[kBias][row * keys + i] : 0);
    }
    AddWeightedSum(scores, &values[kValue][value_head * keys * width],
                   absl::MakeSpan(&out[row * width], width));
  }
  return out;
}

}  // namespace

CudnnProblem AttentionProblem(const CudaAttention& attention, int sm) {
  CudnnProblem problem = {.name = "attention",
                          .shapes_agree = ShapesAgree(attention),
                          .why_no_engine = WhyNoEngine(attention, sm),
                          .result = CudnnAttention::kResult,
                          .compute = std::bind_front(Attend, attention),
                          .counter = &CudaDoubleCounters::attentions_run};
  for (const Array& array :
       {attention.query, attention.key, attention.value, attention.result}) {
    problem.arrays.push_back({0, attention.dtype, array.shape, array.strides});
  }
  if (!attention.bias) return problem;
  Shape strides = attention.bias->strides;
  for (int i = 0; i < 4; ++i) {
    if (attention.bias->shape[i] == 1) strides[i] = 0;
  }
  problem.arrays.push_back(
      {0, attention.dtype, ScoreShape(attention), strides});
  return problem;
}

}  // namespace sirocco::cuda_double
