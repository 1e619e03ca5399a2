// The cost model of the loop schedules: which axis to vectorise, and how wide.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/cpu/cpu_kernel.h"

namespace sirocco {

struct Vectorization {
  int axis = -1;  // -1 if no axis is longer than 1.
  int lanes = 1;
  // Of a pointwise kernel: an axis along which some operands are contiguous
  // that are not so along `axis`.
  int transposed_axis = -1;

  double cycles_per_point = 0;
  Expr outer_points;
  Expr inner_points;

  // A rough total for one launch.
  int64_t Cycles(absl::Span<const int64_t> symbols) const;
};

// The cheapest choice at the symbols' hints. It does not read Kernel::buffers.
Vectorization ChooseVectorization(const Kernel& kernel,
                                  const CpuMachine& machine);
Vectorization VectorizeAlong(const Kernel& kernel, const CpuMachine& machine,
                             int axis);

// Whether neighbours along `axis` are neighbours in memory.
bool IsContiguous(const Expr& address, int axis);
// Whether a load can be read along the transposed axis, and turned around. An
// offset from an index must be the same for a whole tile.
bool IsTransposed(const Kernel& kernel, const Node& node,
                  const Vectorization& vectorization);
// Whether a load needs one access per lane.
bool IsGather(const Kernel& kernel, const Node& node, int axis);
// Rough cycles for one vector of a node, given its operands.
int NodeCycles(const Kernel& kernel, const Node& node,
               const Vectorization& vectorization);

// How many vectors of a loop body to have in flight: as many as the registers
// hold. `nodes` are in order, and `results` stay live to the end.
int VectorsInFlight(const Kernel& kernel, const CpuMachine& machine,
                    const Vectorization& vectorization,
                    absl::Span<const NodeId> nodes,
                    absl::Span<const NodeId> results);
inline constexpr int kMaxVectorsInFlight = 4;

}  // namespace sirocco
