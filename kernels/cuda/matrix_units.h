// Half-precision products on a GPU's matrix units, fed straight from memory.
//
// A warp multiplies 16 rows by 8 columns. Its threads form 8 quads. Quad q
// loads rows q and q + 8 of the left side and column q of the right, and its
// member t gets columns 2t and 2t + 1 of those rows of the result. The order of
// the terms of a sum is free, so each member simply loads a run of them from
// both sides.
#pragma once

#include "kernels/cuda/contraction_function.h"

namespace sirocco::cuda_contraction {

inline constexpr int kUnitRows = 16;
inline constexpr int kUnitColumns = 8;
inline constexpr int kQuadThreads = 4;
inline constexpr int kUnitRun = 8;
inline constexpr int kUnitDepth = kQuadThreads * kUnitRun;

struct UnitThread {
  explicit UnitThread(LoopFunction& function);
  Value warp;
  Value quad;
  Value member;
};

// Whether both operands of the main node's first product are halves.
bool HasHalfOperands(const Kernel& kernel);

// Adds to four f32 `sums`: two of the upper row and two of the lower. The
// operands are runs of 4 or 8 halves. Every thread of the warp must reach it.
Value MultiplyRuns(LoopFunction& function, Value upper, Value lower,
                   Value column, Value sums);

// About how long `blocks` take that each read `bytes` from the L2 cache.
double MicrosecondsToRead(const CudaMachine& machine, int64_t blocks,
                          double bytes);

}  // namespace sirocco::cuda_contraction
