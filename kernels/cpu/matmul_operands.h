// Two more ways for a register tile to read an operand where it lies.
#pragma once

#include <optional>

#include "compiler/kernel.h"
#include "kernels/cpu/matmul_blocks.h"

namespace sirocco {

// A load whose address is a function of m plus a function of k, as with the
// windows of a convolution. Two small tables then stand in for a packed copy.
struct WindowedOperand {
  // Nothing if the first operand is not such a load, or has even strides.
  static std::optional<WindowedOperand> Find(const Kernel& kernel);

  int buffer;
  Expr row_offset;
  Expr depth_offset;
};

// A second operand that is already cut into whole panels, each [k][width].
struct PackedOperand {
  static std::optional<PackedOperand> Find(const Kernel& kernel, int width);

  // The row at `k` of the panel that starts at `n`.
  Value At(const BlockEmitter& blocks, Value n, Value k) const;

  int buffer;
  Expr start;
  int width;
};

}  // namespace sirocco
