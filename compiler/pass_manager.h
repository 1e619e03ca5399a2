// Runs passes in order, and owns analyses, verifying, timing and dumping.
#pragma once

#include <string>
#include <vector>

#include "compiler/events.h"
#include "compiler/pass.h"

namespace sirocco {

class PassManager {
 public:
  explicit PassManager(std::string name, PassRegistry registry = {})
      : name_(std::move(name)), registry_(std::move(registry)) {}

  PassRegistry& registry() { return registry_; }
  const PassRegistry& registry() const { return registry_; }
  const std::vector<std::string>& passes() const { return passes_; }

  // These undo Finalize.
  absl::Status Add(absl::string_view pass);
  // After the first occurrence of `anchor`.
  absl::Status AddAfter(absl::string_view pass, absl::string_view anchor);
  // Adds first the analyses that it requires and that are not there yet.
  absl::Status AddWithAnalyses(absl::string_view pass);

  // Checks that all a pass requires, directly or not, comes before it.
  absl::Status Finalize(Dumps dumps = {});

  // Stops at the first pass that fails or leaves invalid IR, and names it. Many
  // threads may run one pipeline.
  absl::Status Run(Compilation& compilation,
                   const Events& events = Events()) const;

 private:
  class Execution;
  struct Entry {
    int id = 0;
    bool dumps_before = false;
    bool dumps_after = false;
  };

  // All that `pass` requires, each before what requires it. `path` holds the
  // passes that led here.
  absl::Status CollectRequirements(absl::string_view pass,
                                   std::vector<std::string> path,
                                   std::vector<std::string>& required) const;

  std::string name_;
  PassRegistry registry_;
  std::vector<std::string> passes_;
  std::optional<std::vector<Entry>> entries_;  // Once finalized.
  Dumps dumps_;
};

// The types of the inputs, as events give them.
std::string InputTypes(const Graph& graph);

}  // namespace sirocco
