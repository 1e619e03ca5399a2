// NumPy's views of a layout. In each, `call` words the errors and takes the
// facts about symbolic sizes that cannot be proved. A layout that is given must
// have passed RequireValidLayout; then nothing here overflows.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "symbolic/layout.h"
#include "symbolic/op_contexts.h"

namespace sirocco {

// Python's start:stop:step. A symbolic field counts as negative only if it
// provably is, and otherwise must not be.
struct AxisSlice {
  std::optional<Expr> start;
  std::optional<Expr> stop;
  Expr step = 1;
};
// An integer drops its axis.
using AxisIndex = std::variant<AxisSlice, Expr>;

// x[indices...]. The axes after the last index stay whole.
absl::StatusOr<Layout> Indexed(InferContext& call, const Layout& x,
                               absl::Span<const AxisIndex> indices);

struct Reshaping {
  // Over the source's storage or, if `needs_copy`, over a contiguous copy.
  Layout layout;
  bool needs_copy = false;
  ContiguousRuns source_runs;
};

// One size may be -1.
absl::StatusOr<Reshaping> Reshape(InferContext& call, const Layout& x,
                                  Shape shape, ElementOrder order);
// Unlike a reshape to one axis, it is a view only of a contiguous layout.
Reshaping Ravel(const Layout& x, ElementOrder order);
// Drops `axes`, which count from the front, or else every axis of size 1.
absl::StatusOr<Reshaping> Squeeze(InferContext& call, const Layout& x,
                                  const std::optional<std::vector<int>>& axes);

// A negative `axis` counts from the back of the result.
absl::StatusOr<Layout> Unsqueeze(InferContext& call, Layout x,
                                 const Expr& axis);
Layout Permute(const Layout& x, absl::Span<const int> axes);

}  // namespace sirocco
