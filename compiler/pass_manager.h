// Runs passes in order, and owns verifying, timing and dumping.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/plan.h"
#include "compiler/target.h"
#include "symbolic/graph.h"

namespace sirocco {

// What passes work on: the graph, and from lowering on the plan.
struct Compilation {
  Graph graph;
  std::optional<Plan> plan;
  // Covers every device of the graph.
  std::function<const Target&(DeviceId)> target;
};

struct Pass {
  std::string name;
  // Returns whether it changed anything.
  std::function<absl::StatusOr<bool>(Compilation&)> run;
};

struct PassReport {
  const Pass& pass;
  const Compilation& compilation;  // As the pass left it.
  bool changed;
  double seconds;
};

class PassManager {
 public:
  using Listener = std::function<void(const PassReport&)>;

  PassManager(std::string name, std::vector<Pass> passes)
      : name_(std::move(name)), passes_(std::move(passes)) {}

  // Stops at the first pass that fails or leaves invalid IR, and names it.
  absl::Status Run(Compilation& compilation,
                   const Listener& after_pass = nullptr) const;

 private:
  std::string name_;
  std::vector<Pass> passes_;
};

// The plan, or the graph while there is none.
std::string ToString(const Compilation& compilation);

}  // namespace sirocco
