// Readies a variant that was read for the place where it will run.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/files/saved_program.h"

namespace sirocco {

struct Placement {
  // Takes the place of the variant's GPUs, or of the CPU if it has none.
  std::optional<DeviceId> device;
  bool cpu_arguments = false;  // And outputs.
};

// Also copies each output that would be a view of a weight or a real, since the
// caller may keep it and write to it.
absl::Status Place(SavedVariant& variant, const Placement& placement);

// The graph's requirements, and that no tensor has over `limit` elements.
absl::StatusOr<std::vector<Requirement>> RequirementsWithin(const Graph& graph,
                                                            int64_t limit);

}  // namespace sirocco
