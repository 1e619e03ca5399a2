#include "symbolic/layout_views.h"

#include <algorithm>

namespace sirocco {
namespace {

// Past the end of every axis, yet safe to add to a size. Hosts say "to the end"
// with the greatest integer.
constexpr int64_t kFar = int64_t{1} << 61;

Expr Saturated(const Expr& value) {
  return value.constant() ? std::clamp(value.offset(), -kFar, kFar) : value;
}

// A negative position counts from the end.
absl::StatusOr<Expr> FromFront(InferContext& call, const Expr& position,
                               const Expr& size) {
  if (position.constant() ? position.offset() < 0 : ProvablyLess(position, 0)) {
    return Saturated(position) + size;
  }
  SIROCCO_RETURN_IF_ERROR(call.RequireAtMost(
      0, Saturated(position), "a position must not change its sign"));
  return Saturated(position);
}

absl::Status Select(InferContext& call, const Expr& index, const Expr& size,
                    const Expr& stride, Layout& result) {
  SIROCCO_ASSIGN_OR_RETURN(const Expr position, FromFront(call, index, size));
  for (const auto& [low, high] : {std::pair<Expr, Expr>(0, position),
                                  std::pair<Expr, Expr>(position, size - 1)}) {
    SIROCCO_RETURN_IF_ERROR(call.RequireAtMost(
        low, high, "the index is out of range", absl::StatusCode::kOutOfRange));
  }
  if (Magnitude(position) * Magnitude(stride) > kMaxMagnitude) {
    return call.Error("the addresses overflow");
  }
  result.offset += position * stride;
  return absl::OkStatus();
}

// One end of a slice, kept between `first` and `first + size`.
absl::StatusOr<Expr> Clamp(InferContext& call, const Expr& end,
                           const Expr& first, const Expr& size) {
  if (Saturated(end) == kFar) return first + size;
  if (Saturated(end) == -kFar) return first;
  SIROCCO_ASSIGN_OR_RETURN(const Expr position, FromFront(call, end, size));
  return Min(Max(position, first), first + size);
}

absl::Status Slice(InferContext& call, const AxisSlice& slice, const Expr& size,
                   const Expr& stride, Layout& result) {
  Expr step = Saturated(slice.step);
  if (step == 0) return call.Error("a slice's step must not be 0");
  const int sign = ProvablyLess(step, 0) ? -1 : 1;
  SIROCCO_RETURN_IF_ERROR(call.RequireAtMost(
      1, step * sign, "a slice's step must not change its sign"));
  // Going backwards, a slice stops at -1 to take in position 0.
  const Expr first = sign < 0 ? -1 : 0;
  SIROCCO_ASSIGN_OR_RETURN(
      const Expr start,
      Clamp(call, slice.start.value_or(-sign * kFar), first, size));
  SIROCCO_ASSIGN_OR_RETURN(
      const Expr stop,
      Clamp(call, slice.stop.value_or(sign * kFar), first, size));
  const Expr length = CeilDiv(Max((stop - start) * sign, 0), step * sign);
  const auto overflows = [&](const Expr& steps) {
    return Magnitude(steps) * Magnitude(stride) > kMaxMagnitude;
  };
  // A step that is never taken may have any size.
  if (length == 0 || (length == 1 && overflows(step))) step = 1;
  if (overflows(step) || (length != 0 && overflows(start))) {
    return call.Error("the addresses overflow");
  }
  if (length != 0) result.offset += start * stride;
  result.shape.push_back(length);
  result.strides.push_back(stride * step);
  return absl::OkStatus();
}

// Fills in a size of -1.
absl::Status CompleteShape(InferContext& call, const Layout& x, Shape& shape) {
  if (std::ranges::count(shape, -1) > 1) {
    return call.Error("shape ", ToString(shape), " has more than one -1");
  }
  Shape known = shape;
  std::ranges::replace(known, Expr(-1), Expr(1));
  SIROCCO_RETURN_IF_ERROR(call.RequireValidShape(known));
  const Expr count = x.ElementCount();
  const Expr known_count = Product(known);
  const auto unknown = std::ranges::find(shape, -1);
  if (unknown == shape.end() && known_count == count) return absl::OkStatus();
  const std::string problem =
      absl::StrCat("shape ", ToString(shape), " must hold the elements of ",
                   ToString(x.shape));
  if (unknown != shape.end()) {
    SIROCCO_RETURN_IF_ERROR(call.RequireAtMost(1, known_count, problem));
    *unknown = FloorDiv(count, known_count);
  }
  return call.RequireEqual(Product(shape), count, problem);
}

ElementOrder Resolve(ElementOrder order, const Layout& x) {
  if (order != ElementOrder::kA) return order;
  return x.IsContiguous(ElementOrder::kF) && !x.IsContiguous(ElementOrder::kC)
             ? ElementOrder::kF
             : ElementOrder::kC;
}

}  // namespace

absl::StatusOr<Layout> Indexed(InferContext& call, const Layout& x,
                               absl::Span<const AxisIndex> indices) {
  if (indices.size() > x.shape.size()) {
    return call.Error("got ", indices.size(), " indices for ", x.rank(),
                      " axes");
  }
  Layout result{.offset = x.offset};
  for (size_t axis = 0; axis < x.shape.size(); ++axis) {
    const AxisIndex index = axis < indices.size() ? indices[axis] : AxisSlice();
    const Expr& size = x.shape[axis];
    const auto* slice = std::get_if<AxisSlice>(&index);
    SIROCCO_RETURN_IF_ERROR(
        slice != nullptr ? Slice(call, *slice, size, x.strides[axis], result)
                         : Select(call, std::get<Expr>(index), size,
                                  x.strides[axis], result));
    if (Magnitude(result.offset) > kMaxMagnitude) {
      return call.Error("the addresses overflow");
    }
  }
  return result;
}

absl::StatusOr<Reshaping> Reshape(InferContext& call, const Layout& x,
                                  Shape shape, ElementOrder order) {
  SIROCCO_RETURN_IF_ERROR(CompleteShape(call, x, shape));
  order = Resolve(order, x);
  std::optional<Layout> view;
  if (order == ElementOrder::kC) {
    view = x.Reshaped(shape);
  } else {
    view = x.Transposed().Reshaped({shape.rbegin(), shape.rend()});
    if (view) view = view->Transposed();
  }
  if (view) return Reshaping{*std::move(view), false, x.Runs()};
  return Reshaping{Layout::Contiguous(std::move(shape), order), true, x.Runs()};
}

Reshaping Ravel(const Layout& x, ElementOrder order) {
  const bool is_view = x.IsContiguous(order);
  return {
      {{x.ElementCount()}, {1}, is_view ? x.offset : 0}, !is_view, x.Runs()};
}

absl::StatusOr<Reshaping> Squeeze(InferContext& call, const Layout& x,
                                  const std::optional<std::vector<int>>& axes) {
  std::vector<int> kept;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr& size = x.shape[axis];
    if (axes ? std::ranges::count(*axes, axis) != 0 : size == 1) {
      SIROCCO_RETURN_IF_ERROR(
          call.RequireEqual(size, 1, "a squeezed axis must have size 1"));
      continue;
    }
    kept.push_back(axis);
    if (axes) continue;
    SIROCCO_RETURN_IF_ERROR(
        call.RequireAtMost(1, Max(size - 1, 1 - size),
                           "a symbolic size that is kept must not be 1"));
  }
  return Reshaping{Permute(x, kept), false, x.Runs()};
}

absl::StatusOr<Layout> Unsqueeze(InferContext& call, Layout x,
                                 const Expr& axis) {
  const int64_t places = x.rank() + 1;
  int64_t place = axis.constant().value_or(places);
  if (place < -places || place >= places) {
    return call.Error("got axis ", axis.ToString(), "; expected ", -places,
                      " <= axis < ", places);
  }
  if (place < 0) place += places;
  const Expr stride = place < x.rank() ? x.shape[place] * x.strides[place] : 1;
  x.shape.insert(x.shape.begin() + place, 1);
  x.strides.insert(x.strides.begin() + place, stride);
  return x;
}

Layout Permute(const Layout& x, absl::Span<const int> axes) {
  Layout result{.offset = x.offset};
  for (const int axis : axes) {
    result.shape.push_back(x.shape[axis]);
    result.strides.push_back(x.strides[axis]);
  }
  return result;
}

}  // namespace sirocco
