#include "kernels/cpu/loops.h"

#include <algorithm>

#include "kernels/cpu/loop_schedules.h"

namespace sirocco {
namespace {

bool MakesSeveralPasses(const Kernel& kernel) {
  const std::vector<int> depths = kernel.ReductionDepths();
  return std::ranges::any_of(kernel.stores, [&](const Store& store) {
    return depths[store.value] > (store.per_inner_point ? 0 : 1);
  });
}

// Later passes pay only if they find their data in a cache, and since a row
// then stays on one thread, only if there are rows for all or little work.
bool LaterPassesPay(const Kernel& kernel, const CpuMachine& machine) {
  constexpr int64_t kLongestRow = 1 << 20;
  constexpr int64_t kLongestLoneRow = 1 << 16;
  constexpr int64_t kEnoughRows = 8;
  const int64_t length = kernel.InnerCount().Hint();
  const int64_t strip = kMaxVectorsInFlight * machine.Lanes(DType::kF32);
  const int64_t longest_column = machine.l2_bytes / 2 / (strip * sizeof(float));
  if (length <= longest_column) return true;
  if (ChooseVectorization(kernel, machine).axis < kernel.outer_rank)
    return false;
  return length <= (kernel.OuterCount().Hint() < kEnoughRows ? kLongestLoneRow
                                                             : kLongestRow);
}

bool HasFewInnerPoints(const Kernel& kernel) {
  return ProvablyAtMost(kernel.InnerCount(), 2 * kSumBlock);
}

// Only a pointwise kernel transposes in blocks. A sum over a few points would
// spend most of its time storing lane by lane.
bool TransposesShortSums(const Kernel& kernel) {
  constexpr int64_t kLongestSum = 64;
  constexpr int64_t kLeastResults = 4096;
  constexpr int64_t kShortestSide = 8;
  if (kernel.kind != Kernel::kLoops || kernel.inner_rank() == 0 ||
      kernel.InnerCount().Hint() > kLongestSum ||
      kernel.OuterCount().Hint() < kLeastResults) {
    return false;
  }
  const auto streams = [&](int axis) {
    return std::ranges::none_of(kernel.nodes, [&](const Node& node) {
      return IsGather(kernel, node, axis);
    });
  };
  const auto scatters = [&](int axis) {
    return std::ranges::any_of(kernel.stores, [&](const Store& store) {
      return store.address.UsesAxis(axis) && !IsContiguous(store.address, axis);
    });
  };
  bool transposes = false;
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    if (kernel.extents[axis].Hint() < kShortestSide || !streams(axis)) continue;
    if (!scatters(axis)) return false;
    transposes |= axis < kernel.outer_rank;
  }
  return transposes;
}

}  // namespace

bool CpuLoopsAccepts(const Kernel& kernel, const CpuMachine& machine) {
  // Past these, pointers and values spill, and compile time grows faster than
  // the code.
  constexpr size_t kMostNodes = 400;
  constexpr size_t kMostAccesses = 48;
  const size_t loads =
      std::ranges::count(kernel.nodes, Node::kLoad, &Node::kind);
  if (kernel.nodes.size() > kMostNodes ||
      loads + kernel.stores.size() > kMostAccesses) {
    return false;
  }
  if (TransposesShortSums(kernel)) return false;
  return !MakesSeveralPasses(kernel) || LaterPassesPay(kernel, machine);
}

absl::StatusOr<CpuSchedule> ScheduleCpuLoops(const Kernel& kernel,
                                             const CpuMachine& machine,
                                             const std::string& name,
                                             Module& module) {
  const Vectorization vectorization = ChooseVectorization(kernel, machine);
  const LoopProblem problem = {
      kernel, machine,       name,
      module, vectorization, Passes::Of(kernel, machine, vectorization)};
  if (vectorization.transposed_axis >= 0) return ScheduleTransposed(problem);
  if (vectorization.axis >= kernel.outer_rank) return ScheduleRows(problem);
  if (problem.passes.Separable() && !HasFewInnerPoints(kernel)) {
    return ScheduleColumns(problem);
  }
  return ScheduleStrips(problem);
}

// A scan is a value that a pass carries along.
absl::StatusOr<CpuSchedule> ScheduleCpuScan(const Kernel& kernel,
                                            const CpuMachine& machine,
                                            const std::string& name,
                                            Module& module) {
  return ScheduleCpuLoops(kernel, machine, name, module);
}

}  // namespace sirocco
