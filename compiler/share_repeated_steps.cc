#include <algorithm>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "compiler/fusion_support.h"
#include "compiler/passes.h"

namespace sirocco {
namespace {

// Equal for two steps that store the same values at the same addresses.
std::string Computation(const Plan& plan, const Step& step,
                        const std::vector<int>& writes_so_far) {
  Kernel kernel = step.kernel;
  const Buffer& result =
      plan.buffers[std::exchange(kernel.stores[0].buffer, 0)];
  for (Node& node : kernel.nodes) node.fault = 0;
  std::string key =
      absl::StrCat(step.device.ToString(), " ", result.size().ToString(), " ",
                   ToString(kernel));
  for (const int buffer : step.Reads()) {
    absl::StrAppend(&key, " ", writes_so_far[plan.buffers[buffer].alias]);
  }
  return key;
}

}  // namespace

absl::StatusOr<bool> ShareRepeatedSteps(Compilation& compilation) {
  Plan& plan = *compilation.plan;
  std::vector<int> writers(plan.buffers.size());
  for (const Step& step : plan.steps) {
    for (const int buffer : step.Writes()) ++writers[buffer];
  }
  std::vector<int> writes_so_far(plan.buffers.size());
  std::vector<int> renamed(plan.buffers.size());
  std::iota(renamed.begin(), renamed.end(), 0);
  absl::flat_hash_map<std::string, int> results;
  bool changed = false;
  for (Step& step : std::exchange(plan.steps, {})) {
    if (changed) RenameBuffers(renamed, step);
    if (step.kernel.stores.size() == 1) {
      const int buffer = step.kernel.stores[0].buffer;
      if (writers[buffer] == 1 && plan.buffers[buffer].home == Buffer::kArena) {
        const std::string key = Computation(plan, step, writes_so_far);
        renamed[buffer] = results.try_emplace(key, buffer).first->second;
        if (renamed[buffer] != buffer) {
          changed = true;
          continue;
        }
      }
    }
    for (const int id : step.Writes()) ++writes_so_far[plan.buffers[id].alias];
    plan.steps.push_back(std::move(step));
  }
  return changed;
}

}  // namespace sirocco
