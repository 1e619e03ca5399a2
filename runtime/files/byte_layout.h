// Where a tensor's elements lie, for layouts that may come from a file.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "symbolic/tensor_ref.h"

namespace sirocco {

inline constexpr int64_t kMaxTensorBytes = int64_t{1} << 56;

// Counts an empty axis as 1, so that strides cannot overflow either.
bool IsTooLarge(absl::Span<const int64_t> shape, DType dtype);
// Of a shape that is not too large.
int64_t CountBytes(absl::Span<const int64_t> shape, DType dtype);

// The bytes that a layout reaches, counted from its first element.
struct ByteRange {
  int64_t begin = 0;
  int64_t end = 0;
};
// Nothing if the layout is malformed or its addresses overflow.
std::optional<ByteRange> BytesReached(const TensorRef& tensor);
std::vector<int64_t> RowMajorStrides(absl::Span<const int64_t> shape);
bool IsRowMajor(const TensorRef& tensor);

}  // namespace sirocco
