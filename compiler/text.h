// Reads back what ToString makes of kernels and plans. An error is
// InvalidArgument, and gives the line and column.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/pass.h"

namespace sirocco {

// A bound kernel, which declares its own symbols and buffers.
absl::StatusOr<Kernel> ParseKernel(absl::string_view text);
// The result is verified.
absl::StatusOr<Plan> ParsePlan(absl::string_view text);
// A graph or a plan.
absl::StatusOr<Compilation> ParseCompilation(absl::string_view text);

// What Verify finds, and the step that it is in: -1 for the buffers, and one
// past the last for the outputs.
struct PlanFlaw {
  std::string problem;
  int step = -1;
};
std::optional<PlanFlaw> FindFlaw(const Plan& plan);

}  // namespace sirocco
