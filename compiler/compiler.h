// The pipeline from graph to plan, with the passes and rules that a host adds.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "compiler/pass_manager.h"
#include "compiler/rewrite.h"

namespace sirocco {

// The names of passes to run; by default, the whole pipeline.
using PassChoice = std::optional<std::vector<std::string>>;

// Safe to use from many threads. A run keeps the passes and rules that it
// started with.
class Compiler {
 public:
  explicit Compiler(Dumps dumps = {});

  // `pattern` is as for ParseRule.
  absl::Status AddRule(const std::string& name, absl::string_view stage,
                       absl::string_view pattern);
  // Registers the pass, and with `after` also puts it in the pipeline.
  absl::Status AddPass(PassInfo pass, const std::optional<std::string>& after);
  Events& events() { return events_; }

  // Chosen passes bring the analyses that they require. `events`, if given,
  // stands in for events(), and should have that as its parent.
  absl::Status Run(Compilation& compilation, const PassChoice& passes = {},
                   const Events* events = nullptr) const;

  // A table of the registered passes, and then the pipeline.
  absl::StatusOr<std::string> ListPasses() const;
  // Text for `sirocco opt`: `graph`, under comments that give `error` and the
  // command to run.
  std::string Reproducer(const Graph& graph, const absl::Status& error) const;

 private:
  struct Setup;
  absl::StatusOr<std::shared_ptr<const Setup>> Snapshot() const;
  // Edits a copy, which takes over if all goes well.
  absl::Status Change(absl::FunctionRef<absl::Status(Setup&)> edit);

  const Dumps dumps_;
  Events events_;
  mutable std::mutex mutex_;
  absl::StatusOr<std::shared_ptr<const Setup>> setup_;
};

// A pass that hands the IR to `transform` as text, and takes back what it
// gives, unless that is empty. The form, inputs and outputs must stay the same.
PassInfo TextPass(
    std::string name,
    std::function<absl::StatusOr<std::string>(const std::string&)> transform);

// The times of the last run, and the rules' hits.
std::string TimingTable(const Compilation& compilation);

}  // namespace sirocco
