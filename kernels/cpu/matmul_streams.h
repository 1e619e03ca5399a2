// Products of a few packed rows with a wide operand, which is read just where
// it lies and in the order of its memory, since bandwidth sets their speed.
#pragma once

#include "kernels/cpu/matmul_blocks.h"

namespace sirocco {

// products[i][j] = the sum over k of few[i][k] times `node` at (j, k).
struct StreamedProduct {
  // At most this many rows of `few` share one pass over the operand.
  static constexpr int kMostRows = 4;

  Matrix few;  // Padded with zeros to whole vectors.
  AxisRange rows;
  NodeId node = kNoNode;
  AxisRange wide;
  AxisRange depth;
  // Needs room for a multiple of kMostRows rows, each of whole cache lines.
  Matrix products;
  bool is_cached = false;  // Whether other code has just read the operand.
};

void EmitStreamedProduct(const BlockEmitter& blocks,
                         const StreamedProduct& product);

// Adds `count` elements to as many sums, rounded up to whole vectors.
void AddTo(const BlockEmitter& blocks, Value sums, Value addends, Value count);

// Whether the product is made of dot products, as `node` does not run along the
// wide axis. Otherwise it is a sum of scaled rows.
bool StreamsDots(const Kernel& kernel, NodeId node, int wide_axis,
                 int depth_axis);

}  // namespace sirocco
