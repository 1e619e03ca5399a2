#include "kernels/cpu/loop_cost.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/cpu/loop_nest.h"
#include "kernels/cpu/register_tile.h"

namespace sirocco {
namespace {

constexpr int kLaneReduceCycles = 4;
constexpr int kRowCycles = 2;
constexpr int kTransposeCycles = 3;
// Elements in a cache line, roughly.
constexpr int kLineElements = 16;

bool Varies(const Node& node, uint64_t axes) { return (node.axes & axes) != 0; }

double Hinted(const Expr& size) { return std::max<int64_t>(size.Hint(), 1); }

// Floats set the width where there are any, since the integers beside them are
// mostly indices and masks. Narrow types gain their width by unrolling.
int LanesAlong(const Kernel& kernel, const CpuMachine& machine, int axis) {
  if (axis < 0) return 1;
  int float_bytes = 0;
  int bytes = 4;
  for (const Node& node : kernel.nodes) {
    if (!Varies(node, AxisBit(axis))) continue;
    const int size = ByteSize(ComputeType(node.dtype));
    bytes = std::max(bytes, size);
    if (IsFloat(node.dtype)) float_bytes = std::max(float_bytes, size);
  }
  const int lanes =
      machine.vector_bytes / (float_bytes > 0 ? float_bytes : bytes);
  const int64_t extent = kernel.extents[axis].constant().value_or(lanes);
  return std::bit_ceil<uint64_t>(std::clamp<int64_t>(extent, 2, lanes));
}

// Of an access that goes lane by lane.
int PiecemealCycles(const Expr& address, const Vectorization& vectorization) {
  const std::optional<Expr> stride = address.Stride(vectorization.axis);
  const bool far = stride && std::abs(stride->Hint()) >= kLineElements;
  return vectorization.lanes * (far ? 8 : 5) / 4;
}

// Whether a store needs one access per lane.
bool IsScatter(const Store& store, int axis) {
  return axis >= 0 && store.address.UsesAxis(axis) &&
         !IsContiguous(store.address, axis);
}

int StoreCycles(const Store& store, const Vectorization& vectorization) {
  return IsScatter(store, vectorization.axis)
             ? PiecemealCycles(store.address, vectorization) * 3 / 2
             : 1;
}

int FindTransposedAxis(const Kernel& kernel, int axis) {
  constexpr int kShortestSide = 4;
  if (axis < 0 || kernel.kind != Kernel::kLoops || kernel.inner_rank() > 0 ||
      kernel.extents[axis].Hint() < 2 * kShortestSide) {
    return -1;
  }
  for (int other = kernel.rank() - 1; other >= 0; --other) {
    if (other == axis || kernel.extents[other].Hint() < kShortestSide) continue;
    const auto crosses = [&](const Expr& address) {
      return address.UsesAxis(axis) && !IsContiguous(address, axis) &&
             IsContiguous(address, other);
    };
    for (const Node& node : kernel.nodes) {
      if (node.kind == Node::kLoad && crosses(node.expr)) return other;
    }
    for (const Store& store : kernel.stores) {
      if (crosses(store.address)) return other;
    }
  }
  return -1;
}

double CyclesPerPoint(const Kernel& kernel,
                      const Vectorization& vectorization) {
  const int axis = vectorization.axis;
  const bool along_rows = axis >= kernel.outer_rank;
  const double extent = axis < 0 ? 1 : Hinted(kernel.extents[axis]);
  // How often each kind of work is done, per point of the whole domain.
  const double vectors = std::ceil(extent / vectorization.lanes) / extent;
  const double outer = (along_rows ? 1 : vectors) / Hinted(kernel.InnerCount());
  double cycles = kRowCycles / extent;
  for (const Node& node : kernel.nodes) {
    double often = Varies(node, kernel.inner_axes()) ? vectors : outer;
    if (!Varies(node, AxisBit(axis))) often = std::min(often, 1 / extent);
    if (node.kind == Node::kReduce) {
      cycles += vectors + (along_rows ? kLaneReduceCycles * outer : 0);
    } else {
      cycles += often * NodeCycles(kernel, node, vectorization);
    }
  }
  for (const Store& store : kernel.stores) {
    cycles += (store.per_inner_point ? vectors : outer) *
              StoreCycles(store, vectorization);
  }
  return cycles;
}

// Lanes multiplied out of order could overflow where eager's product does not.
bool MustGoInOrder(const Kernel& kernel) {
  const NodeId scan = kernel.Find(Node::kScan);
  return scan != kNoNode && kernel.nodes[scan].op == ScalarOp::kMul &&
         IsFloat(kernel.nodes[scan].dtype);
}

}  // namespace

int64_t Vectorization::Cycles(absl::Span<const int64_t> symbols) const {
  constexpr double kMost = 1e17;
  return std::min(cycles_per_point * SizeAt(outer_points, symbols) *
                      std::max<int64_t>(SizeAt(inner_points, symbols), 1),
                  kMost);
}

Vectorization VectorizeAlong(const Kernel& kernel, const CpuMachine& machine,
                             int axis) {
  Vectorization result = {.axis = axis,
                          .lanes = LanesAlong(kernel, machine, axis),
                          .transposed_axis = FindTransposedAxis(kernel, axis),
                          .outer_points = kernel.OuterCount(),
                          .inner_points = kernel.InnerCount()};
  result.cycles_per_point = CyclesPerPoint(kernel, result);
  return result;
}

Vectorization ChooseVectorization(const Kernel& kernel,
                                  const CpuMachine& machine) {
  Vectorization best = VectorizeAlong(kernel, machine, -1);
  const int axes = MustGoInOrder(kernel) ? kernel.outer_rank : kernel.rank();
  for (int axis = 0; axis < axes; ++axis) {
    if (kernel.extents[axis].constant().value_or(2) < 2) continue;
    Vectorization next = VectorizeAlong(kernel, machine, axis);
    if (best.axis < 0 || next.cycles_per_point <= best.cycles_per_point) {
      best = std::move(next);
    }
  }
  return best;
}

bool IsContiguous(const Expr& address, int axis) {
  return address.Stride(axis) == Expr(1);
}

bool IsTransposed(const Kernel& kernel, const Node& node,
                  const Vectorization& vectorization) {
  if (vectorization.transposed_axis < 0 || node.kind != Node::kLoad)
    return false;
  const uint64_t tile_axes =
      AxisBit(vectorization.axis) | AxisBit(vectorization.transposed_axis);
  return (node.operands.empty() ||
          !Varies(kernel.nodes[node.operands[0]], tile_axes)) &&
         node.expr.UsesAxis(vectorization.axis) &&
         !IsContiguous(node.expr, vectorization.axis) &&
         IsContiguous(node.expr, vectorization.transposed_axis);
}

bool IsGather(const Kernel& kernel, const Node& node, int axis) {
  if (node.kind != Node::kLoad || !Varies(node, AxisBit(axis))) return false;
  return !IsContiguous(node.expr, axis) ||
         (!node.operands.empty() &&
          Varies(kernel.nodes[node.operands[0]], AxisBit(axis)));
}

int NodeCycles(const Kernel& kernel, const Node& node,
               const Vectorization& vectorization) {
  switch (node.kind) {
    case Node::kConstant:
      return 0;
    case Node::kCompute:
      return Def(node.op).cost;
    case Node::kScan:
      return vectorization.axis >= kernel.outer_rank ? 12 : 6;
    case Node::kLoad:
      if (IsTransposed(kernel, node, vectorization)) return kTransposeCycles;
      return IsGather(kernel, node, vectorization.axis)
                 ? PiecemealCycles(node.expr, vectorization)
                 : 1;
    default:
      return 1;
  }
}

int VectorsInFlight(const Kernel& kernel, const CpuMachine& machine,
                    const Vectorization& vectorization,
                    absl::Span<const NodeId> nodes,
                    absl::Span<const NodeId> results) {
  // More code than this no longer pays for its compile time.
  constexpr int kMostUnrolledCycles = 256;

  // Nor does a store that goes lane by lane, whose addresses LLVM would weigh
  // against each other for a tenth of a second.
  for (const Store& store : kernel.stores) {
    if (IsScatter(store, vectorization.axis) &&
        std::ranges::count(results, store.value) > 0) {
      return 1;
    }
  }

  std::vector<NodeId> last_use(kernel.nodes.size(), kNoNode);
  for (const NodeId id : nodes) {
    for (const NodeId operand : kernel.nodes[id].operands)
      last_use[operand] = id;
  }
  for (const NodeId id : results) last_use[id] = kernel.nodes.size();

  // A function such as exp counts as one value. It is left to spill the rest,
  // which costs less than waiting on its long chain.
  std::vector<int> freed_at(kernel.nodes.size() + 1);
  int live = 0;
  int peak = 1;
  int cycles = 1;
  for (const NodeId id : nodes) {
    const Node& node = kernel.nodes[id];
    live -= freed_at[id];
    if (!Varies(node, AxisBit(vectorization.axis))) continue;
    if (node.kind == Node::kScan ||
        (IsGather(kernel, node, vectorization.axis) &&
         !IsTransposed(kernel, node, vectorization))) {
      return 1;
    }
    const int size = StepsToCover(ByteSize(node.dtype) * vectorization.lanes,
                                  machine.vector_bytes);
    cycles += NodeCycles(kernel, node, vectorization);
    peak = std::max(peak, live + size);
    if (last_use[id] == kNoNode) continue;
    live += size;
    freed_at[last_use[id]] += size;
  }
  const int vectors =
      std::min(machine.vector_registers / peak, kMostUnrolledCycles / cycles);
  return std::bit_floor<unsigned>(std::clamp(vectors, 1, kMaxVectorsInFlight));
}

}  // namespace sirocco
