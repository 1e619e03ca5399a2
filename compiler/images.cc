#include "compiler/images.h"

namespace sirocco {
namespace {

// With fewer, a transposing copy would have no vectors to work with.
constexpr int64_t kFewChannels = 8;

// Pixels whose distance is a large power of two compete for a few cache sets.
Expr Pitch(const Expr& channels, DType dtype) {
  constexpr int kAwkwardBytes = 512;
  constexpr int kLineBytes = 64;
  const bool is_awkward = Mod(channels * ByteSize(dtype), kAwkwardBytes) == 0;
  return channels + (is_awkward ? kLineBytes / ByteSize(dtype) : 0);
}

// One kernel walks the border's pixels in row-major order.
void ClearBorder(StepWriter& writer, const View& padded, const Shape& image,
                 const Margin& before) {
  const Shape& shape = padded.layout.shape;
  KernelBuilder kernel(
      Kernel::kLoops,
      {shape[0], shape[2] * shape[3] - image[2] * image[3], shape[1]});
  const Expr number = kernel.Axis(1);
  const Expr since_first = number - before[0] * shape[3] - before[1];
  const Expr between_rows = shape[3] - image[3];
  const Expr rows_passed =
      between_rows == 0 ? (since_first + 1) * image[2]
                        : FloorDiv(since_first + between_rows, between_rows);
  const Expr pixel = number + Min(Max(rows_passed, 0), image[2]) * image[3];
  writer.Finish(kernel, padded, {kernel.Axis(0), kernel.Axis(2), 0, pixel},
                {.value = kernel.Index(0)});
}

}  // namespace

Layout ChannelsLast(Shape shape) {
  return Layout::Dense(std::move(shape), {0, 2, 3, 1});
}

View StageLike(StepWriter& writer, const View& image, DType dtype) {
  return writer.Stage(
      {dtype, writer.TypeOf(image).device, ChannelsLast(image.layout.shape)});
}

View StageImage(StepWriter& writer, const View& image, DType dtype) {
  View staged = StageLike(writer, image, dtype);
  writer.Copy(image, staged);
  return staged;
}

View PadImage(StepWriter& writer, const View& image, DType dtype,
              const Margin& before, const Margin& after) {
  const Shape& shape = image.layout.shape;
  const Shape grown = {shape[0], Pitch(shape[1], dtype),
                       before[0] + shape[2] + after[0],
                       before[1] + shape[3] + after[1]};
  if (grown[2] == shape[2] && grown[3] == shape[3]) {
    return StageImage(writer, image, dtype);
  }
  View padded =
      writer.Stage({dtype, writer.TypeOf(image).device,
                    shape[1].Hint() < kFewChannels ? Layout::RowMajor(grown)
                                                   : ChannelsLast(grown)});
  padded.layout.shape[1] = shape[1];
  const Expr corner = padded.layout.Address({0, 0, before[0], before[1]});
  writer.Copy(image, {padded.buffer, {shape, padded.layout.strides, corner}});
  ClearBorder(writer, padded, shape, before);
  return padded;
}

}  // namespace sirocco
