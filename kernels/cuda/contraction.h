// What the matmul and attention schedules share. Each lists methods, and a
// launch takes the first whose assumptions hold and that suits its sizes.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/cuda/contraction_tuning.h"
#include "kernels/cuda/footprint.h"
#include "kernels/cuda/variants.h"

namespace sirocco::cuda_contraction {

using Symbols = absl::Span<const int64_t>;

// A kernel under one reach of assumptions.
struct Study {
  std::shared_ptr<const Kernel> kernel;
  CudaMachine machine;
  CudaAssumptions assumptions;
  const Footprint& footprint;
};

// How a group of accesses is cut into runs. Each has assumptions of its own,
// since a promise about one group's positions is false of another's.
struct RunForm {
  int axis = 0;
  int lanes = 1;  // They divide the axis's extent.
  CudaAssumptions assumptions;
};

struct Phase {
  std::string label;  // Unique among a kernel's methods.
  int threads = Tuning::kSmallBlock;
  int parameter_count = 0;
  std::function<void(LoopFunction&)> emit;
};

struct Method {
  std::vector<RunForm> forms;  // Those that the phases rely on.
  std::vector<Phase> phases;
  // Gives a grid per phase, of which it sets the blocks and parameters, among
  // any library calls; or nothing if the method does not suit the launch.
  std::function<std::optional<CudaLaunchPlan>(const CudaLaunchFacts&)> plan;
};

using MethodFamily = std::vector<Method>(const Study& study);

// The last family must have a method for every launch that the others decline.
// Only the functions that the symbols' hints need are compiled up front.
CudaSchedule ScheduleMethods(const Kernel& kernel, const CudaMachine& machine,
                             const std::string& name,
                             absl::Span<MethodFamily* const> families);

// The kDot or kAttend node.
NodeId MainNode(const Kernel& kernel);
NodeId OperandOf(const Kernel& kernel, int index);
DType SumType(const Kernel& kernel);
absl::Span<const Expr> BatchExtents(const Kernel& kernel);

// The loads that `roots` need, but for those that only the main node does.
std::vector<NodeId> LoadsOf(const Kernel& kernel,
                            absl::Span<const NodeId> roots);
// Rough instructions for one element: 1 for a bare load.
int CostOf(const Kernel& kernel, NodeId operand);
// How many copies of an operand's runs, up to `wanted`, are worth unrolling.
int AffordableRuns(const Kernel& kernel, NodeId operand, int lanes, int wanted);
// The lanes of `dtype` in the widest access.
int WidestLanes(DType dtype);

// Whether `operand` is cheaper to walk along `axis` than along `usual`.
bool PrefersAxis(const Study& study, NodeId operand, int axis, int usual);
RunForm OperandForm(const Study& study, NodeId operand, int axis,
                    int max_lanes = Tuning::kMaxLanes);
// Along n, for the stores and the loads beside the main node.
RunForm EpilogueForm(const Study& study, int max_lanes);

// How many blocks share the `steps` of each of `blocks`.
int64_t PartsFor(const CudaMachine& machine, int64_t blocks, int64_t steps);

}  // namespace sirocco::cuda_contraction
