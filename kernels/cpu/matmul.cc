#include "kernels/cpu/matmul.h"

#include <cstdint>

#include "kernels/cpu/matmul_blocks.h"
#include "kernels/cpu/matmul_operands.h"
#include "kernels/cpu/matmul_tasks.h"

namespace sirocco {
namespace {

// An operand is evaluated once for each block of the other one's axis. Up to
// this extent that is about once in all.
constexpr int64_t kOneBlock = 128;
// What an operand may cost when the repeats are few, as for dequantised
// weights.
constexpr int kCheapOperand = 4;

int FewAxis(const Kernel& kernel) {
  const int64_t m = kernel.extents[kernel.m_axis()].Hint();
  const int64_t n = kernel.extents[kernel.n_axis()].Hint();
  return n <= kThinMatmulRows && n < m ? kernel.n_axis() : kernel.m_axis();
}

// Up to this many rows, streaming beats tiles. Wide vectors leave tiles of a
// few more rows with too few sums, if dots are long enough to be worth adding
// up.
int StreamedRows(const Kernel& kernel, const CpuMachine& machine,
                 int few_axis) {
  constexpr int64_t kLongDot = 256;
  const NodeId b = kernel.nodes[kernel.Find(Node::kDot)].operands[1];
  const bool has_long_dots =
      few_axis == kernel.m_axis() && kernel.InnerCount().Hint() >= kLongDot &&
      RunsAlong(kernel, b, kernel.k_axis(), kernel.n_axis());
  return has_long_dots && machine.vector_bytes == kCacheLineBytes
             ? kMostThinMatmulRows
             : kThinMatmulRows;
}

// Whether to compute `operand`, which spans `own` positions, inside a product
// with `other` positions on the other side.
bool WorthFusing(const Kernel& kernel, NodeId operand, int64_t own,
                 int64_t other) {
  const int cost = OperandCost(kernel, operand);
  if (cost == 0 || other <= kThinMatmulRows) return true;
  if (other <= kOneBlock && other <= own) return true;
  // A small operand stays in the cache, so writing it out costs only a launch.
  return cost <= kCheapOperand && (own <= kThinMatmulRows || own > other);
}

// Streams would read a packed or windowed operand lane by lane.
bool NeedsTiles(const Kernel& kernel, const CpuMachine& machine) {
  const DType dtype = kernel.nodes[kernel.Find(Node::kDot)].dtype;
  const int width = TileSet::PanelWidth(machine, dtype);
  const bool is_narrow = ProvablyAtMost(kernel.extents[kernel.n_axis()], width);
  return (!is_narrow && PackedOperand::Find(kernel, width)) ||
         (WindowedOperand::Find(kernel) &&
          !ProvablyAtMost(kernel.extents[kernel.m_axis()], kThinMatmulRows));
}

}  // namespace

int CpuPanelWidth(const Kernel& kernel, const CpuMachine& machine) {
  const Node& dot = kernel.nodes[kernel.Find(Node::kDot)];
  if (kernel.extents[FewAxis(kernel)].Hint() <= kThinMatmulRows ||
      kernel.nodes[dot.operands[1]].dtype != dot.dtype) {
    return 0;
  }
  return TileSet::PanelWidth(machine, dot.dtype);
}

bool CpuMatmulAccepts(const Kernel& kernel, const CpuMachine& /*machine*/) {
  const NodeId dot = kernel.Find(Node::kDot);
  if (dot == kNoNode) return true;
  const int64_t m = kernel.extents[kernel.m_axis()].Hint();
  const int64_t n = kernel.extents[kernel.n_axis()].Hint();
  return WorthFusing(kernel, kernel.nodes[dot].operands[0], m, n) &&
         WorthFusing(kernel, kernel.nodes[dot].operands[1], n, m);
}

absl::StatusOr<CpuSchedule> ScheduleCpuMatmul(const Kernel& kernel,
                                              const CpuMachine& machine,
                                              const std::string& name,
                                              Module& module) {
  if (kernel.Find(Node::kDot) == kNoNode || kernel.stores.empty()) {
    return absl::InternalError("a matmul kernel needs a product and a store");
  }
  if (NeedsTiles(kernel, machine)) {
    return ScheduleTiledMatmul(kernel, machine, name + "_tiled", module);
  }
  const int few_axis = FewAxis(kernel);
  return ScheduleBySize(
      kernel.extents[few_axis], StreamedRows(kernel, machine, few_axis),
      [&] {
        return ScheduleThinMatmul(kernel, machine, few_axis, name + "_thin",
                                  module);
      },
      [&] {
        const auto schedule = PrefersBroadcastMatmul(kernel, machine)
                                  ? ScheduleBroadcastMatmul
                                  : ScheduleTiledMatmul;
        return schedule(kernel, machine, name + "_tiled", module);
      });
}

}  // namespace sirocco
