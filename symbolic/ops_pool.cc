// Pools over the last axes of a tensor, and their gradient.
#include <algorithm>
#include <cmath>

#include "symbolic/op_contexts.h"
#include "symbolic/windows.h"

namespace sirocco {
namespace {

// Gives x's shape with the pooled axes at their new sizes.
absl::StatusOr<Shape> InferPooledShape(InferContext& call) {
  const Shape taps = call.statement().GetList<Expr>("window");
  const Shape sizes = call.statement().GetList<Expr>("size");
  Shape shape = call.type("x").shape();
  const size_t rank = taps.empty() ? sizes.size() : taps.size();
  if (rank == 0 || rank > shape.size()) {
    return call.Error("window or size must name from 1 to ", shape.size(),
                      " axes, not ", rank);
  }
  SIROCCO_ASSIGN_OR_RETURN(
      const auto windows,
      InferWindows(call, taps.empty() ? Shape(rank, 1) : taps));
  for (size_t i = 0; i < rank; ++i) {
    Expr& size = shape[shape.size() - rank + i];
    SIROCCO_RETURN_IF_ERROR(
        call.RequireAtMost(1, size, "a pooled axis must not be empty"));
    size = sizes.empty() ? windows[i].CountIn(size) : sizes[i];
    SIROCCO_RETURN_IF_ERROR(
        call.RequireAtMost(1, size, "there must be room for a window"));
  }
  SIROCCO_RETURN_IF_ERROR(call.RequireValidShape(shape));
  return shape;
}

Inferred InferSumPool(InferContext& call) {
  SIROCCO_RETURN_IF_ERROR(call.RequireFloat(call.type("x")));
  SIROCCO_ASSIGN_OR_RETURN(const Shape shape, InferPooledShape(call));
  return {{call.NewType(call.type("x").dtype, shape)}};
}

Inferred InferMaxPool(InferContext& call) {
  const DType dtype = call.type("x").dtype;
  if (dtype == DType::kBool) return call.Error("got bool; expected numbers");
  SIROCCO_ASSIGN_OR_RETURN(const Shape shape, InferPooledShape(call));
  return {{call.NewType(dtype, shape), call.NewType(DType::kI64, shape)}};
}

Inferred InferUnpool(InferContext& call) {
  if (call.statement().Get<Argument::List>("size").empty()) {
    return call.Error("size must not be empty");
  }
  if (const TensorType* chosen =
          call.TypeIfTensor(call.statement()["positions"])) {
    if (chosen->dtype != DType::kI64) {
      return call.Error("got positions ", chosen->ToString(), "; expected i64");
    }
    SIROCCO_RETURN_IF_ERROR(
        call.RequireBroadcastsTo(chosen->shape(), call.type("x").shape()));
  }
  return InferSumPool(call);
}

// The windows of one pool, at known sizes.
class Pooling {
 public:
  Pooling(const EvaluateContext& call, const Array& image, const Array& pooled)
      : symbols_(call.symbols), image_(image), pooled_(pooled) {
    const Shape taps = call.statement.GetList<Expr>("window");
    if (!taps.empty()) windows_ = WindowsOf(call.statement, taps);
    rank_ = std::max(taps.size(), call.statement.GetList<Expr>("size").size());
  }

  // Visits in order the image's elements in one window, each with its row-major
  // position over the pooled axes.
  void ForEachElement(Index window,
                      absl::FunctionRef<void(Index, int64_t)> visit) const {
    std::vector<std::vector<int64_t>> along;
    std::vector<int64_t> counts;
    const size_t first = window.size() - rank_;
    for (size_t axis = first; axis < window.size(); ++axis) {
      along.push_back(Covered(axis, axis - first, window[axis]));
      counts.push_back(std::ssize(along.back()));
    }
    std::vector<int64_t> element(window.begin(), window.end());
    ForEachIndex(counts, [&](Index taps) {
      int64_t position = 0;
      for (size_t i = 0; i < rank_; ++i) {
        element[first + i] = along[i][taps[i]];
        position = (position * image_.shape[first + i]) + element[first + i];
      }
      visit(element, position);
    });
  }

