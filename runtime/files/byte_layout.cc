#include "runtime/files/byte_layout.h"

#include <algorithm>
#include <cmath>

#include "symbolic/layout.h"

namespace sirocco {

bool IsTooLarge(absl::Span<const int64_t> shape, DType dtype) {
  double bytes = ByteSize(dtype);
  for (const int64_t size : shape) bytes *= std::max<double>(size, 1);
  return bytes > kMaxTensorBytes;
}

int64_t CountBytes(absl::Span<const int64_t> shape, DType dtype) {
  int64_t bytes = ByteSize(dtype);
  for (const int64_t size : shape) bytes *= size;
  return bytes;
}

std::optional<ByteRange> BytesReached(const TensorRef& tensor) {
  const auto shape = tensor.shape;
  if (shape.size() > kMaxRank || shape.size() != tensor.strides.size() ||
      std::ranges::any_of(shape, [](int64_t size) { return size < 0; }) ||
      IsTooLarge(shape, tensor.dtype)) {
    return std::nullopt;
  }
  if (CountBytes(shape, tensor.dtype) == 0) return ByteRange();
  const int item = ByteSize(tensor.dtype);
  ByteRange range = {0, item};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t steps = (shape[axis] - 1) * item;
    const int64_t stride = tensor.strides[axis];
    if (std::fabs(static_cast<double>(steps) * stride) > kMaxTensorBytes) {
      return std::nullopt;
    }
    (stride < 0 ? range.begin : range.end) += steps * stride;
  }
  return range;
}

std::vector<int64_t> RowMajorStrides(absl::Span<const int64_t> shape) {
  std::vector<int64_t> strides(shape.size());
  int64_t step = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = step;
    step *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

bool IsRowMajor(const TensorRef& tensor) {
  const std::vector<int64_t> strides = RowMajorStrides(tensor.shape);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != strides[axis]) {
      return false;
    }
  }
  return true;
}

}  // namespace sirocco
