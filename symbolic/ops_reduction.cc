// Ops that work on rows: the elements along some axes, taken together.
#include <algorithm>
#include <cmath>

#include "symbolic/op_contexts.h"

namespace sirocco {
namespace {

bool Contains(const std::vector<int>& axes, int axis) {
  return std::find(axes.begin(), axes.end(), axis) != axes.end();
}

TensorType ReducedType(InferContext& call, DType dtype, bool keeps_axes) {
  const std::vector<int> axes = call.statement().axes();
  const TensorType& x = call.type("x");
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!Contains(axes, axis)) {
      shape.push_back(x.shape()[axis]);
    } else if (keeps_axes) {
      shape.emplace_back(1);
    }
  }
  return call.NewType(dtype, shape);
}

Inferred Reduced(InferContext& call, DType dtype) {
  return {{ReducedType(call, dtype, call.statement().Get<bool>("keepdim"))}};
}

absl::Status RequireNumbers(InferContext& call) {
  if (call.type("x").dtype != DType::kBool) return absl::OkStatus();
  return call.Error("not defined for bool; cast it to an integer first");
}

Inferred InferSum(InferContext& call) {
  SIROCCO_RETURN_IF_ERROR(RequireNumbers(call));
  return Reduced(call, call.type("x").dtype);
}

template <bool kGivesPosition>
Inferred InferExtreme(InferContext& call) {
  const TensorType& x = call.type("x");
  const auto* may_be_empty =
      call.statement()["allow_empty"].template As<bool>();
  for (const int axis : call.statement().axes()) {
    if (may_be_empty != nullptr && *may_be_empty) break;
    SIROCCO_RETURN_IF_ERROR(call.RequireAtMost(
        1, x.shape()[axis], absl::StrCat("axis ", axis, " must not be empty"),
        absl::StatusCode::kOutOfRange));
  }
  return Reduced(call, kGivesPosition ? DType::kI64 : x.dtype);
}

Inferred InferMoment(InferContext& call) {
  SIROCCO_RETURN_IF_ERROR(call.RequireFloat(call.type("x")));
  return Reduced(call, call.type("x").dtype);
}

Inferred InferScan(InferContext& call) {
  SIROCCO_RETURN_IF_ERROR(RequireNumbers(call));
  return {{call.NewType(call.type("x").dtype, call.type("x").shape())}};
}

template <int kStatistics>
Inferred InferNormalized(InferContext& call) {
  const TensorType& x = call.type("x");
  SIROCCO_RETURN_IF_ERROR(call.RequireFloat(x));
  for (const absl::string_view parameter : {"weight", "bias"}) {
    if (const auto* type = call.TypeIfTensor(call.statement()[parameter])) {
      SIROCCO_RETURN_IF_ERROR(call.RequireFloat(*type));
      SIROCCO_RETURN_IF_ERROR(
          call.RequireBroadcastsTo(type->shape(), x.shape()));
    }
  }
  std::vector<TensorType> types(1 + kStatistics,
                                ReducedType(call, ComputeType(x.dtype), true));
  types[0] = call.NewType(x.dtype, x.shape());
  return types;
}

struct Row {
  std::vector<int64_t> result_index;  // Of its reduction.
  std::vector<std::vector<int64_t>> indices;
  std::vector<Scalar> values;  // Floats are widened to f64.

  // The sum of term(x) over the row.
  double Sum(absl::FunctionRef<double(double)> term) const {
    long double sum = 0;
    for (const Scalar value : values) sum += term(value.ToDouble());
    return static_cast<double>(sum);
  }
  double count() const { return static_cast<double>(values.size()); }
  double Mean() const {
    return Sum([](double x) { return x; }) / count();
  }
  double SquaresAround(double center) const {
    return Sum([&](double x) { return (x - center) * (x - center); });
  }
};

