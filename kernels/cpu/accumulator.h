// Running results of reductions and scans.
#pragma once

#include <vector>

#include "kernels/body_emitter.h"

namespace sirocco {

// The most values that are added one after another in a float's own precision.
// A longer sum is cut into blocks, whose sums go to a precise Accumulator.
inline constexpr int kSumBlock = 16;

// Combines vectors lane by lane, starting from the identity.
class Accumulator {
 public:
  // Its state takes at most this many bytes per lane.
  static constexpr int kStateBytes = 16;

  // The error of a `precise` sum does not grow with its length: f32 is summed
  // in f64, and f64 with Kahan's compensation.
  Accumulator(const KernelFrame& frame, const Node& node, int lanes,
              bool precise = false);

  // `value` may be narrower, or wider by a power of two. The lanes that are off
  // in `mask` do not count.
  void Add(Value value, Value mask = {}) const;
  Value Lanes() const;
  // All lanes combined.
  Value Total() const;

  // The state in memory, for the lanes from `position` of `capacity`.
  void Save(Value memory, int capacity, Value position) const;
  void Restore(Value memory, int capacity, Value position) const;

 private:
  Value Combine(Value total, Value value) const;
  Value ToOwnWidth(Value value) const;
  void AddCompensated(Value value) const;
  Value StatePointer(Value memory, int capacity, Value position,
                     int part) const;

  const KernelFrame* frame_;
  ScalarOp op_;
  DType dtype_;
  DType state_dtype_;
  int lanes_;
  std::vector<Variable> state_;  // The total, and perhaps its compensation.
};

// The running value of a kScan node. Like eager PyTorch, it carries f32 in f64.
class Scanner {
 public:
  // Lanes are neighbours in one scan if `along_lanes`, and else separate scans.
  Scanner(const KernelFrame& frame, const Node& node, int lanes,
          bool along_lanes);

  // The node's value at the next position or positions.
  Value Next(Value operand) const;

 private:
  Value Prefixes(Value vector) const;

  const KernelFrame* frame_;
  ScalarOp op_;
  Scalar identity_;
  bool along_lanes_;
  Variable carry_;
};

}  // namespace sirocco
