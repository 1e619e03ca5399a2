#include "runtime/overlap.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"

namespace sirocco {

void ForEachOverlap(absl::Span<const CallArgument> arguments,
                    absl::FunctionRef<void(int, int)> visit) {
  struct Extent {
    uintptr_t begin;
    uintptr_t end;
    int position;
  };
  absl::InlinedVector<Extent, 16> extents;
  for (int position = 0; position < std::ssize(arguments); ++position) {
    const TensorRef& tensor = arguments[position].tensor;
    if (!arguments[position].is_tensor ||
        std::ranges::find(tensor.shape, 0) != tensor.shape.end()) {
      continue;
    }
    const int64_t item = ByteSize(tensor.dtype);
    const auto first = reinterpret_cast<uintptr_t>(tensor.data);
    Extent extent{first, first + item, position};
    for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      const int64_t reach = (tensor.shape[axis] - 1) * tensor.strides[axis];
      (reach < 0 ? extent.begin : extent.end) += reach * item;
    }
    extents.push_back(extent);
  }
  std::ranges::sort(extents, {}, &Extent::begin);
  for (const auto* a = extents.begin(); a != extents.end(); ++a) {
    for (const auto* b = a + 1; b != extents.end() && b->begin < a->end; ++b) {
      visit(a->position, b->position);
    }
  }
}

}  // namespace sirocco
