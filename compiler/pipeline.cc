// The built-in passes and rules, and their order.
#include "compiler/built_in_rules.h"
#include "compiler/fusion_support.h"
#include "compiler/passes.h"

namespace sirocco {
namespace {

PassFactory RewriteStage(absl::string_view stage) {
  return RunHook([stage](PassRun& run) -> absl::StatusOr<bool> {
    Compilation& compilation = run.compilation();
    SIROCCO_ASSIGN_OR_RETURN(
        const RuleHits hits,
        compilation.rules->Apply(stage, compilation.graph, run.dumps()));
    for (const auto& [rule, count] : hits) compilation.rule_hits[rule] += count;
    return !hits.empty();
  });
}

absl::StatusOr<std::any> FindTargets(const Compilation& compilation) {
  Targets targets;
  for (const Step& step : compilation.plan->steps) {
    if (step.kind != Step::kKernel || targets.contains(step.device)) continue;
    SIROCCO_ASSIGN_OR_RETURN(targets[step.device],
                             compilation.target(step.device));
  }
  return std::any(std::move(targets));
}

std::any FindFootprints(const Compilation& compilation) {
  std::vector<StepFootprint> footprints;
  footprints.reserve(compilation.plan->steps.size());
  for (const Step& step : compilation.plan->steps) {
    footprints.emplace_back(*compilation.plan, step);
  }
  return footprints;
}

std::any FindLifetimes(const Compilation& compilation) {
  return Lifetimes(*compilation.plan);
}

std::vector<PassInfo> BuiltInPasses() {
  using enum PassInfo::Kind;
  using enum PassInfo::Form;
  const auto fusion = [](std::string name, std::string summary,
                         PassFactory make, std::vector<std::string> required) {
    return PassInfo{std::move(name), std::move(summary), std::move(make),
                    kFunction,       kUnboundPlan,       std::move(required),
                    {kTargets}};
  };
  return {
      {"inline_calls", "replaces each call of a graph by its statements",
       RunHook(InlineCalls), kFunction, kGraph},
      {"rewrite_before_inference", "applies the rules that see composite ops",
       RewriteStage(kBeforeInference), kFunction, kFlatGraph},
      {"rewrite_after_inference",
       "decomposes composite ops, and applies the other rules",
       RewriteStage(kAfterInference), kFunction, kFlatGraph},
      {"lower", "makes a plan with a step per statement", RunHook(Lower),
       kLowering, kFlatGraph},
      {kTargets, "finds each kernel's backend", AnalysisHook(FindTargets),
       kAnalysis, kPlan},
      {kFootprints, "finds what each step reads and writes",
       AnalysisHook(FindFootprints), kAnalysis, kPlan},
      {kLifetimes, "finds each buffer's first and last step",
       AnalysisHook(FindLifetimes), kAnalysis, kPlan},
      fusion("keep_channels_last", "keeps a convolution's layout after it",
             RunHook(KeepChannelsLast), {}),
      fusion("stage_fixed_results", "keeps work on fixed inputs apart",
             RunHook(StageFixedResults), {}),
      fusion("pack_fixed_weights", "repacks a matmul's fixed weights",
             RunHook(PackFixedWeights), {kTargets}),
      fusion("fold_fixed_results", "has work on fixed inputs done once",
             RunHook(FoldFixedResults), {}),
      fusion("remove_dead_stores", "drops what nothing reads",
             RunHook(RemoveDeadStores), {}),
      fusion("inline_into_loops", "recomputes pointwise results where read",
             RunHook(InlineIntoLoops), {}),
      fusion("inline_into_contractions", "the same, for matmul and attention",
             RunHook(InlineIntoContractions), {kTargets}),
      fusion("share_repeated_steps", "reads a repeated result from its first",
             RunHook(ShareRepeatedSteps), {}),
      fusion("restore_in_place_writes", "changes an input instead of its copy",
             RunHook(RestoreInPlaceWrites), {kFootprints}),
      fusion("normalize_axes", "splits, orders and merges each kernel's axes",
             RunHook(NormalizeAxes), {}),
      fusion("merge_steps", "joins a step with one that it reads from",
             RunHook(MergeSteps), {kTargets, kFootprints}),
      {"bind_kernels",
       "gives each kernel its own numbering",
       RunHook(BindKernels),
       kLowering,
       kUnboundPlan,
       {},
       {kTargets}},
      {"plan_memory",
       "gives each temporary a slot in the arena",
       RunHook(PlanMemory),
       kFunction,
       kBoundPlan,
       {kLifetimes},
       {kTargets, kFootprints, kLifetimes}},
  };
}

}  // namespace

absl::StatusOr<PassManager> DefaultPipeline() {
  PassManager pipeline("compile");
  for (PassInfo& pass : BuiltInPasses()) {
    SIROCCO_RETURN_IF_ERROR(
        pipeline.registry().Register(std::move(pass)).status());
  }
  for (const char* pass : {
           // First, so that rules see into the graphs that are called.
           "inline_calls",
           "rewrite_before_inference",
           "rewrite_after_inference",
           "lower",
           // Inlining and merging count readers, so the dead ones go first.
           "remove_dead_stores",
           // While each kernel still has the axes of its op.
           "keep_channels_last",
           "stage_fixed_results",
           "inline_into_loops",
           "remove_dead_stores",
           "share_repeated_steps",
           // After inlining, which leaves the two copies bare.
           "restore_in_place_writes",
           // The merger can only invert addresses that have no // or %.
           "normalize_axes",
           "merge_steps",
           "inline_into_contractions",
           "remove_dead_stores",
           "pack_fixed_weights",
           "normalize_axes",
           "fold_fixed_results",
           "bind_kernels",
           "plan_memory",
       }) {
    SIROCCO_RETURN_IF_ERROR(pipeline.AddWithAnalyses(pass));
  }
  return pipeline;
}

absl::StatusOr<RewriteRegistry> DefaultRules() {
  RewriteRegistry registry;
  for (RewriteRule& rule : BuiltInRules()) {
    SIROCCO_RETURN_IF_ERROR(
        registry.Register(kAfterInference, std::move(rule)));
  }
  return registry;
}

}  // namespace sirocco
