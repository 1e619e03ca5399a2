#include "symbolic/ops.h"

#include <algorithm>

#include "symbolic/op_contexts.h"

namespace sirocco {

absl::Span<const OpDef> OpTable() {
  // Never freed, so that it outlives calls made while the process exits.
  static const auto* const kTable = [] {
    auto* table = new std::vector<OpDef>();
    for (const auto family :
         {ElementwiseOps, ViewOps, MovementOps, ReductionOps, ContractionOps,
          ConvolutionOps, PoolOps, GuardOps}) {
      for (OpDef& op : family()) table->push_back(std::move(op));
    }
    std::sort(table->begin(), table->end(),
              [](const OpDef& a, const OpDef& b) { return a.name < b.name; });
    return table;
  }();
  return *kTable;
}

const OpDef* FindOp(absl::string_view name) {
  const absl::Span<const OpDef> table = OpTable();
  const OpDef* found =
      std::partition_point(table.begin(), table.end(),
                           [&](const OpDef& op) { return op.name < name; });
  return found != table.end() && found->name == name ? found : nullptr;
}

}  // namespace sirocco
