#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

absl::StatusOr<bool> ApplyRewrites(Compilation& compilation) {
  RewriteRegistry registry;
  for (const auto rules : {DecompositionRules, StrengthReductionRules}) {
    for (RewriteRule& rule : rules()) {
      SIROCCO_RETURN_IF_ERROR(registry.Register(std::move(rule)));
    }
  }
  return registry.Apply(compilation.graph);
}

}  // namespace

PassManager DefaultPipeline() {
  // Inlining and merging count readers, so each wants the dead ones gone first.
  const Pass remove_dead_stores = {"remove_dead_stores", RemoveDeadStores};
  const Pass normalize_axes = {"normalize_axes", NormalizeAxes};
  return PassManager(
      "compile",
      {
          {"inline_calls", InlineCalls},
          {"rewrite", ApplyRewrites},
          {"lower", Lower},
          remove_dead_stores,
          {"inline_into_loops", InlineIntoLoops},
          remove_dead_stores,
          // After inlining, which leaves the two copies bare.
          {"restore_in_place_writes", RestoreInPlaceWrites},
          // The merger can only invert addresses that have no // or %.
          normalize_axes,
          {"merge_steps", MergeSteps},
          {"inline_into_contractions", InlineIntoContractions},
          remove_dead_stores,
          normalize_axes,
          {"bind_kernels", BindKernels},
          {"plan_memory", PlanMemory},
      });
}

}  // namespace sirocco
