// Copies of images, [N, C, H, W], in the layouts that convolutions read.
#pragma once

#include <array>

#include "compiler/step_writer.h"

namespace sirocco {

Layout ChannelsLast(Shape shape);

// A staged temporary like `image`, dense with its channels last.
View StageLike(StepWriter& writer, const View& image, DType dtype);
// The same, filled.
View StageImage(StepWriter& writer, const View& image, DType dtype);

// How many rows and columns of zeros lie on one side of an image.
using Margin = std::array<Expr, 2>;
// A copy of `image` amid zeros, which may have gaps. The interior is a step of
// its own, so it can become the epilogue of what makes the image.
View PadImage(StepWriter& writer, const View& image, DType dtype,
              const Margin& before, const Margin& after);

}  // namespace sirocco
