// Moves tiles of operands into shared memory, and tiles of results out of it.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/cuda/contraction_function.h"

namespace sirocco::cuda_contraction {

// A row-major tile in shared memory, in the type of the sums. Its sides are
// multiples of 8, and its elements a multiple of the block's threads.
struct Tile {
  int row_axis = 0;
  int column_axis = 0;
  int rows = 0;
  int columns = 0;
  int pitch = 0;
  int offset = 0;  // Elements into the block's shared array.
  // If set, each group of so many rows orders its 16-byte pieces differently,
  // so that eight groups can read one column with no bank conflict. The pitch
  // is then a multiple of 128 bytes.
  int swizzled_rows = 0;

  int end() const { return offset + (rows * pitch); }
  // What the columns of `row` are xored with.
  Value Swizzle(Value row, DType dtype) const;
  Value At(Value shared, Value row, Value column) const;
};

// A tile, and the operand that fills it.
struct OperandTile {
  OperandTile(const Study& study, NodeId operand, const Tile& tile,
              int threads);

  NodeId operand;
  Tile tile;
  RunForm form;
};

// Runs of shared memory, which are aligned to their size or to 16 bytes.
Value LoadShared(Value pointer, int lanes);
void WriteShared(Value pointer, Value run);

// Fills the tiles that start at `origin`, with zeros outside the domain. No
// extent may be 0. The caller places the barriers.
void LoadTiles(LoopFunction& function, int threads, Value shared,
               absl::Span<const OperandTile* const> tiles, const Axes& origin);

// Runs the epilogue on a tile of results over m and n.
void StoreTile(LoopFunction& function, int threads, Value shared,
               const Tile& tile, const RunForm& form, const Axes& origin);

}  // namespace sirocco::cuda_contraction
