// Chooses how threads and blocks share the work of a reduction.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernels/cuda/variants.h"

namespace sirocco {

// A block has `width` groups, each of `group` threads that share a row (or, by
// columns, `lanes` neighbouring ones). A thread takes `runs` runs at a time.
struct ReductionShape {
  // Whether neighbouring threads and lanes follow the last outer axis.
  bool by_columns = false;
  int lanes = 1;
  int group = 1;
  int width = 1;
  int runs = 1;
  // Whether those runs cover the row, and stay in registers between passes.
  bool held = false;
  // Whether a held row's later operands are loaded at the start too.
  bool prefetched = false;
  // Whether blocks share a row. Each pass is then a grid of its own, which
  // leaves partial results in scratch for the later ones to combine.
  bool split = false;

  int threads() const { return group * width; }
  int outer_lanes() const { return by_columns ? lanes : 1; }
  int inner_lanes() const { return by_columns ? 1 : lanes; }
  // The outer points of a block, and the inner points of one step of a group.
  int64_t outer_tile() const { return int64_t{width} * outer_lanes(); }
  int64_t inner_tile() const { return int64_t{group} * runs * inner_lanes(); }
  std::string Label() const;
};

// What is computed in each walk over the inner axes.
struct ReductionPasses {
  explicit ReductionPasses(const Kernel& kernel);

  std::vector<std::vector<NodeId>> reductions;  // By pass.
  std::vector<Store> inner_stores;              // One last pass, if any.
  std::vector<Store> outer_stores;
  // Those that the first pass does not need, such as a norm's weight.
  std::vector<NodeId> late_loads;
  // Whether an outer store replaces something that the last pass may load.
  bool overwrites_operand = false;

  int count() const {
    return static_cast<int>(reductions.size()) + (inner_stores.empty() ? 0 : 1);
  }
};

class ReductionShaper {
 public:
  ReductionShaper(const Kernel& kernel, const CudaMachine& machine,
                  CudaAssumptions& assumptions);

  ReductionShape Choose(const SizeClass& sizes) const;
  // How many blocks must fit on a multiprocessor together.
  int ResidentBlocks(const ReductionShape& shape) const;
  // The blocks that share each row of a split shape.
  int64_t Parts(const ReductionShape& shape, int64_t outer,
                int64_t inner) const;

 private:
  ReductionShape ForRows(const SizeClass& sizes) const;
  ReductionShape ForColumns(const SizeClass& sizes) const;
  ReductionShape Looped(ReductionShape shape, int64_t inner) const;
  bool Hold(ReductionShape& shape, const SizeClass& sizes) const;
  int Registers(const ReductionShape& shape) const;
  bool FitsRegisters(const ReductionShape& shape) const;
  bool ShouldSplit(const ReductionShape& shape, const SizeClass& sizes) const;

  int64_t multiprocessors_;
  bool by_columns_ = false;
  int lanes_ = 1;
  int run_bytes_ = 0;
  int runs_ = 1;  // Per thread, where there is enough work.
  int cost_ = 0;
  int passes_ = 0;
  bool may_hold_ = false;
  bool may_split_ = false;
  bool has_late_loads_ = false;
  int fixed_registers_ = 0;
  int bytes_per_element_ = 0;  // In registers, at the peak.
};

}  // namespace sirocco
