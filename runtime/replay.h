// Runs a plan.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "runtime/bound_plan.h"
#include "runtime/program.h"

namespace sirocco {

absl::StatusOr<std::unique_ptr<Program>> MakeProgram(
    Graph graph, LoadedPlan loaded, std::shared_ptr<Stats> stats,
    std::shared_ptr<const Profiler> profiler);

// Runs the program, and gives kMismatch if it refuses the arguments.
absl::Status TryProgram(const Program& program,
                        absl::Span<const CallArgument> arguments, Host& host);

// Frees what the program keeps of the fixed inputs that were given at any of
// these addresses, which other values may then take.
void ForgetFixedInputs(const Program& program,
                       absl::Span<const void* const> addresses);

}  // namespace sirocco
