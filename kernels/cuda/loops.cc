// Picks a strategy for each kernel that is neither a matmul nor attention.
#include "absl/container/flat_hash_set.h"
#include "kernels/cuda/cuda_kernel.h"
#include "kernels/cuda/pointwise.h"
#include "kernels/cuda/reduction.h"
#include "kernels/cuda/tuning.h"
#include "kernels/cuda/variants.h"

namespace sirocco {

absl::StatusOr<CudaSchedule> ScheduleCudaLoops(const Kernel& kernel,
                                               const CudaMachine& machine,
                                               const std::string& name) {
  if (kernel.inner_rank() > 0) {
    return ScheduleVariants(kernel, machine, name, ReductionStrategy);
  }
  return ScheduleVariants(
      kernel, machine, name,
      HasTransposedOperands(kernel) ? TransposeStrategy : PointwiseStrategy);
}

absl::StatusOr<CudaSchedule> ScheduleCudaScan(const Kernel& kernel,
                                              const CudaMachine& machine,
                                              const std::string& name) {
  if (kernel.Find(Node::kReduce) != kNoNode) {
    return absl::InternalError(name + ": a scan kernel holds a reduction");
  }
  return ScheduleVariants(kernel, machine, name, ScanStrategy);
}

absl::StatusOr<CudaSchedule> ScheduleCudaScatter(const Kernel& kernel,
                                                 const CudaMachine& machine,
                                                 const std::string& name) {
  return ScheduleVariants(kernel, machine, name, PointwiseStrategy);
}

// Another pass always pays: a short row stays in registers, and a long one
// costs no more grids than separate kernels would.
bool CudaLoopsAccept(const Kernel& fused) {
  absl::flat_hash_set<int> buffers;
  int reductions = 0;
  for (const Node& node : fused.nodes) {
    if (node.kind == Node::kLoad) buffers.insert(node.buffer);
    if (node.kind == Node::kReduce) ++reductions;
  }
  for (const Store& store : fused.stores) buffers.insert(store.buffer);
  return std::ssize(buffers) <= CudaTuning::kFusedBuffers &&
         std::ssize(fused.nodes) <= CudaTuning::kFusedNodes &&
         reductions <=
             (fused.kind == Kernel::kScan ? 0 : CudaTuning::kFusedReductions);
}

}  // namespace sirocco
