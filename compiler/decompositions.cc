// The composite ops in terms of primitives. Each works in the compute type, so
// a half-precision result is rounded once, at the end.
#include <cmath>
#include <numbers>

#include "compiler/rewrite.h"
#include "symbolic/ops.h"

namespace sirocco {
namespace {

using Results = std::vector<Tensor>;

Tensor CastTo(Builder& b, Tensor x, DType dtype) {
  return b.type(x).dtype == dtype ? x : b("cast", {x, dtype});
}

Tensor Widened(Builder& b, const Statement& call,
               absl::string_view parameter = "x") {
  const Tensor x = call.Get<Tensor>(parameter);
  return CastTo(b, x, ComputeType(b.type(x).dtype));
}

Argument Axes(const Statement& call) { return Argument::ListOf(call.axes()); }

Expr RowLength(Builder& b, const Statement& call) {
  const Shape shape = b.type(call.Get<Tensor>("x")).shape();
  Expr length = 1;
  for (const int axis : call.axes()) length *= shape[axis];
  return length;
}

Tensor RowMean(Builder& b, const Statement& call, Tensor x,
               const Argument& keepdim = true) {
  return b("div", {b("sum", {x, Axes(call), keepdim}), RowLength(b, call)});
}

Tensor OnePlusExpOfNegative(Builder& b, Tensor x) {
  return b("add", {b("exp", {b("neg", {x})}), 1});
}

Results Relu(Builder& b, const Statement& call) {
  const Tensor x = call.Get<Tensor>("x");
  return {b("where", {b("lt", {x, 0}), 0, x})};
}

Results Sigmoid(Builder& b, const Statement& call) {
  return {b("div", {1, OnePlusExpOfNegative(b, Widened(b, call))})};
}

Results Silu(Builder& b, const Statement& call) {
  const Tensor x = Widened(b, call);
  return {b("div", {x, OnePlusExpOfNegative(b, x)})};
}

Results Gelu(Builder& b, const Statement& call) {
  const Tensor x = Widened(b, call);
  const Tensor erf = b("erf", {b("mul", {x, 1 / std::numbers::sqrt2})});
  return {b("mul", {b("mul", {x, 0.5}), b("add", {erf, 1})})};
}

Results GeluTanh(Builder& b, const Statement& call) {
  const Tensor x = Widened(b, call);
  const Tensor cube = b("mul", {b("mul", {x, x}), x});
  const Tensor inner = b("add", {x, b("mul", {cube, kGeluCubicTerm})});
  const Tensor tanh =
      b("tanh", {b("mul", {inner, std::sqrt(2 / std::numbers::pi)})});
  return {b("mul", {b("mul", {x, 0.5}), b("add", {tanh, 1})})};
}

Tensor RowPeak(Builder& b, const Statement& call, Tensor x) {
  return b("amax", {x, Axes(call), true}, {{"allow_empty", true}});
}

Results Softmax(Builder& b, const Statement& call) {
  const Tensor x = Widened(b, call);
  if (RowLength(b, call) == 0) return {x};
  Tensor peak = RowPeak(b, call, x);
  Tensor is_masked;
  const bool is_safe = call.Get<bool>("safe");
  if (is_safe) {
    is_masked = b("eq", {peak, -HUGE_VAL});
    peak = b("where", {is_masked, 0, peak});
  }
  const Tensor weights = b("exp", {b("sub", {x, peak})});
  Tensor scale = b("div", {1, b("sum", {weights, Axes(call), true})});
  if (is_safe) scale = b("where", {is_masked, 0, scale});
  return {b("mul", {weights, scale})};
}

Results LogSoftmax(Builder& b, const Statement& call) {
  const Tensor x = Widened(b, call);
  if (RowLength(b, call) == 0) return {x};
  const Tensor shifted = b("sub", {x, RowPeak(b, call, x)});
  const Tensor total = b("sum", {b("exp", {shifted}), Axes(call), true});
  return {b("sub", {shifted, b("log", {total})})};
}

Results Mean(Builder& b, const Statement& call) {
  return {RowMean(b, call, Widened(b, call), call["keepdim"])};
}

// The second pass corrects for the rounding of the first one's mean, which
// matters when the mean is far larger than the deviation.
struct Moments {
  Tensor mean;
  Tensor centered;
  Tensor squares;  // Their sum around the mean.
};

Moments RowMoments(Builder& b, const Statement& call) {
  const Tensor x = Widened(b, call);
  const Tensor guess = RowMean(b, call, x);
  const Tensor offsets = b("sub", {x, guess});
  const Tensor squares =
      b("sum", {b("mul", {offsets, offsets}), Axes(call), true});
  const Tensor excess = b("sum", {offsets, Axes(call), true});
  const Tensor error = b("div", {excess, RowLength(b, call)});
  const Tensor exact = b("sub", {squares, b("mul", {excess, error})});
  return {.mean = b("where",
                    {b("isfinite", {guess}), b("add", {guess, error}), guess}),
          .centered = b("sub", {offsets, error}),
          .squares = b("max", {exact, 0})};
}

Results Variance(Builder& b, const Statement& call) {
  const Shape shape = b.type(call.results[0]).shape();
  if (RowLength(b, call) == 0 && call.Get<double>("correction") >= 0) {
    const TensorType x = b.type(call.Get<Tensor>("x"));
    return {
        b("full", {Argument::ListOf(shape), std::nan(""), x.dtype, x.device})};
  }
  const Tensor squares = RowMoments(b, call).squares;
  const TensorType type = b.type(squares);
  const Tensor count = b(
      "full", {Argument::List(), RowLength(b, call), type.dtype, type.device});
  const Tensor freedom = b("max", {b("sub", {count, call["correction"]}), 0});
  return {b("view", {b("div", {squares, freedom}), Argument::ListOf(shape)})};
}

Tensor InverseRoot(Builder& b, const Statement& call, Tensor mean_square) {
  return b("rsqrt", {b("add", {mean_square, call["eps"]})});
}

Tensor ScaleAndShift(Builder& b, const Statement& call, Tensor x) {
  const DType dtype = b.type(x).dtype;
  if (const auto* weight = call["weight"].As<Tensor>()) {
    x = b("mul", {x, CastTo(b, *weight, dtype)});
  }
  if (const auto* bias = call["bias"].As<Tensor>()) {
    x = b("add", {x, CastTo(b, *bias, dtype)});
  }
  return x;
}

Results LayerNorm(Builder& b, const Statement& call) {
  const Moments row = RowMoments(b, call);
  const Tensor scale =
      InverseRoot(b, call, b("div", {row.squares, RowLength(b, call)}));
  return {ScaleAndShift(b, call, b("mul", {row.centered, scale})), row.mean,
          scale};
}

Results RmsNorm(Builder& b, const Statement& call) {
  const Tensor x = Widened(b, call);
  const Tensor scale = InverseRoot(b, call, RowMean(b, call, b("mul", {x, x})));
  return {ScaleAndShift(b, call, b("mul", {x, scale})), scale};
}

// The least position that holds the extreme.
Results PositionOfExtreme(Builder& b, const Statement& call) {
  const Tensor x = Widened(b, call);
  const TensorType type = b.type(x);
  const bool is_max = call.op->scalar_op == ScalarOp::kMax;
  Tensor found =
      b("eq", {x, b(is_max ? "amax" : "amin", {x, Axes(call), true})});
  if (IsFloat(type.dtype)) found = b("or", {found, b("isnan", {x})});
  const Expr length = RowLength(b, call);
  Shape column(type.rank(), 1);
  column[call.axis()] = length;
  const Tensor positions =
      b("view", {b("iota", {length, type.device}), Argument::ListOf(column)});
  return {b("amin", {b("where", {found, positions, length}), Axes(call),
                     call["keepdim"]})};
}

Results Modf(Builder& b, const Statement& call) {
  return {b("modf_fraction", {call["x"]}), b("modf_whole", {call["x"]})};
}

Results Frexp(Builder& b, const Statement& call) {
  return {b("frexp_mantissa", {call["x"]}), b("frexp_exponent", {call["x"]})};
}

Results ComplexPow(Builder& b, const Statement& call) {
  const Tensor x = Widened(b, call, "base_re");
  const Tensor y = Widened(b, call, "base_im");
  const Tensor p = Widened(b, call, "exponent_re");
  const Tensor q = Widened(b, call, "exponent_im");
  const Tensor radius = b("hypot", {x, y});
  const Tensor turn = b("atan2", {y, x});
  const Tensor magnitude =
      b("div", {b("pow", {radius, p}), b("exp", {b("mul", {turn, q})})});
  const Tensor angle =
      b("add", {b("mul", {turn, p}), b("mul", {q, b("log", {radius})})});
  const auto is_zero = [&](Tensor re, Tensor im) {
    return b("and", {b("eq", {re, 0}), b("eq", {im, 0})});
  };
  const auto part = [&](absl::string_view wave, int at_zero_exponent) {
    const Tensor value = b("mul", {magnitude, b(wave, {angle})});
    return b("where", {is_zero(p, q), at_zero_exponent,
                       b("where", {is_zero(x, y), 0, value})});
  };
  return {part("cos", 1), part("sin", 0)};
}

}  // namespace

std::vector<RewriteRule> DecompositionRules() {
  using Decomposition = Results (*)(Builder&, const Statement&);
  const std::pair<std::string, Decomposition> decompositions[] = {
      {"relu", Relu},
      {"sigmoid", Sigmoid},
      {"silu", Silu},
      {"gelu", Gelu},
      {"gelu_tanh", GeluTanh},
      {"softmax", Softmax},
      {"log_softmax", LogSoftmax},
      {"mean", Mean},
      {"variance", Variance},
      {"layer_norm", LayerNorm},
      {"rms_norm", RmsNorm},
      {"argmin", PositionOfExtreme},
      {"argmax", PositionOfExtreme},
      {"modf", Modf},
      {"frexp", Frexp},
      {"complex_pow", ComplexPow},
  };
  std::vector<RewriteRule> rules;
  for (const auto& [op, decompose] : decompositions) {
    rules.push_back({.name = "decompose_" + op,
                     .op = op,
                     .match = [](const RewriteSite&) { return true; },
                     .apply = [expand = decompose](
                                  Builder& b, const Statement& call,
                                  const std::any&) { return expand(b, call); },
                     .holds_for_all_sizes = true});
  }
  return rules;
}

}  // namespace sirocco