absl::Status ForEachRow(EvaluateContext& call,
                        absl::FunctionRef<void(const Row&)> visit) {
  const Array& x = call.array("x");
  const std::vector<int> axes = call.statement.axes();
  const bool* keeps_axes = call.statement["keepdim"].As<bool>();
  std::vector<int64_t> across = x.shape;
  std::vector<int64_t> along(x.shape.size(), 1);
  for (const int axis : axes) std::swap(across[axis], along[axis]);
  ForEachIndex(across, [&](Index start) {
    Row row;
    for (int axis = 0; axis < std::ssize(start); ++axis) {
      if (keeps_axes == nullptr || *keeps_axes || !Contains(axes, axis)) {
        row.result_index.push_back(start[axis]);
      }
    }
    ForEachIndex(along, [&](Index step) {
      auto& index = row.indices.emplace_back(start.begin(), start.end());
      for (const int axis : axes) index[axis] = step[axis];
      row.values.push_back(
          x.Get(index).Cast(IsFloat(x.dtype) ? DType::kF64 : x.dtype));
    });
    visit(row);
  });
  return absl::OkStatus();
}

void SetReal(const Array& array, Index index, double value) {
  array.Set(index, Scalar::FromDouble(value));
}

absl::Status EvaluateFold(EvaluateContext& call) {
  const OpDef& op = *call.statement.op;
  const Array& result = call.result();
  return ForEachRow(call, [&](const Row& row) {
    if (op.kind == OpKind::kReduce && op.scalar_op == ScalarOp::kAdd &&
        IsFloat(result.dtype)) {
      return SetReal(result, row.result_index,
                     row.Sum([](double x) { return x; }));
    }
    Scalar total = ReductionIdentity(
        op.scalar_op, IsFloat(result.dtype) ? DType::kF64 : result.dtype);
    for (size_t i = 0; i < row.values.size(); ++i) {
      total = Def(op.scalar_op).reference({total, row.values[i]});
      if (op.kind == OpKind::kScan) result.Set(row.indices[i], total);
    }
    if (op.kind == OpKind::kReduce) result.Set(row.result_index, total);
  });
}

absl::Status EvaluatePosition(EvaluateContext& call) {
  const ScalarOpDef& extreme = Def(call.statement.op->scalar_op);
  return ForEachRow(call, [&](const Row& row) {
    int64_t best = 0;
    for (int64_t i = 1; i < std::ssize(row.values); ++i) {
      // The reference keeps its first operand on a tie or if that is NaN.
      const Scalar held = row.values[best];
      if (extreme.reference({held, row.values[i]}) != held) best = i;
    }
    call.result().Set(row.result_index, Scalar::FromInt(best));
  });
}

absl::Status EvaluateMean(EvaluateContext& call) {
  return ForEachRow(call, [&](const Row& row) {
    SetReal(call.result(), row.result_index, row.Mean());
  });
}

absl::Status EvaluateVariance(EvaluateContext& call) {
  const double correction = call.statement.Get<double>("correction");
  return ForEachRow(call, [&](const Row& row) {
    SetReal(call.result(), row.result_index,
            row.SquaresAround(row.Mean()) /
                std::max(row.count() - correction, 0.0));
  });
}

template <bool kLogarithm>
absl::Status EvaluateSoftmax(EvaluateContext& call) {
  const bool is_safe = !kLogarithm && call.statement.Get<bool>("safe");
  return ForEachRow(call, [&](const Row& row) {
    Scalar largest = Scalar::Lowest(DType::kF64);
    for (const Scalar x : row.values) {
      largest = Def(ScalarOp::kMax).reference({largest, x});
    }
    const double peak = largest.ToDouble();
    const double total = row.Sum([&](double x) { return std::exp(x - peak); });
    for (size_t i = 0; i < row.values.size(); ++i) {
      const double x = row.values[i].ToDouble() - peak;
      const double y = kLogarithm ? x - std::log(total) : std::exp(x) / total;
      SetReal(call.result(), row.indices[i],
              is_safe && peak == -INFINITY ? 0 : y);
    }
  });
}

