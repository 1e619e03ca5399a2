// Convolution and its two gradients. All three sum the same products.
#include <algorithm>
#include <array>

#include "symbolic/op_contexts.h"
#include "symbolic/windows.h"

namespace sirocco {
namespace {

constexpr absl::string_view kTransposed = "transposed_convolution";
constexpr absl::string_view kWeightGradient = "convolution_weight_gradient";
// The axes that windows slide along follow those of batch and channels.
constexpr int kLeadingAxes = 2;

absl::Span<const Expr> Planar(const Shape& shape) {
  return absl::MakeConstSpan(shape).subspan(kLeadingAxes);
}

absl::Status CheckOperands(InferContext& call, const TensorType& a,
                           const TensorType& b) {
  SIROCCO_RETURN_IF_ERROR(call.RequireFloat(a));
  SIROCCO_RETURN_IF_ERROR(call.RequireSameDType(a, b));
  if (a.rank() != b.rank() || a.rank() < 3 || a.rank() > 4) {
    return call.Error("got ", a.ToString(), " and ", b.ToString(),
                      "; expected both to have 3 axes, or 4");
  }
  for (const char* name : {"stride", "padding", "dilation"}) {
    for (const Expr& step : call.statement().GetList<Expr>(name)) {
      if (!step.constant()) return call.Error(name, " must be constant");
    }
  }
  return call.RequireAtMost(1, call.statement().Get<Expr>("groups"),
                            "groups must be positive");
}

absl::Status RequireGroupsDivide(InferContext& call, const Expr& channels) {
  return call.RequireEqual(Mod(channels, call.statement().Get<Expr>("groups")),
                           0, "groups must divide the channels");
}

absl::Status RequireWindowsFit(InferContext& call,
                               absl::Span<const Window> windows,
                               const Shape& image, const Shape& response) {
  for (size_t i = 0; i < windows.size(); ++i) {
    const Expr& size = Planar(image)[i];
    SIROCCO_RETURN_IF_ERROR(
        call.RequireAtMost(1, size, "an image must not be empty"));
    SIROCCO_RETURN_IF_ERROR(
        call.RequireAtMost(windows[i].Span(), size + windows[i].padding * 2,
                           "the window must fit in the padded image"));
    SIROCCO_RETURN_IF_ERROR(
        call.RequireEqual(Planar(response)[i], windows[i].CountIn(size),
                          "a size must be the number of windows"));
  }
  return absl::OkStatus();
}

// Appends "size", or else what `usual` gives for each axis of x.
Shape WithSizes(const InferContext& call, Shape shape,
                absl::Span<const Window> windows,
                Expr (Window::*usual)(const Expr&) const) {
  const Shape given = call.statement().GetList<Expr>("size");
  for (size_t i = 0; i < windows.size(); ++i) {
    shape.push_back(given.empty()
                        ? (windows[i].*usual)(Planar(call.type("x").shape())[i])
                        : given[i]);
  }
  return shape;
}

Inferred WithBias(InferContext& call, const Shape& shape) {
  SIROCCO_RETURN_IF_ERROR(call.RequireValidShape(shape));
  if (const TensorType* bias = call.TypeIfTensor(call.statement()["bias"])) {
    SIROCCO_RETURN_IF_ERROR(call.RequireFloat(*bias));
    if (bias->rank() != 1) {
      return call.Error("got a bias ", bias->ToString(), "; expected 1 axis");
    }
    SIROCCO_RETURN_IF_ERROR(call.RequireEqual(
        bias->shape()[0], shape[1], "the bias must have a value per channel"));
  }
  return {{call.NewType(call.type("x").dtype, shape)}};
}

Inferred InferConvolution(InferContext& call) {
  SIROCCO_RETURN_IF_ERROR(
      CheckOperands(call, call.type("x"), call.type("weight")));
  const Shape& image = call.type("x").shape();
  const Shape& filter = call.type("weight").shape();
  SIROCCO_ASSIGN_OR_RETURN(const auto windows,
                           InferWindows(call, Planar(filter)));
  SIROCCO_RETURN_IF_ERROR(RequireGroupsDivide(call, filter[0]));
  SIROCCO_RETURN_IF_ERROR(call.RequireEqual(
      image[1], filter[1] * call.statement().Get<Expr>("groups"),
      "x must have the channels that the weight takes"));
  const Shape response =
      WithSizes(call, {image[0], filter[0]}, windows, &Window::CountIn);
  SIROCCO_RETURN_IF_ERROR(RequireWindowsFit(call, windows, image, response));
  return WithBias(call, response);
}

Inferred InferTransposed(InferContext& call) {
  SIROCCO_RETURN_IF_ERROR(
      CheckOperands(call, call.type("x"), call.type("weight")));
  const Shape& response = call.type("x").shape();
  const Shape& filter = call.type("weight").shape();
  SIROCCO_ASSIGN_OR_RETURN(const auto windows,
                           InferWindows(call, Planar(filter)));
  SIROCCO_RETURN_IF_ERROR(RequireGroupsDivide(call, filter[0]));
  SIROCCO_RETURN_IF_ERROR(
      call.RequireEqual(response[1], filter[0],
                        "x must have the channels that the weight takes"));
  for (const Expr& size : Planar(response)) {
    SIROCCO_RETURN_IF_ERROR(
        call.RequireAtMost(1, size, "an image must not be empty"));
  }
  const Expr channels = filter[1] * call.statement().Get<Expr>("groups");
  return WithBias(call, WithSizes(call, {response[0], channels}, windows,
                                  &Window::SizeFor));
}

Inferred InferWeightGradient(InferContext& call) {
  SIROCCO_RETURN_IF_ERROR(
      CheckOperands(call, call.type("x"), call.type("gradient")));
  const Shape& image = call.type("x").shape();
  const Shape& response = call.type("gradient").shape();
  Shape filter = call.statement().GetList<Expr>("size");
  if (filter.size() != Planar(image).size()) {
    return call.Error("size has ", filter.size(), " entries; expected ",
                      Planar(image).size());
  }
  SIROCCO_ASSIGN_OR_RETURN(const auto windows, InferWindows(call, filter));
  SIROCCO_RETURN_IF_ERROR(RequireGroupsDivide(call, image[1]));
  SIROCCO_RETURN_IF_ERROR(RequireGroupsDivide(call, response[1]));
  SIROCCO_RETURN_IF_ERROR(call.RequireEqual(
      image[0], response[0], "x and the gradient must have one batch size"));
  SIROCCO_RETURN_IF_ERROR(RequireWindowsFit(call, windows, image, response));
  const Expr& groups = call.statement().Get<Expr>("groups");
  filter.insert(filter.begin(), {response[1], FloorDiv(image[1], groups)});
  return WithBias(call, filter);
}

// Given an element of the image, one of the filter and one of the response.
using ProductVisitor = absl::FunctionRef<void(const std::array<Index, 3>&)>;

void ForEachProduct(const EvaluateContext& call,
                    const std::array<const Array*, 3>& arrays,
                    ProductVisitor visit) {
  const auto& [image, filter, response] = arrays;
  const auto windows = WindowsOf(
      call.statement,
      Shape(filter->shape.begin() + kLeadingAxes, filter->shape.end()));
  const int64_t outputs_per_group =
      filter->shape[0] /
      NumberOf(call.statement["groups"], call.symbols).ToInt();
  std::vector<int64_t> read(image->shape.size());
  std::vector<int64_t> weight(read.size());
  ForEachIndex(response->shape, [&](Index written) {
    ForEachIndex(Index(filter->shape).subspan(1), [&](Index tap) {
      weight[0] = written[1];
      std::ranges::copy(tap, weight.begin() + 1);
      read[0] = written[0];
      read[1] = (written[1] / outputs_per_group * filter->shape[1]) + tap[0];
      for (size_t axis = kLeadingAxes; axis < read.size(); ++axis) {
        const Window& window = windows[axis - kLeadingAxes];
        read[axis] = (written[axis] * window.stride.offset()) +
                     (weight[axis] * window.dilation.offset()) -
                     window.padding.offset();
        if (read[axis] < 0 || read[axis] >= image->shape[axis]) return;
      }
      visit({read, weight, written});
    });
  });
}

absl::Status EvaluateConvolution(EvaluateContext& call) {
  const auto [image, filter, response] = TensorsOfConvolution(call.statement);
  const std::array arrays = {&call.arrays[image.id], &call.arrays[filter.id],
                             &call.arrays[response.id]};
  const Array& result = call.result();
  const auto place = [&](Index index) {
    return (result.Address(index) - result.base) / ByteSize(result.dtype);
  };
  int64_t count = 1;
  for (const int64_t size : result.shape) count *= size;
  std::vector<long double> sums(count);
  ForEachProduct(call, arrays, [&](const std::array<Index, 3>& indices) {
    double product = 1;
    int64_t target = 0;
    for (size_t i = 0; i < arrays.size(); ++i) {
      if (arrays[i] == &result) {
        target = place(indices[i]);
      } else {
        product *= arrays[i]->Get(indices[i]).ToDouble();
      }
    }
    sums[target] += product;
  });
  ForEachIndex(result.shape, [&](Index index) {
    result.Set(index,
               Scalar::FromDouble(static_cast<double>(sums[place(index)]) +
                                  call.ReadOr("bias", {index[1]}, 0)));
  });
  return absl::OkStatus();
}

std::vector<Parameter> Parameters(std::vector<Parameter> first,
                                  bool has_size = false) {
  using enum Parameter::Kind;
  const Argument none = Argument::List();
  first.insert(first.end(), {{"stride", kIntegers, none},
                             {"padding", kIntegers, none},
                             {"dilation", kIntegers, none},
                             {"groups", kInteger, 1}});
  if (!has_size) first.push_back({"size", kIntegers, none});
  first.push_back({"tf32", kFlag, false});
  return first;
}

}  // namespace

ConvolutionTensors TensorsOfConvolution(const Statement& statement) {
  const Tensor x = statement.Get<Tensor>("x");
  const Tensor result = statement.results[0];
  if (statement.op->name == kWeightGradient) {
    return {x, result, statement.Get<Tensor>("gradient")};
  }
  const Tensor weight = statement.Get<Tensor>("weight");
  if (statement.op->name == kTransposed) return {result, weight, x};
  return {x, weight, result};
}

std::vector<OpDef> ConvolutionOps() {
  const Parameter bias = {"bias", Parameter::kTensor, Argument()};
  return {
      {"convolution",
       "Floats `[N, C, H, W]` correlated with `[K, C / groups, R, S]`, plus "
       "`bias` `[K]`; or the same without H and R. Each list has an entry per "
       "axis of the image, or none. `size` may restate the result's sizes. "
       "Whether the padding's zeros meet a weight that is not finite is left "
       "open.",
       OpKind::kConvolution, Parameters({{"x"}, {"weight"}, bias}),
       InferConvolution, EvaluateConvolution},
      {kTransposed,
       "The gradient of `convolution` for its image, of `size`, given `x` for "
       "its result; plus `bias` `[C]`.",
       OpKind::kConvolution, Parameters({{"x"}, {"weight"}, bias}),
       InferTransposed, EvaluateConvolution},
      {kWeightGradient,
       "The gradient of `convolution` for a weight with windows of `size`.",
       OpKind::kConvolution,
       Parameters({{"x"}, {"gradient"}, {"size", Parameter::kIntegers}},
                  /*has_size=*/true),
       InferWeightGradient, EvaluateConvolution},
  };
}

}  // namespace sirocco
