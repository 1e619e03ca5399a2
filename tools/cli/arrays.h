// Tensors in CPU memory, whatever their dtype.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "sirocco/cpp/array.h"

namespace sirocco::cli {

// `bytes` holds the elements in row-major order.
Array MakeArray(DLDataType dtype, std::vector<int64_t> shape,
                std::vector<char> bytes);
// The elements end to end, in row-major order.
std::vector<char> RowMajorBytes(const DLTensor& tensor);

std::vector<int64_t> RowMajorStrides(std::span<const int64_t> shape);
int64_t ElementCount(std::span<const int64_t> shape);
std::span<const int64_t> ShapeOf(const DLTensor& tensor);
// "2, 3"
std::string JoinSizes(std::span<const int64_t> sizes);

}  // namespace sirocco::cli
