#include "tools/cli/arrays.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <numeric>
#include <utility>

namespace sirocco::cli {
namespace {

// Copies what lies at `from` along the axes from `axis` on. Gives the new end.
char* Gather(const DLTensor& tensor, int axis, const char* from, char* to) {
  const int64_t width = tensor.dtype.bits / 8;
  if (axis == tensor.ndim) return std::copy_n(from, width, to);
  if (axis == tensor.ndim - 1 && tensor.strides[axis] == 1) {
    return std::copy_n(from, tensor.shape[axis] * width, to);
  }
  for (int64_t i = 0; i < tensor.shape[axis]; ++i) {
    to = Gather(tensor, axis + 1, from + i * tensor.strides[axis] * width, to);
  }
  return to;
}

}  // namespace

Array MakeArray(DLDataType dtype, std::vector<int64_t> shape,
                std::vector<char> bytes) {
  struct Parts {
    std::vector<int64_t> strides;
    std::vector<int64_t> shape;
    std::vector<char> bytes;
  };
  const auto parts = std::make_shared<Parts>(
      Parts{RowMajorStrides(shape), std::move(shape), std::move(bytes)});
  return Array({.data = parts->bytes.data(),
                .device = kCpu,
                .ndim = static_cast<int32_t>(parts->shape.size()),
                .dtype = dtype,
                .shape = parts->shape.data(),
                .strides = parts->strides.data()},
               parts);
}

std::vector<char> RowMajorBytes(const DLTensor& tensor) {
  std::vector<char> bytes(ElementCount(ShapeOf(tensor)) *
                          (tensor.dtype.bits / 8));
  if (!bytes.empty()) {
    Gather(tensor, 0,
           static_cast<const char*>(tensor.data) + tensor.byte_offset,
           bytes.data());
  }
  return bytes;
}

std::vector<int64_t> RowMajorStrides(std::span<const int64_t> shape) {
  std::vector<int64_t> strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

int64_t ElementCount(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1},
                         std::multiplies());
}

std::span<const int64_t> ShapeOf(const DLTensor& tensor) {
  return {tensor.shape, static_cast<size_t>(tensor.ndim)};
}

std::string JoinSizes(std::span<const int64_t> sizes) {
  std::string text;
  for (const int64_t size : sizes) {
    if (!text.empty()) text += ", ";
    text += std::to_string(size);
  }
  return text;
}

}  // namespace sirocco::cli
