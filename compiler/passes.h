// The passes from graph to plan. Each returns whether it changed anything.
#pragma once

#include "absl/status/statusor.h"
#include "compiler/pass_manager.h"
#include "compiler/rewrite.h"

namespace sirocco {

// Replaces each call by its body's statements, whose origins gain the layer
// path, and each context by the casts and flags that it stands for.
absl::StatusOr<bool> InlineCalls(Compilation& compilation);

// Analyses of a plan, by name, and what each gives.
inline constexpr char kTargets[] = "targets";        // Targets
inline constexpr char kFootprints[] = "footprints";  // A StepFootprint each.
inline constexpr char kLifetimes[] = "lifetimes";    // A Lifetime per buffer.
// Covers the devices of all kernels.
using Targets = std::map<DeviceId, const Target*>;

// Makes the plan: one step per primitive statement. Views become addresses, and
// a write over all of a temporary becomes a new buffer.
absl::StatusOr<bool> Lower(Compilation& compilation);

// Lays out the temporaries between convolutions with their channels last, and
// drops the copies that this leaves idle.
absl::StatusOr<bool> KeepChannelsLast(Compilation& compilation);

// These three do nothing without fixed inputs. The first keeps what follows
// from those alone from being recomputed by its readers, unless it is larger.
absl::StatusOr<bool> StageFixedResults(Compilation& compilation);
// Copies a matmul's fixed weights into the panels that its target asks for.
absl::StatusOr<bool> PackFixedWeights(PassRun& run);
// Takes what follows from fixed inputs out of the arena, to be made once.
absl::StatusOr<bool> FoldFixedResults(Compilation& compilation);

// Drops stores that nothing reads, and then the steps that store nothing.
absl::StatusOr<bool> RemoveDeadStores(Compilation& compilation);

// Recomputes pointwise results where they are read, when that is cheaper than
// keeping them. The first pass leaves matmul and attention alone, so that what
// lies between two of them can first become an epilogue.
absl::StatusOr<bool> InlineIntoLoops(Compilation& compilation);
absl::StatusOr<bool> InlineIntoContractions(PassRun& run);

// Turns "copy an input, change the copy, copy it back" into changing the input.
absl::StatusOr<bool> RestoreInPlaceWrites(PassRun& run);

// Points the readers of a repeated computation at its first result, which
// leaves the repeat dead.
absl::StatusOr<bool> ShareRepeatedSteps(Compilation& compilation);

// Splits, orders and merges each kernel's axes so that addresses are as plain
// as they can be.
absl::StatusOr<bool> NormalizeAxes(Compilation& compilation);

// Joins a step with one that it reads from, where each point needs only what
// the matching point produced. This makes epilogues and whole-row kernels.
absl::StatusOr<bool> MergeSteps(PassRun& run);

// Renumbers each kernel's buffers, symbols and faults from 0, so that kernels
// of one structure are equal.
absl::StatusOr<bool> BindKernels(Compilation& compilation);

// Gives each temporary a slot in the arena.
absl::StatusOr<bool> PlanMemory(PassRun& run);

// All of them, registered and in order, but not finalized.
absl::StatusOr<PassManager> DefaultPipeline();
absl::StatusOr<RewriteRegistry> DefaultRules();

}  // namespace sirocco
