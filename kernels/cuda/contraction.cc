#include "kernels/cuda/contraction.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"

namespace sirocco::cuda_contraction {
namespace {

using Reach = CudaAssumptions::Reach;

struct Entry {
  Method method;
  CudaAssumptions assumptions;
  int first_function = 0;
};

std::optional<CudaLaunchPlan> TryEntry(const Entry& entry,
                                       const CudaLaunchFacts& facts) {
  std::optional<CudaLaunchPlan> plan = entry.method.plan(facts);
  const auto holds = [&](const RunForm& form) {
    return form.assumptions.HoldFor(facts);
  };
  if (!plan || !entry.assumptions.HoldFor(facts) ||
      !absl::c_all_of(entry.method.forms, holds)) {
    return std::nullopt;
  }
  if (entry.assumptions.index_type() == DType::kI32 &&
      plan->scratch_bytes > kMaxBlocksX) {
    return std::nullopt;
  }
  int phase = 0;
  for (CudaCommand& command : plan->commands) {
    if (auto* grid = std::get_if<CudaGrid>(&command)) {
      grid->threads = entry.method.phases[phase].threads;
      grid->function = entry.first_function + phase++;
    }
  }
  return plan;
}

CudaSchedule::Function MakeFunction(const Study& study, Phase phase,
                                    const std::string& prefix) {
  const std::string name = absl::StrCat(prefix, "_", phase.label);
  const CudaFunctionBuilder::Options options = {
      .threads = phase.threads,
      .parameter_count = phase.parameter_count,
      .index_type = study.assumptions.index_type(),
      .resident_blocks = 1};
  return {name, /*is_rare=*/true,
          [kernel = study.kernel, machine = study.machine, name, options,
           emit = std::move(phase.emit)](Module& module) {
            LoopFunction function(module, name, *kernel, machine, options, {});
            emit(function);
            return absl::OkStatus();
          }};
}

std::vector<MemoryAccess> AccessesOf(const Study& study,
                                     absl::Span<const NodeId> loads) {
  std::vector<MemoryAccess> accesses = study.footprint.accesses();
  std::erase_if(accesses, [&](const MemoryAccess& access) {
    return !absl::c_linear_search(loads, access.load);
  });
  return accesses;
}

RunForm FormOf(const Study& study, absl::Span<const MemoryAccess> accesses,
               int axis, int max_lanes) {
  std::pair<double, int> largest = {0, kWidestAccessBytes};
  for (const MemoryAccess& access : accesses) {
    if (!access.IsContiguousAlong(axis)) continue;
    largest = std::max(largest, {access.points, access.element_bytes});
  }
  RunForm form = {axis, 1, study.assumptions};
  form.lanes = study.footprint.AssumeLanes(
      accesses, axis, std::min(max_lanes, kWidestAccessBytes / largest.second),
      /*has_tail=*/false, form.assumptions);
  if (form.lanes > 1) form.assumptions.AssumeAlignedRunsAlong(axis, form.lanes);
  return form;
}

}  // namespace

CudaSchedule ScheduleMethods(const Kernel& kernel, const CudaMachine& machine,
                             const std::string& name,
                             absl::Span<MethodFamily* const> families) {
  const auto shared = std::make_shared<const Kernel>(kernel);
  const Footprint footprint(*shared);
  const auto entries = std::make_shared<std::vector<Entry>>();
  CudaSchedule schedule;
  for (MethodFamily* family : families) {
    for (const auto& [reach, suffix] : {std::pair(Reach::kEvenSizes, ""),
                                        std::pair(Reach::kUsualMemory, "_odd"),
                                        std::pair(Reach::kNothing, "_any")}) {
      if (reach == Reach::kUsualMemory && kernel.symbols.empty()) continue;
      Study study = {shared, machine, CudaAssumptions(shared, reach),
                     footprint};
      study.assumptions.AssumeInt32Indices();
      for (Method& method : family(study)) {
        const int first = static_cast<int>(schedule.functions.size());
        for (const Phase& phase : method.phases) {
          schedule.functions.push_back(
              MakeFunction(study, phase, name + suffix));
        }
        entries->push_back({std::move(method), study.assumptions, first});
      }
    }
  }
  schedule.plan = [entries](const CudaLaunchFacts& facts) {
    for (const Entry& entry : *entries) {
      if (auto plan = TryEntry(entry, facts)) return *std::move(plan);
    }
    return CudaLaunchPlan();
  };
  const std::vector<int64_t> hints = SymbolHints(kernel);
  for (const CudaCommand& command : schedule.plan({hints}).commands) {
    if (const auto* grid = std::get_if<CudaGrid>(&command)) {
      schedule.functions[grid->function].is_rare = false;
    }
  }
  return schedule;
}

NodeId MainNode(const Kernel& kernel) {
  return kernel.Find(kernel.kind == Kernel::kMatmul ? Node::kDot
                                                    : Node::kAttend);
}

NodeId OperandOf(const Kernel& kernel, int index) {
  const auto& operands = kernel.nodes[MainNode(kernel)].operands;
  return index < std::ssize(operands) ? operands[index] : kNoNode;
}

DType SumType(const Kernel& kernel) {
  return kernel.nodes[MainNode(kernel)].dtype;
}

absl::Span<const Expr> BatchExtents(const Kernel& kernel) {
  return absl::MakeConstSpan(kernel.extents).first(kernel.m_axis());
}

std::vector<NodeId> LoadsOf(const Kernel& kernel,
                            absl::Span<const NodeId> roots) {
  std::vector<NodeId> others(roots.begin(), roots.end());
  std::erase(others, MainNode(kernel));
  const std::vector<bool> needed = kernel.NodesNeededBy(others);
  std::vector<NodeId> loads;
  for (NodeId id = 0; id < std::ssize(needed); ++id) {
    if (needed[id] && kernel.nodes[id].kind == Node::kLoad) loads.push_back(id);
  }
  return loads;
}

int CostOf(const Kernel& kernel, NodeId operand) {
  const std::vector<bool> needed = kernel.NodesNeededBy({operand});
  int cost = 0;
  for (NodeId id = 0; id < std::ssize(needed); ++id) {
    const Node& node = kernel.nodes[id];
    if (!needed[id] || node.kind == Node::kConstant) continue;
    cost += node.kind == Node::kCompute ? Def(node.op).cost : 1;
  }
  return std::max(cost, 1);
}

int AffordableRuns(const Kernel& kernel, NodeId operand, int lanes,
                   int wanted) {
  const int64_t by_cost =
      Tuning::kUnrolledCost / (CostOf(kernel, operand) * lanes);
  const int64_t by_loads =
      Tuning::kManyLoads /
      std::max<int64_t>(std::ssize(LoadsOf(kernel, {operand})), 1);
  return std::min(
      wanted, static_cast<int>(PowerOfTwoAtMost(std::min(by_cost, by_loads))));
}

int WidestLanes(DType dtype) { return kWidestAccessBytes / ByteSize(dtype); }

bool PrefersAxis(const Study& study, NodeId operand, int axis, int usual) {
  double saving = 0;
  for (const MemoryAccess& access :
       AccessesOf(study, LoadsOf(*study.kernel, {operand}))) {
    saving += study.footprint.Traffic(access, usual) -
              study.footprint.Traffic(access, axis);
  }
  return saving > 0;
}

RunForm OperandForm(const Study& study, NodeId operand, int axis,
                    int max_lanes) {
  const auto affordable = static_cast<int>(
      PowerOfTwoAtMost(Tuning::kUnrolledCost / CostOf(*study.kernel, operand)));
  return FormOf(study, AccessesOf(study, LoadsOf(*study.kernel, {operand})),
                axis, std::min({max_lanes, affordable, Tuning::kMaxLanes}));
}

RunForm EpilogueForm(const Study& study, int max_lanes) {
  const Kernel& kernel = *study.kernel;
  std::vector<NodeId> loads = LoadsOf(kernel, RootsOf(kernel.stores));
  loads.push_back(kNoNode);  // Stands for the stores.
  return FormOf(study, AccessesOf(study, loads), kernel.n_axis(),
                study.footprint.has_heavy_math() ? 1 : max_lanes);
}

int64_t PartsFor(const CudaMachine& machine, int64_t blocks, int64_t steps) {
  if (blocks >= machine.multiprocessors || steps <= Tuning::kSerialSteps) {
    return 1;
  }
  const int64_t wanted = std::min<int64_t>(
      Tuning::kMaxParts,
      DivideRoundingUp(int64_t{Tuning::kSplitBlocksPerMultiprocessor} *
                           machine.multiprocessors,
                       std::max<int64_t>(blocks, 1)));
  return DivideRoundingUp(steps, DivideRoundingUp(steps, wanted));
}

}  // namespace sirocco::cuda_contraction
