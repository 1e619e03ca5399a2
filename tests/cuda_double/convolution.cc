// The double's stand-in for cuDNN's convolution and its gradients.
#include <algorithm>
#include <vector>

#include "symbolic/interpreter.h"
#include "tests/cuda_double/cudnn.h"

namespace sirocco::cuda_double {
namespace {

using Shape = CudaConvolution::Shape;

bool ShapesAgree(const CudaConvolution& call) {
  const auto& [image, filter, response] = call.shapes;
  for (const Shape& shape : call.shapes) {
    if (std::ranges::min(shape) <= 0) return false;
  }
  for (int i = 0; i < 2; ++i) {
    const int64_t room = image[2 + i] + (2 * call.padding[i]) -
                         (call.dilation[i] * (filter[2 + i] - 1)) - 1;
    if (call.stride[i] <= 0 || call.dilation[i] <= 0 || call.padding[i] < 0 ||
        room < 0 || response[2 + i] != (room / call.stride[i]) + 1) {
      return false;
    }
  }
  return image[0] == response[0] && filter[0] == response[1] &&
         image[1] % filter[1] == 0 && filter[0] % (image[1] / filter[1]) == 0;
}

int64_t Flat(const Shape& shape, const Shape& index) {
  int64_t flat = 0;
  for (size_t i = 0; i < shape.size(); ++i) flat = (flat * shape[i]) + index[i];
  return flat;
}

// The result is the sum of products of the other two arrays' values.
std::vector<double> Convolve(const CudaConvolution& call,
                             CudnnProblem::Values values) {
  std::ranges::fill(values[call.result], 0);
  const Shape& image = call.shapes[Convolution::kImage];
  const Shape& filter = call.shapes[Convolution::kFilter];
  const Shape& response = call.shapes[Convolution::kResponse];
  const int64_t outputs_per_group = filter[0] / (image[1] / filter[1]);
  const auto add = [&](absl::Span<const int64_t> at) {
    const Shape weight = {at[1], at[4], at[5], at[6]};
    Shape pixel = {at[0], (at[1] / outputs_per_group * filter[1]) + at[4]};
    for (int i = 0; i < 2; ++i) {
      pixel[2 + i] = (at[2 + i] * call.stride[i]) +
                     (weight[2 + i] * call.dilation[i]) - call.padding[i];
      if (pixel[2 + i] < 0 || pixel[2 + i] >= image[2 + i]) return;
    }
    const std::array elements = {
        &values[0][Flat(image, pixel)], &values[1][Flat(filter, weight)],
        &values[2][Flat(response, {at[0], at[1], at[2], at[3]})]};
    *elements[call.result] +=
        *elements[(call.result + 1) % 3] * *elements[(call.result + 2) % 3];
  };
  ForEachIndex({response[0], response[1], response[2], response[3], filter[1],
                filter[2], filter[3]},
               add);
  return values[call.result];
}

}  // namespace

CudnnProblem ConvolutionProblem(const CudaConvolution& convolution) {
  CudnnProblem problem = {.name = "convolution",
                          .shapes_agree = ShapesAgree(convolution),
                          .result = convolution.result,
                          .compute = std::bind_front(Convolve, convolution),
                          .counter = &CudaDoubleCounters::convolutions_run};
  for (const Shape& shape : convolution.shapes) {
    problem.arrays.push_back(
        {0, convolution.dtype, shape, CudaConvolution::StridesOf(shape)});
  }
  return problem;
}

}  // namespace sirocco::cuda_double
