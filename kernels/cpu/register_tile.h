// The inner loops of every matrix product: a few rows, broadcast one element at
// a time, times a packed panel that is a few vectors wide, summed in registers.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/code_builder.h"
#include "kernels/cpu/cpu_kernel.h"
#include "symbolic/expr.h"

namespace sirocco {

inline constexpr int kCacheLineBytes = 64;

// Each serves numbers in a plan, and values in generated code.
template <typename T, typename Step>
T StepsToCover(T count, Step step) {
  return (count + step - 1) / step;
}
template <typename T, typename Step>
T RoundUpTo(T count, Step step) {
  return StepsToCover(count, step) * step;
}

// Rows of adjacent elements in memory.
struct Matrix {
  Value data;
  Value stride;

  Value At(Value row, const Operand& column) const {
    return data.code->Offset(data, row * stride + column);
  }
  Matrix From(Value row, const Operand& column) const {
    return {.data = At(row, column), .stride = stride};
  }
};

// Asks for a line to be brought to a level of cache. Any address will do.
void EmitPrefetch(Value pointer, int level = 2, bool to_write = false);

// Walks over a matrix in small steps, so that fetching it from memory is spread
// evenly under the arithmetic on another.
class Prefetcher {
 public:
  // Covers the matrix in about `steps` steps, if a line a step is enough.
  Prefetcher(const Matrix& matrix, Value rows, Value columns, Value steps);
  void Step() const;

 private:
  Variable position_;  // In bytes, as if the rows were adjacent.
  Variable row_;       // With 32 bits of fraction.
  Value start_;
  Value position_step_;
  Value row_step_;
  Value gap_;
};

// sums[r][c] = the sum over k of rows[r * row_stride + k * depth_stride] times
// panel[k][c].
struct PanelProduct {
  Value rows;
  Value row_stride;
  Value depth_stride;
  // Tables of i64 that may stand in for the two products.
  Value row_offsets;
  Value depth_offsets;
  Value row_count;
  Value first_row;  // If set, the rows before it are done already.
  Value panel;
  int panel_stride = 0;  // Or 0, for dense rows of `width`.
  Value width;           // As TileSet::ForEachPanel gives it.
  Value depth;
  int64_t depth_multiple = 1;  // A known factor of `depth`.
  // Needs TileSet::kRows spare rows, which receive arbitrary values.
  Matrix sums;
  bool accumulate = false;
  // Stepped `prefetches` times in each turn of a tile's loop. Only then is the
  // loop unrolled, to spread that cost: by itself unrolling gains nothing.
  const Prefetcher* prefetcher = nullptr;
  int prefetches = 1;
  // If set, `depth` counts pairs of the values that `rows` points to, and each
  // element of the panel holds a pair. Those of bf16 go to this machine's
  // AddPairProducts. Those of f32 pass for an f64, and leave a pair of sums.
  const CpuMachine* pairs = nullptr;
  // Lines that will soon be written, which each tile fetches for its rows.
  struct Destination {
    Value data;
    Value row_offsets;
  };
  std::vector<Destination> destinations;
};

// The shapes of tile that one product needs, given what is known of its sizes.
class TileSet {
 public:
  static constexpr int kRows = 6;
  static constexpr int kShortRows = 4;
  // Whole tiles of either height fill this many rows.
  static constexpr int kStripRows = 12;

  // The columns are taken in blocks that are multiples of panel_width(), or,
  // with `one_block`, all at once.
  TileSet(const CpuMachine& machine, DType dtype, const Expr& rows,
          const Expr& columns, bool one_block = false);

  static int PanelWidth(const CpuMachine& machine, DType dtype);
  int panel_width() const { return vectors_ * lanes_; }
  // No panel is narrower, however few its columns.
  int least_width() const { return widths_.front() * lanes_; }
  // About how many turns of an unrolled loop make this many multiplications.
  Value Turns(Value products) const;
  // The lines to prefetch in each turn to keep up with an operand that meets
  // `rows` rows. The fewer those are, the faster it is used up.
  int PrefetchesPerTurn(int64_t rows, int element_bytes) const;

  // Cuts `columns` into panels, whose widths are whole vectors.
  void ForEachPanel(
      Value columns,
      absl::FunctionRef<void(Value start, Value width)> body) const;
  void Multiply(const PanelProduct& product) const;
  // The first kRows rows alone, for a panel of the regular width that is filled
  // on the way. The wait for `source` then hides under the arithmetic.
  using PanelSource = absl::FunctionRef<Value(Value k, int column)>;
  void FillAndMultiply(const PanelProduct& product, PanelSource source) const;

 private:
  int ProductsPerTurn() const { return kRows * panel_width() * unroll_; }
  void MultiplyAtWidth(const PanelProduct& product, int vectors) const;
  void EmitTile(const PanelProduct& product, Value first_row, int rows,
                int vectors) const;

  int lanes_;
  int vectors_;              // In a regular panel.
  int unroll_;               // The steps along k in one turn.
  std::vector<int> widths_;  // In vectors, ascending.
  bool short_tiles_;
};

}  // namespace sirocco
