// Reads a kernel that says that it is a convolution as a call of cuDNN.
#include <algorithm>

#include "kernels/cuda/contraction_staging.h"
#include "kernels/cuda/matmul.h"

namespace sirocco::cuda_contraction {
namespace {

// By Convolution::Array.
std::optional<std::array<CudaOperand, 3>> FindArrays(const Kernel& kernel) {
  std::array<CudaOperand, 3> memory;
  const Convolution::Array result = kernel.convolution->result;
  memory[result].buffer = kernel.stores[0].buffer;
  const std::array operands = {
      result == Convolution::kImage ? Convolution::kResponse
                                    : Convolution::kImage,
      result == Convolution::kFilter ? Convolution::kResponse
                                     : Convolution::kFilter};
  for (int i = 0; i < std::ssize(operands); ++i) {
    const std::vector<NodeId> loads = LoadsOf(kernel, {OperandOf(kernel, i)});
    if (loads.size() != 1) return std::nullopt;
    memory[operands[i]].buffer = kernel.nodes[loads[0]].buffer;
  }
  return memory;
}

// A transposed convolution may ask for an image that has other windows.
bool IsWithinCudnn(const CudaConvolution& call) {
  const auto& [image, filter, response] = call.shapes;
  for (int i = 0; i < 2; ++i) {
    const int64_t room = image[2 + i] + (2 * call.padding[i]) -
                         (call.dilation[i] * (filter[2 + i] - 1)) - 1;
    if (room < 0 || response[2 + i] != (room / call.stride[i]) + 1)
      return false;
  }
  return std::ranges::all_of(call.shapes, [](const auto& shape) {
    return std::ranges::min(shape) > 0;
  });
}

}  // namespace

std::vector<Method> ConvolutionMethods(const Study& study) {
  const Kernel& kernel = *study.kernel;
  const auto memory = FindArrays(kernel);
  if (!memory) return {};
  const CudaConvolution known = {
      .dtype = kernel.nodes[OperandOf(kernel, 0)].dtype,
      .result = kernel.convolution->result,
      .memory = *memory,
      .tf32 = kernel.tf32};
  const auto call_at = [known, described = *kernel.convolution](
                           Symbols symbols) -> std::optional<CudaCommand> {
    CudaConvolution call = known;
    const auto evaluate = [&](const std::vector<Expr>& exprs, auto& values) {
      std::ranges::transform(exprs, values.begin(), [&](const Expr& expr) {
        return SizeAt(expr, symbols);
      });
    };
    for (size_t i = 0; i < call.shapes.size(); ++i) {
      evaluate(described.shapes[i], call.shapes[i]);
    }
    evaluate(described.stride, call.stride);
    evaluate(described.padding, call.padding);
    evaluate(described.dilation, call.dilation);
    if (!IsWithinCudnn(call)) return std::nullopt;
    return call;
  };
  return {Staging(study, "cudnn").Finish(call_at)};
}

}  // namespace sirocco::cuda_contraction
