// The windows that convolutions and pools slide along an axis.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "symbolic/graph.h"

namespace sirocco {

class InferContext;

// Tap t of window i lies at i * stride + t * dilation - padding.
struct Window {
  Expr taps = 1;
  Expr stride = 1;
  Expr padding = 0;
  Expr dilation = 1;

  Expr Span() const { return (taps - 1) * dilation + 1; }
  // How many fit in an axis of `size`, padded at both ends.
  Expr CountIn(const Expr& size) const {
    return FloorDiv(size + padding * 2 - Span(), stride) + 1;
  }
  // The least size that holds `count` of them.
  Expr SizeFor(const Expr& count) const {
    return (count - 1) * stride + Span() - padding * 2;
  }
};

// One for each of `taps`, from the statement's stride, padding and dilation.
std::vector<Window> WindowsOf(const Statement& statement,
                              absl::Span<const Expr> taps);
// The same, after checking those lists and "size".
absl::StatusOr<std::vector<Window>> InferWindows(InferContext& call,
                                                 absl::Span<const Expr> taps);

// The three convolution ops each work out one of these tensors from the others.
struct ConvolutionTensors {
  Tensor image;
  Tensor filter;
  Tensor response;
};
ConvolutionTensors TensorsOfConvolution(const Statement& statement);

}  // namespace sirocco
