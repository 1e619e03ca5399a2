#include "kernels/cuda/footprint.h"

#include <cstdlib>
#include <optional>

#include "kernels/cuda/tuning.h"

namespace sirocco {
namespace {

bool Has(uint64_t axes, int axis) { return ((axes >> axis) & 1) != 0; }

bool IsHeavy(const Node& node) {
  const int cost = Def(node.op).cost;
  if (ByteSize(node.dtype) == 8) return cost >= Def(ScalarOp::kDiv).cost;
  return cost > Def(ScalarOp::kErf).cost || node.op == ScalarOp::kSin ||
         node.op == ScalarOp::kCos;
}

// Every store must be whole, or it would write part of a sector per lane. Loads
// that are not are served by the L1 cache, so one aligned load is enough.
bool AssumeWholeRuns(absl::Span<const MemoryAccess> accesses, int axis,
                     int lanes, CudaAssumptions& assumptions) {
  bool any = false;
  for (const MemoryAccess& access : accesses) {
    if (!Has(access.axes, axis)) continue;
    const bool whole =
        access.IsContiguousAlong(axis) &&
        assumptions.AssumeAlignedRun(access.buffer, access.address, lanes) >=
            std::min(lanes * access.element_bytes, kWidestAccessBytes);
    if (access.is_store() && !whole) return false;
    any = any || whole;
  }
  return any;
}

}  // namespace

bool MemoryAccess::IsContiguousAlong(int axis) const {
  return !Has(gathered_axes, axis) && address.Stride(axis) == Expr(1);
}

Footprint::Footprint(const Kernel& kernel)
    : kernel_(kernel), hints_(SymbolHints(kernel)) {
  bool in_place = false;
  for (NodeId id = 0; id < std::ssize(kernel.nodes); ++id) {
    const Node& node = kernel.nodes[id];
    if (node.kind == Node::kLoad) {
      AddAccess(id, node.buffer, node.expr,
                node.operands.empty() ? kNoNode : node.operands[0]);
      in_place = in_place || kernel.buffers[node.buffer].stored;
    }
    if (node.kind == Node::kCompute) {
      const bool heavy = IsHeavy(node);
      has_heavy_math_ = has_heavy_math_ || heavy;
      cost_ += Def(node.op).cost * (heavy ? 4 : 1);
    } else if (node.kind != Node::kConstant) {
      ++cost_;
    }
  }
  for (const Store& store : kernel.stores) {
    AddAccess(kNoNode, store.buffer, store.address, store.offset);
    ++cost_;
  }
  needs_masks_ = in_place && kernel.Find(Node::kCheck) != kNoNode;
}

void Footprint::AddAccess(NodeId load, int buffer, const Expr& address,
                          NodeId offset) {
  MemoryAccess access = {
      .load = load,
      .buffer = buffer,
      .address = address,
      .gathered_axes = offset == kNoNode ? 0 : kernel_.nodes[offset].axes,
      .element_bytes = ByteSize(kernel_.buffers[buffer].dtype)};
  access.axes = address.axes() | access.gathered_axes;
  for (int axis = 0; axis < kernel_.rank(); ++axis) {
    if (!Has(access.axes, axis)) continue;
    access.points *=
        static_cast<double>(std::max<int64_t>(kernel_.extents[axis].Hint(), 1));
  }
  accesses_.push_back(std::move(access));
}

int Footprint::LoadedBytes() const {
  double bytes = 0;
  double points = 1;
  for (const MemoryAccess& access : accesses_) {
    points = std::max(points, access.points);
    if (!access.is_store()) bytes += access.points * access.element_bytes;
  }
  return std::max(static_cast<int>(bytes / points), 1);
}

// Taken in the middle of the domain, since padding clamps addresses at edges.
int64_t Footprint::Step(const MemoryAccess& access, int axis) const {
  if (Has(access.gathered_axes, axis)) return CudaTuning::kSectorBytes;
  std::vector<int64_t> point;
  point.reserve(kernel_.extents.size());
  for (const Expr& extent : kernel_.extents) {
    point.push_back(std::max<int64_t>((extent.Hint() / 2) - 1, 0));
  }
  const std::optional<int64_t> before = access.address.Evaluate(hints_, point);
  ++point[axis];
  const std::optional<int64_t> after = access.address.Evaluate(hints_, point);
  return before && after ? std::abs(*after - *before)
                         : CudaTuning::kSectorBytes;
}

double Footprint::Traffic(const MemoryAccess& access, int axis) const {
  const double sector = CudaTuning::kSectorBytes;
  const auto step =
      static_cast<double>(std::max<int64_t>(Step(access, axis), 1));
  const auto extent =
      static_cast<double>(std::max<int64_t>(kernel_.extents[axis].Hint(), 1));
  return access.points * std::min(sector, std::max(step * access.element_bytes,
                                                   sector / extent));
}

bool Footprint::PrefersColumns() const {
  if (kernel_.outer_rank == 0) return false;
  double by_columns = 0;
  double by_rows = 0;
  for (const MemoryAccess& access : accesses_) {
    if ((access.axes & kernel_.inner_axes()) == 0) continue;
    by_columns += Traffic(access, kernel_.outer_rank - 1);
    by_rows += Traffic(access, kernel_.rank() - 1);
  }
  return by_columns < by_rows;
}

int Footprint::StreamedBytes(int axis) const {
  std::pair<double, int> largest = {0, 0};
  for (const MemoryAccess& access : accesses_) {
    if (!access.IsContiguousAlong(axis)) continue;
    largest = std::max(largest, {access.points, access.element_bytes});
  }
  return largest.second;
}

int Footprint::WidestLanes(int axis) const {
  const int bytes = StreamedBytes(axis);
  if (bytes == 0) return 1;
  return static_cast<int>(
      std::min<int64_t>(kWidestAccessBytes / bytes,
                        PowerOfTwoAtMost(CudaTuning::kUnrolledCost / cost_)));
}

int Footprint::AssumeLanes(absl::Span<const MemoryAccess> accesses, int axis,
                           int lanes, bool has_tail,
                           CudaAssumptions& assumptions) const {
  for (; lanes > 1; lanes /= 2) {
    CudaAssumptions trial = assumptions;
    trial.PromiseAxisStep(axis, lanes);
    if ((has_tail || trial.AssumeMultiple(kernel_.extents[axis], lanes)) &&
        AssumeWholeRuns(accesses, axis, lanes, trial)) {
      assumptions = std::move(trial);
      break;
    }
  }
  return lanes;
}

int Footprint::AssumeLanes(int axis, int lanes,
                           CudaAssumptions& assumptions) const {
  return AssumeLanes(accesses_, axis, lanes, /*has_tail=*/false, assumptions);
}

}  // namespace sirocco
