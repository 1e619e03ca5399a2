#include "kernels/cpu/attention.h"

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/matmul_blocks.h"
#include "kernels/cpu/matmul_tasks.h"

namespace sirocco {
namespace {

// What an operand may cost when it is evaluated more than once.
constexpr int kCheapOperand = 4;
// Keys and values are evaluated once for each block of about this many queries.
constexpr int64_t kOneBlock = 128;

// Whether `node` is evaluated again along a batch axis that it does not use, as
// a mask is for each head.
bool RepeatsOverBatch(const Kernel& kernel, NodeId node) {
  for (int axis = 0; axis < kernel.m_axis(); ++axis) {
    const bool used = ((kernel.nodes[node].axes >> axis) & 1) != 0;
    if (!used && kernel.extents[axis].Hint() > 1) return true;
  }
  return false;
}

}  // namespace

AttentionNodes::AttentionNodes(const Kernel& kernel)
    : attend(kernel.Find(Node::kAttend)),
      query(kernel.nodes[attend].operands[0]),
      key(kernel.nodes[attend].operands[1]),
      value(kernel.nodes[attend].operands[2]),
      bias(kernel.nodes[attend].operands.size() > 3
               ? kernel.nodes[attend].operands[3]
               : kNoNode),
      dtype(kernel.nodes[attend].dtype) {}

bool CpuAttentionAccepts(const Kernel& kernel, const CpuMachine& /*machine*/) {
  if (kernel.Find(Node::kAttend) == kNoNode) return true;
  const AttentionNodes nodes(kernel);
  const auto worth_fusing = [&](NodeId node, bool repeats) {
    return node == kNoNode || OperandCost(kernel, node) <= kCheapOperand ||
           !(repeats || RepeatsOverBatch(kernel, node));
  };
  const bool many_blocks = kernel.extents[kernel.m_axis()].Hint() > kOneBlock;
  return worth_fusing(nodes.query, false) &&
         worth_fusing(nodes.key, many_blocks) &&
         worth_fusing(nodes.value, many_blocks) &&
         worth_fusing(nodes.bias, false);
}

absl::StatusOr<CpuSchedule> ScheduleCpuAttention(const Kernel& kernel,
                                                 const CpuMachine& machine,
                                                 const std::string& name,
                                                 Module& module) {
  if (kernel.Find(Node::kAttend) == kNoNode || kernel.stores.empty()) {
    return absl::InternalError(
        "an attention kernel needs an attend node and a store");
  }
  // Queries that are streamed one by one soon lose to tiles.
  constexpr int64_t kLoneQueries = 3;
  return ScheduleBySize(
      kernel.extents[kernel.m_axis()],
      std::max(ThinAttentionRows(kernel), kLoneQueries),
      [&] {
        return ScheduleThinAttention(kernel, machine, name + "_thin", module);
      },
      [&] {
        return ScheduleTiledAttention(kernel, machine, name + "_tiled", module);
      });
}

}  // namespace sirocco
