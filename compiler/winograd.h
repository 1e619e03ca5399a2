// Winograd's method for 3x3 filters: a tile of outputs takes one product per
// input pixel, not nine per output. It rounds more than plain sums do, and
// spreads an infinity over its tile, so only fixed filters get it.
#pragma once

#include "compiler/images.h"
#include "compiler/step_writer.h"

namespace sirocco {

// The side of the best tile for a response [N, K, P, Q] of an image with
// `channels`, or 0 if plain sums are quicker.
int WinogradSide(const Shape& response, const Expr& channels);

// The response of an f32 convolution with no groups, strides or dilation.
class WinogradResponse {
 public:
  // Adds the steps. The padding is positive.
  WinogradResponse(StepWriter& writer, const View& image, const View& filter,
                   const Shape& response, const Margin& padding, int side);

  NodeId Load(KernelBuilder& kernel, const Position& at) const;

 private:
  StepWriter& writer_;
  int side_;
  View tiles_;  // [side, side, N, rows of tiles, columns of tiles, K]
};

}  // namespace sirocco