template <bool kCentered>
absl::Status EvaluateNorm(EvaluateContext& call) {
  const double eps = call.statement.Get<double>("eps");
  return ForEachRow(call, [&](const Row& row) {
    const double mean = kCentered ? row.Mean() : 0;
    const double scale =
        1 / std::sqrt(row.SquaresAround(mean) / row.count() + eps);
    for (size_t i = 0; i < row.values.size(); ++i) {
      const Index index = row.indices[i];
      SetReal(call.result(), index,
              (row.values[i].ToDouble() - mean) * scale *
                      call.ReadOr("weight", index, 1) +
                  call.ReadOr("bias", index, -0.0));
    }
    if (kCentered) SetReal(call.result(1), row.result_index, mean);
    SetReal(call.result(kCentered ? 2 : 1), row.result_index, scale);
  });
}

}  // namespace

std::vector<OpDef> ReductionOps() {
  using enum Parameter::Kind;
  using enum ScalarOp;
  using enum OpKind;
  const Parameter x = {"x"};
  const Parameter axis = {"axis", kAxis};
  const Parameter axes = {"axes", kAxes};
  const Parameter keepdim = {"keepdim", kFlag, false};
  const Parameter eps = {"eps", kReal};
  const Parameter weight = {"weight", kTensor, Argument()};
  const Parameter bias = {"bias", kTensor, Argument()};
  return {
      {"sum",
       "The sum over `axes`, in the dtype of `x`.",
       kReduce,
       {x, axes, keepdim},
       InferSum,
       EvaluateFold,
       kAdd},
      {"prod",
       "The product over `axes`, in the dtype of `x`.",
       kReduce,
       {x, axes, keepdim},
       InferSum,
       EvaluateFold,
       kMul},
      {"amin",
       "The least element over `axes`. NaN wins.",
       kReduce,
       {x, axes, keepdim},
       InferExtreme<false>,
       EvaluateFold,
       kMin},
      {"amax",
       "The greatest element over `axes`. NaN wins. With `allow_empty`, that "
       "of none is the least value of the dtype.",
       kReduce,
       {x, axes, keepdim, {"allow_empty", Parameter::kFlag, false}},
       InferExtreme<false>,
       EvaluateFold,
       kMax},
      {"cumsum",
       "The running sum along `axis`.",
       kScan,
       {x, axis},
       InferScan,
       EvaluateFold,
       kAdd},
      {"cumprod",
       "The running product along `axis`.",
       kScan,
       {x, axis},
       InferScan,
       EvaluateFold,
       kMul},
      {"argmin",
       "The position of the first least element. NaN wins.",
       kComposite,
       {x, axis, keepdim},
       InferExtreme<true>,
       EvaluatePosition,
       kMin},
      {"argmax",
       "The position of the first greatest element. NaN wins.",
       kComposite,
       {x, axis, keepdim},
       InferExtreme<true>,
       EvaluatePosition,
       kMax},
      {"mean",
       "The mean over `axes`.",
       kComposite,
       {x, axes, keepdim},
       InferMoment,
       EvaluateMean},
      {"variance",
       "The sum of squared deviations, over the count less `correction`.",
       kComposite,
       {x, axes, {"correction", kReal, 0.0}, keepdim},
       InferMoment,
       EvaluateVariance},
      {"softmax",
       "`exp(x) / sum(exp(x))`. With `safe`, a row of -inf gives zeros.",
       kComposite,
       {x, axis, {"safe", kFlag, false}},
       InferNormalized<0>,
       EvaluateSoftmax<false>},
      {"log_softmax",
       "The logarithm of `softmax`.",
       kComposite,
       {x, axis},
       InferNormalized<0>,
       EvaluateSoftmax<true>},
      {"layer_norm",
       "Gives the result, then the mean and 1 / deviation in the compute type "
       "with `axes` kept. `weight` and `bias` broadcast to `x` and may have "
       "any float dtype.",
       kComposite,
       {x, axes, eps, weight, bias},
       InferNormalized<2>,
       EvaluateNorm<true>},
      {"rms_norm",
       "Gives `x / sqrt(mean(x * x) + eps) * weight`, then 1 / that root.",
       kComposite,
       {x, axes, eps, weight},
       InferNormalized<1>,
       EvaluateNorm<false>},
  };
}

}  // namespace sirocco
