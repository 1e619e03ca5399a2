// How a kernel uses memory and arithmetic, for choosing among schedules. The
// estimates go by the symbols' hints.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "compiler/kernel.h"
#include "kernels/cuda/assumptions.h"

namespace sirocco {

constexpr int64_t PowerOfTwoAtLeast(int64_t value) {
  return static_cast<int64_t>(
      std::bit_ceil<uint64_t>(std::max<int64_t>(value, 1)));
}
constexpr int64_t PowerOfTwoAtMost(int64_t value) {
  return static_cast<int64_t>(
      std::bit_floor<uint64_t>(std::max<int64_t>(value, 1)));
}

// A load or a store.
struct MemoryAccess {
  NodeId load = kNoNode;
  int buffer = -1;
  Expr address;
  uint64_t axes = 0;
  uint64_t gathered_axes = 0;  // Those that its offset depends on.
  int element_bytes = 0;
  double points = 1;  // Over its own axes, so few for a broadcast operand.

  bool is_store() const { return load == kNoNode; }
  bool IsContiguousAlong(int axis) const;
};

class Footprint {
 public:
  explicit Footprint(const Kernel& kernel);

  const std::vector<MemoryAccess>& accesses() const { return accesses_; }
  // Rough instructions for one point.
  int cost() const { return cost_; }
  // Whether some function needs many registers, as pow or a division of f64.
  bool has_heavy_math() const { return has_heavy_math_; }
  // Whether a thread outside the domain must not load a real element in place
  // of its own: it could check one that has been overwritten.
  bool needs_masks() const { return needs_masks_; }
  // The bytes that one point loads, broadcast operands aside.
  int LoadedBytes() const;

  // The bytes moved for `access` if neighbouring threads follow `axis`.
  double Traffic(const MemoryAccess& access, int axis) const;
  // Whether neighbouring threads should follow the last outer axis, and not the
  // last inner one.
  bool PrefersColumns() const;

  // The widest element among the largest accesses that are contiguous along
  // `axis`, or 0 if there are none.
  int StreamedBytes(int axis) const;
  // The lanes that fill the widest access with those elements.
  int WidestLanes(int axis) const;
  // Gives the most lanes, up to `lanes`, at which runs of `accesses` along
  // `axis` are aligned, and assumes what that takes. Unless `has_tail`, they
  // also divide the extent.
  int AssumeLanes(absl::Span<const MemoryAccess> accesses, int axis, int lanes,
                  bool has_tail, CudaAssumptions& assumptions) const;
  // The same for every access, with no tail.
  int AssumeLanes(int axis, int lanes, CudaAssumptions& assumptions) const;

 private:
  void AddAccess(NodeId load, int buffer, const Expr& address, NodeId offset);
  int64_t Step(const MemoryAccess& access, int axis) const;

  const Kernel& kernel_;
  std::vector<int64_t> hints_;
  std::vector<MemoryAccess> accesses_;
  int cost_ = 0;
  bool has_heavy_math_ = false;
  bool needs_masks_ = false;
};

}  // namespace sirocco
