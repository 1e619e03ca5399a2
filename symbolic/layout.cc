#include "symbolic/layout.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace sirocco {

Layout Layout::RowMajor(Shape shape) {
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  return Dense(std::move(shape), order);
}

Layout Layout::Contiguous(Shape shape, ElementOrder order) {
  if (order != ElementOrder::kF) return RowMajor(std::move(shape));
  std::ranges::reverse(shape);
  return RowMajor(std::move(shape)).Transposed();
}

Layout Layout::Dense(Shape shape, absl::Span<const int> order) {
  Layout layout{.shape = std::move(shape)};
  layout.strides.resize(layout.shape.size());
  Expr stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    layout.strides[*axis] = stride;
    if (layout.shape[*axis] != 0) stride *= layout.shape[*axis];
  }
  return layout;
}

bool Layout::IsEmpty() const {
  return std::find(shape.begin(), shape.end(), 0) != shape.end();
}

Expr Layout::Address(absl::Span<const Expr> index) const {
  Expr address = offset;
  for (int axis = 0; axis < rank(); ++axis) {
    address += index[axis] * strides[axis];
  }
  return address;
}

Expr Layout::Begin() const {
  Expr least = offset;
  for (int axis = 0; axis < rank(); ++axis) {
    least += (shape[axis] - 1) * Min(strides[axis], 0);
  }
  return least == 0 ? 0 : least * Min(ElementCount(), 1);
}

Expr Layout::End() const {
  if (offset == 0 && IsDense()) return ElementCount();
  Expr greatest = offset;
  for (int axis = 0; axis < rank(); ++axis) {
    greatest += (shape[axis] - 1) * Max(strides[axis], 0);
  }
  return (greatest + 1) * Min(ElementCount(), 1);
}

AddressRange Layout::ByteExtent(int64_t item_size) const {
  return {Begin() * item_size, End() * item_size};
}

Layout Layout::InBytes(int64_t item_size) const {
  Layout bytes{shape, strides, offset * item_size};
  for (Expr& stride : bytes.strides) stride *= item_size;
  return bytes;
}

bool Layout::IsContiguous(ElementOrder order) const {
  if (order == ElementOrder::kA) {
    return IsContiguous(ElementOrder::kC) || IsContiguous(ElementOrder::kF);
  }
  const std::optional<std::vector<int>> nesting = DenseOrder();
  if (!nesting || IsEmpty()) return nesting.has_value();
  return order == ElementOrder::kC
             ? std::is_sorted(nesting->begin(), nesting->end())
             : std::is_sorted(nesting->rbegin(), nesting->rend());
}

ContiguousRuns Layout::Runs() const {
  if (IsContiguous(ElementOrder::kA)) {
    return {{.offset = offset}, ElementCount()};
  }
  ContiguousRuns runs{*this, 1};
  int inner = rank() - 1;
  while (shape[inner] == 1) --inner;
  if (strides[inner] == 1) std::swap(runs.starts.shape[inner], runs.length);
  return runs;
}

Layout Layout::Transposed() const {
  return {{shape.rbegin(), shape.rend()},
          {strides.rbegin(), strides.rend()},
          offset};
}

std::vector<int> Layout::StrideOrder() const {
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) {
    return std::fabs(strides[a].Hint()) > std::fabs(strides[b].Hint());
  });
  return order;
}

std::optional<std::vector<int>> Layout::DenseOrder() const {
  std::vector<int> pending;
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] != 1) pending.push_back(axis);
  }
  if (IsEmpty()) return pending;
  std::vector<int> order;
  Expr expected = 1;
  while (!pending.empty()) {
    const auto next = std::find_if(pending.begin(), pending.end(), [&](int a) {
      return strides[a] == expected;
    });
    if (next == pending.end()) return std::nullopt;
    order.insert(order.begin(), *next);
    expected *= shape[*next];
    pending.erase(next);
  }
  return order;
}

std::vector<Expr> Layout::IndexAt(const Expr& address) const {
  std::vector<Expr> index(shape.size());
  const Expr distance = address - offset;
  bool is_outermost = true;
  for (const int axis : DenseOrder().value_or(std::vector<int>())) {
    const Expr steps = FloorDiv(distance, strides[axis]);
    index[axis] = is_outermost ? steps : Mod(steps, shape[axis]);
    is_outermost = false;
  }
  return index;
}

std::optional<Layout> Layout::Reshaped(const Shape& target) const {
  Layout result = RowMajor(target);
  result.offset = offset;
  if (IsEmpty()) return result;
  // Stretches of axes that are evenly spaced, innermost first.
  struct Run {
    Expr size;
    Expr stride;
  };
  std::vector<Run> runs;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    if (runs.empty() ||
        strides[axis] != runs.back().size * runs.back().stride) {
      runs.push_back({1, strides[axis]});
    }
    runs.back().size *= shape[axis];
  }
  if (runs.empty()) return result;
  size_t run = 0;
  Expr covered = 1;
  for (int axis = result.rank() - 1; axis >= 0; --axis) {
    if (covered == runs[run].size && run + 1 < runs.size()) {
      ++run;
      covered = 1;
    }
    result.strides[axis] = runs[run].stride * covered;
    covered *= target[axis];
  }
  if (run + 1 < runs.size()) return std::nullopt;
  return result;
}

Layout Layout::BroadcastTo(const Shape& target) const {
  Layout wide{target, std::vector<Expr>(target.size()), offset};
  const size_t added = target.size() - shape.size();
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] != 1) wide.strides[added + axis] = strides[axis];
  }
  return wide;
}

std::string ToString(absl::Span<const Expr> list) {
  const auto format = [](std::string* text, const Expr& expr) {
    text->append(expr.ToString());
  };
  return absl::StrCat("[", absl::StrJoin(list, ",", format), "]");
}

std::string TensorType::ToString() const {
  std::string text = absl::StrCat(Name(dtype), sirocco::ToString(shape()));
  const Layout plain = Layout::RowMajor(shape());
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape()[axis] == 1 || layout.strides[axis] == plain.strides[axis]) {
      continue;
    }
    absl::StrAppend(&text, " strides", sirocco::ToString(layout.strides));
    break;
  }
  if (layout.offset != 0) {
    absl::StrAppend(&text, " offset[", layout.offset.ToString(), "]");
  }
  if (device.kind != DeviceId::kCpu) {
    absl::StrAppend(&text, " ", device.ToString());
  }
  return text;
}

}  // namespace sirocco
