// Strided layouts: where a tensor's elements lie in its storage.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "symbolic/dtype.h"
#include "symbolic/expr.h"

namespace sirocco {

using Shape = std::vector<Expr>;

inline constexpr int kMaxRank = 16;

// NumPy's orders. In C order the last axis varies fastest, in F order the
// first, and A is F for a layout that is contiguous in F order alone.
enum class ElementOrder : uint8_t { kC, kF, kA };

// A half-open range of addresses.
struct AddressRange {
  Expr begin;
  Expr end;
};

struct ContiguousRuns;

// Strides and offset count elements, and a stride may have any sign. What may
// fail, such as indexing, is in layout_views.h.
struct Layout {
  Shape shape;
  std::vector<Expr> strides;
  Expr offset;

  static Layout RowMajor(Shape shape);
  // Row-major, or column-major for kF.
  static Layout Contiguous(Shape shape, ElementOrder order);
  // No gaps, with the axes nested as in `order`, outermost first.
  static Layout Dense(Shape shape, absl::Span<const int> order);

  int rank() const { return static_cast<int>(shape.size()); }
  Expr ElementCount() const { return Product(shape); }
  // Whether some size is the constant 0.
  bool IsEmpty() const;
  Expr Address(absl::Span<const Expr> index) const;
  // The least address, and one past the greatest. Both are 0 if there are no
  // elements.
  Expr Begin() const;
  Expr End() const;
  // From the first byte of the lowest element to the end of the highest.
  AddressRange ByteExtent(int64_t item_size) const;
  // The same elements, with offset and strides in bytes.
  Layout InBytes(int64_t item_size) const;
  // Whether it provably is so; kA takes either order. Axes of size 1 do not
  // count, and a layout with no elements is contiguous in both orders.
  bool IsContiguous(ElementOrder order) const;
  // One run if contiguous, one per row if the last axis is dense, and otherwise
  // one per element.
  ContiguousRuns Runs() const;
  // The same elements with the axes in the opposite order.
  Layout Transposed() const;
  // The axes from the longest step to the shortest, by the symbols' hints.
  std::vector<int> StrideOrder() const;
  // Whether the elements provably fill the addresses from `offset` on, each
  // once, in some order of the axes.
  bool IsDense() const { return DenseOrder().has_value(); }
  // That order, outermost first, without the axes of size 1.
  std::optional<std::vector<int>> DenseOrder() const;
  // The inverse of Address, for a dense layout and an address inside it.
  std::vector<Expr> IndexAt(const Expr& address) const;
  // The same elements in row-major order under another shape of equal count,
  // unless that would need a copy.
  std::optional<Layout> Reshaped(const Shape& target) const;
  // The layout seen as `target`, to which it must broadcast: missing axes, and
  // those whose size is the constant 1, get stride 0.
  Layout BroadcastTo(const Shape& target) const;

  friend bool operator==(const Layout&, const Layout&) = default;
};

// Each address of `starts` begins `length` adjacent elements.
struct ContiguousRuns {
  Layout starts;
  Expr length;
};

// "[s0,8]"
std::string ToString(absl::Span<const Expr> list);

struct TensorType {
  DType dtype = DType::kF32;
  DeviceId device;
  Layout layout;

  const Shape& shape() const { return layout.shape; }
  int rank() const { return layout.rank(); }
  // "f32[s0,8]", followed by the strides, offset and device where they are not
  // row-major, 0 and the CPU.
  std::string ToString() const;

  friend bool operator==(const TensorType&, const TensorType&) = default;
};

}  // namespace sirocco