 private:
  std::vector<int64_t> Covered(size_t axis, size_t number,
                               int64_t window) const {
    const int64_t size = image_.shape[axis];
    const int64_t count = pooled_.shape[axis];
    int64_t begin = window * size / count;
    int64_t end = (((window + 1) * size) + count - 1) / count;
    int64_t step = 1;
    if (!windows_.empty()) {
      const Window& each = windows_[number];
      begin = Value(each.stride * window - each.padding);
      end = begin + Value(each.Span());
      step = Value(each.dilation);
    }
    std::vector<int64_t> covered;
    for (int64_t at = begin; at < std::min(end, size); at += step) {
      if (at >= 0) covered.push_back(at);
    }
    return covered;
  }
  int64_t Value(const Expr& expr) const {
    return expr.Evaluate(symbols_).value_or(0);
  }

  absl::Span<const int64_t> symbols_;
  const Array& image_;
  const Array& pooled_;
  std::vector<Window> windows_;  // None if they are adaptive.
  size_t rank_;
};

absl::Status EvaluateSumPool(EvaluateContext& call) {
  const Array& x = call.array("x");
  const Pooling pooling(call, x, call.result());
  ForEachIndex(call.result().shape, [&](Index window) {
    double sum = 0;
    pooling.ForEachElement(window, [&](Index element, int64_t) {
      sum += x.Get(element).ToDouble();
    });
    call.result().Set(window, Scalar::FromDouble(sum));
  });
  return absl::OkStatus();
}

bool Beats(Scalar value, Scalar peak) {
  if (!IsFloat(value.dtype())) return value.ToInt() > peak.ToInt();
  return value.ToDouble() > peak.ToDouble() || std::isnan(value.ToDouble());
}

absl::Status EvaluateMaxPool(EvaluateContext& call) {
  const Array& x = call.array("x");
  const Pooling pooling(call, x, call.result());
  ForEachIndex(call.result().shape, [&](Index window) {
    Scalar peak = Scalar::Lowest(x.dtype);
    int64_t chosen = -1;
    pooling.ForEachElement(window, [&](Index element, int64_t position) {
      if (chosen >= 0 && !Beats(x.Get(element), peak)) return;
      peak = x.Get(element);
      chosen = position;
    });
    call.result(0).Set(window, peak);
    call.result(1).Set(window, Scalar::FromInt(chosen));
  });
  return absl::OkStatus();
}

absl::Status EvaluateUnpool(EvaluateContext& call) {
  const Array& x = call.array("x");
  const Array& result = call.result();
  const Argument& chosen = call.statement["positions"];
  const auto place = [&](Index index) {
    return (result.Address(index) - result.base) / ByteSize(result.dtype);
  };
  int64_t count = 1;
  for (const int64_t size : result.shape) count *= size;
  std::vector<double> sums(count);
  const Pooling pooling(call, result, x);
  ForEachIndex(x.shape, [&](Index window) {
    pooling.ForEachElement(window, [&](Index element, int64_t position) {
      if (chosen.is_none() || call.Read(chosen, window).ToInt() == position) {
        sums[place(element)] += x.Get(window).ToDouble();
      }
    });
  });
  ForEachIndex(result.shape, [&](Index index) {
    result.Set(index, Scalar::FromDouble(sums[place(index)]));
  });
  return absl::OkStatus();
}

}  // namespace

std::vector<OpDef> PoolOps() {
  using enum Parameter::Kind;
  const Argument none = Argument::List();
  const std::vector<Parameter> parameters = {{"x"},
                                             {"window", kIntegers, none},
                                             {"stride", kIntegers, none},
                                             {"padding", kIntegers, none},
                                             {"dilation", kIntegers, none},
                                             {"size", kIntegers, none}};
  std::vector<Parameter> with_positions = parameters;
  with_positions.push_back({"positions", kTensor, Argument()});
  return {
      {"sum_pool",
       "The sum of each window over the last axes of `x`. `size` gives the "
       "number of windows, by default those that fit. Without `window`, number "
       "i of n covers an axis of length L from `floor(i L / n)` up to "
       "`ceil((i + 1) L / n)`.",
       OpKind::kPool, parameters, InferSumPool, EvaluateSumPool},
      {"max_pool",
       "As `sum_pool`, but gives the greatest element, and then its row-major "
       "position over the pooled axes: that of the last NaN, or else the first "
       "of equals, or -1 in a window of padding alone.",
       OpKind::kPool, parameters, InferMaxPool, EvaluateMaxPool,
       ScalarOp::kMax},
      {"unpool",
       "The gradient of `sum_pool` for an image of `size`; or, with "
       "`positions`, that of `max_pool`.",
       OpKind::kPool, with_positions, InferUnpool, EvaluateUnpool},
  };
}

}  // namespace sirocco
