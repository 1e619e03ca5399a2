// What a pass is, what it works on, and the registry that names it.
#pragma once

#include <any>
#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "compiler/plan.h"
#include "compiler/target.h"
#include "symbolic/graph.h"
#include "symbolic/status.h"

namespace sirocco {

class RewriteRegistry;

struct PassTiming {
  std::string name;
  std::array<double, 3> seconds = {};  // Initialize, run and finalize.
  bool changed = false;
};

// What passes work on: the graph, and from lowering on the plan.
struct Compilation {
  Graph graph;
  std::optional<Plan> plan;
  std::function<absl::StatusOr<const Target*>(DeviceId)> target;
  std::shared_ptr<const RewriteRegistry> rules;

  // By position in the pipeline, as far as the last run got.
  std::vector<PassTiming> timings;
  std::map<std::string, int64_t> rule_hits;
};

// The plan, or the graph while there is none.
std::string ToString(const Compilation& compilation);
absl::Status Verify(const Compilation& compilation);

// Which IR is shown, and where. Each list is "none", "all" or names with commas
// between; unknown names are ignored.
struct Dumps {
  std::string before;
  std::string after;
  std::string wrap;   // Both.
  std::string rules;  // Shows what each of these replaces, and by what.
  std::function<void(absl::string_view)> write;

  static bool Lists(absl::string_view list, absl::string_view name);
};

// What a pass's hooks are given.
class PassRun {
 public:
  virtual ~PassRun() = default;

  virtual Compilation& compilation() = 0;
  virtual const Dumps& dumps() const = 0;
  // Ends the run with success once this pass is done.
  virtual void EndPipeline() = 0;

  // The result of a required analysis, computed anew if a change invalidated
  // it. It lasts until the hook returns.
  template <typename T>
  absl::StatusOr<const T*> Get(absl::string_view analysis) {
    SIROCCO_ASSIGN_OR_RETURN(const std::any* result, Result(analysis));
    if (const T* typed = std::any_cast<T>(result)) return typed;
    return absl::InternalError(
        absl::StrCat("analysis ", analysis, " gives another type"));
  }
  // For an analysis.
  virtual void SetResult(std::any result) = 0;

 private:
  virtual absl::StatusOr<const std::any*> Result(absl::string_view name) = 0;
};

// Each run makes its own instance. A hook gives whether it changed the IR.
class Pass {
 public:
  virtual ~Pass() = default;
  virtual absl::StatusOr<bool> Initialize(PassRun& /*run*/) { return false; }
  virtual absl::StatusOr<bool> Run(PassRun& run) = 0;
  virtual absl::StatusOr<bool> Finalize(PassRun& /*run*/) { return false; }
};

using PassFactory = std::function<std::unique_ptr<Pass>()>;
// Passes that need only the Run hook.
PassFactory RunHook(std::function<absl::StatusOr<bool>(PassRun&)> run);
PassFactory RunHook(absl::StatusOr<bool> (*run)(Compilation&));
PassFactory AnalysisHook(
    std::function<absl::StatusOr<std::any>(const Compilation&)> analyze);

struct PassInfo {
  // An analysis changes nothing, and a lowering moves to a later form.
  enum Kind : uint8_t { kFunction, kAnalysis, kLowering };
  // A flat graph has no calls or contexts. A plan is bound once each kernel has
  // its own numbering.
  enum Form : uint8_t {
    kAnyForm,
    kGraph,
    kPlan,
    kFlatGraph,
    kUnboundPlan,
    kBoundPlan
  };

  std::string name;
  std::string summary;
  PassFactory make;
  Kind kind = kFunction;
  Form takes = kAnyForm;
  std::vector<std::string> required;
  // The analyses that stay valid even if it changes the IR.
  std::vector<std::string> preserved;
  int id = -1;  // Set by the registry.

  bool is_analysis() const { return kind == kAnalysis; }
  absl::string_view KindName() const;
};

bool HasForm(const Compilation& compilation, PassInfo::Form form);
// "a graph", "a bound plan", ...
absl::string_view Name(PassInfo::Form form);

class PassRegistry {
 public:
  // Gives the id. Fails on a name that is taken or is not an identifier.
  absl::StatusOr<int> Register(PassInfo pass);
  // The result lasts until the next registration.
  absl::StatusOr<const PassInfo*> Find(absl::string_view name) const;
  // By id.
  const std::vector<PassInfo>& List() const { return passes_; }

 private:
  std::vector<PassInfo> passes_;
};

// Names go in comma lists, so they hold only letters, digits and underscores.
absl::Status CheckName(absl::string_view what, absl::string_view name);

}  // namespace sirocco
