// A host that builds a transformer block from layers, traces it, branches on a
// value and replays it. Plain loops check every answer.
#include <sirocco/sirocco.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <vector>

namespace {

using sirocco::Array;
using sirocco::Tensor;
using sirocco::Weight;

constexpr int64_t kHeads = 2;
constexpr int64_t kHeadSize = 8;
constexpr int64_t kWidth = kHeads * kHeadSize;
constexpr double kLimit = 20;

// For the plain loops: a row for each token.
using Rows = std::vector<std::vector<double>>;

Array Random(std::mt19937& random, std::vector<int64_t> shape, float scale) {
  std::vector<float> elements(shape[0] * (shape.size() > 1 ? shape[1] : 1));
  std::normal_distribution<float> normal(0, scale);
  for (float& element : elements) element = normal(random);
  return Array::Of(std::move(elements), std::move(shape));
}

class Linear : public sirocco::Layer {
 public:
  Linear(const std::string& name, int64_t in, int64_t out, std::mt19937& random)
      : Layer(name),
        weight_("weight", Random(random, {in, out}, 0.2F)),
        bias_("bias", Random(random, {out}, 0.2F)) {}

  Rows Plain(Rows x) const {
    const std::vector<float> weight = weight_.array().ToVector<float>();
    const std::vector<float> bias = bias_.array().ToVector<float>();
    for (std::vector<double>& row : x) {
      std::vector<double> y(bias.begin(), bias.end());
      for (size_t i = 0; i < weight.size(); ++i) {
        y[i % y.size()] += row[i / y.size()] * weight[i];
      }
      row = y;
    }
    return x;
  }

 private:
  Tensor Forward(const Tensor& x) const override {
    return Matmul(x, weight_, bias_);
  }

  Weight weight_;
  Weight bias_;
};

class Norm : public sirocco::Layer {
 public:
  using Layer::Layer;

  static Rows Plain(Rows x) {
    for (std::vector<double>& row : x) {
      double mean = 0;
      double square = 0;
      for (const double value : row) {
        mean += value / kWidth;
        square += value * value / kWidth;
      }
      const double deviation = std::sqrt(square - mean * mean + 1e-5);
      for (double& value : row) value = (value - mean) / deviation;
    }
    return x;
  }

 private:
  Tensor Forward(const Tensor& x) const override {
    return LayerNorm(x, {}, {});
  }
};

// Causal, over several heads.
class SelfAttention : public sirocco::Layer {
 public:
  explicit SelfAttention(std::mt19937& random)
      : Layer("attention"),
        qkv_("qkv", kWidth, 3 * kWidth, random),
        out_("out", kWidth, kWidth, random) {}

  Rows Plain(const Rows& x) const {
    const Rows qkv = qkv_.Plain(x);
    Rows mixed(x.size(), std::vector<double>(kWidth));
    for (size_t token = 0; token < x.size(); ++token) {
      for (int column = 0; column < kWidth; ++column) {
        const int head = column - column % kHeadSize;
        double total = 0;
        for (size_t other = 0; other <= token; ++other) {
          double score = 0;
          for (int i = head; i < head + kHeadSize; ++i) {
            score += qkv[token][i] * qkv[other][kWidth + i];
          }
          const double share = std::exp(score / std::sqrt(kHeadSize));
          mixed[token][column] += share * qkv[other][2 * kWidth + column];
          total += share;
        }
        mixed[token][column] /= total;
      }
    }
    return out_.Plain(mixed);
  }

 private:
  Tensor Forward(const Tensor& x) const override {
    const sirocco::Size tokens = x.size(0);
    const Tensor qkv =
        qkv_(x).Reshape({tokens, 3, kHeads, kHeadSize}).Permute({1, 2, 0, 3});
    const Tensor mixed =
        Attention(qkv.Select(0, 0), qkv.Select(0, 1), qkv.Select(0, 2),
                  1 / std::sqrt(kHeadSize), /*causal=*/true);
    return out_(mixed.Transpose(0, 1).Reshape({tokens, kWidth}));
  }

  Linear qkv_;
  Linear out_;
};

Rows Add(Rows a, const Rows& b) {
  for (size_t i = 0; i < a.size() * kWidth; ++i) {
    a[i / kWidth][i % kWidth] += b[i / kWidth][i % kWidth];
  }
  return a;
}

// A block that normalises its output only if that has grown large.
class Block : public sirocco::Layer {
 public:
  explicit Block(std::mt19937& random)
      : Layer("block"),
        attention_(random),
        up_("up", kWidth, 4 * kWidth, random),
        down_("down", 4 * kWidth, kWidth, random) {}

  Rows Plain(Rows x) const {
    x = Add(x, attention_.Plain(Norm::Plain(x)));
    Rows hidden = up_.Plain(Norm::Plain(x));
    for (std::vector<double>& row : hidden) {
      for (double& value : row) value = std::max(value, 0.0);
    }
    x = Add(x, down_.Plain(hidden));
    const bool is_large = std::ranges::any_of(
        x, [](const auto& row) { return std::ranges::max(row) > kLimit; });
    return is_large ? Norm::Plain(x) : x;
  }

 private:
  Tensor Forward(const Tensor& input) const override {
    Tensor x = input + attention_(norm_(input));
    x = x + down_(Relu(up_(norm_(x))));
    const Tensor is_large = x.Max(-1).Max(0) > kLimit;
    // Reading breaks the graph, and each answer gets a variant of its own.
    return is_large.Item<bool>() ? norm_(x) : x;
  }

  Norm norm_{"norm"};
  SelfAttention attention_;
  Linear up_;
  Linear down_;
};

double WorstError(const Block& block, const Array& input, const Array& output) {
  Rows x(input.shape()[0]);
  const float* next = input.data<float>();
  for (std::vector<double>& row : x) {
    row.assign(next, next + kWidth);
    next += kWidth;
  }
  const Rows expected = block.Plain(x);
  const std::vector<float> got = output.ToVector<float>();
  double worst = 0;
  for (size_t i = 0; i < x.size() * kWidth; ++i) {
    const double error = std::abs(got.at(i) - expected[i / kWidth][i % kWidth]);
    if (std::isnan(error) || error > worst) worst = error;
  }
  return worst;
}

bool Run() {
  std::mt19937 random(1);
  const Block block(random);
  const sirocco::Runtime runtime;
  const sirocco::Function forward(
      runtime, "forward",
      [&](const sirocco::Tracer& tracer, const sirocco::Inputs& inputs) {
        const sirocco::ContextGuard guard(tracer, sirocco::Context::NoGrad());
        return block(inputs[0]);
      });

  struct Call {
    int64_t tokens;
    float scale;
    int64_t recordings;  // So far.
    const char* note;
  };
  bool is_right = true;
  for (const Call& call :
       {Call{4, 1, 1, "recorded for 4 tokens"}, Call{4, 1, 1, "replayed"},
        Call{7, 1, 2, "recorded for any number"}, Call{12, 1, 2, "replayed"},
        Call{9, 50, 3, "recorded the other branch"},
        Call{5, 50, 3, "replayed"}}) {
    const Array input = Random(random, {call.tokens, kWidth}, call.scale);
    const double error = WorstError(block, input, forward({input})[0]);
    std::printf("%2ld tokens: error %.1e, %s\n", call.tokens, error, call.note);
    is_right &= error < 1e-4 && forward.stats().recordings == call.recordings;
  }
  return is_right;
}

}  // namespace

int main() {
  try {
    if (Run()) return EXIT_SUCCESS;
    std::fputs("wrong answer\n", stderr);
  } catch (const sirocco::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  return EXIT_FAILURE;
}
