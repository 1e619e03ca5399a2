#include "compiler/pass.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace sirocco {

std::string ToString(const Compilation& compilation) {
  return compilation.plan ? ToString(*compilation.plan)
                          : ToString(compilation.graph);
}

absl::Status Verify(const Compilation& compilation) {
  return compilation.plan ? Verify(*compilation.plan)
                          : Verify(compilation.graph);
}

bool Dumps::Lists(absl::string_view list, absl::string_view name) {
  for (const auto item : absl::StrSplit(list, absl::ByAnyChar(", "))) {
    if (item == name || item == "all") return true;
  }
  return false;
}

PassFactory RunHook(std::function<absl::StatusOr<bool>(PassRun&)> run) {
  struct OneHook final : Pass {
    absl::StatusOr<bool> Run(PassRun& run) override { return hook(run); }
    std::function<absl::StatusOr<bool>(PassRun&)> hook;
  };
  return [run = std::move(run)] {
    auto pass = std::make_unique<OneHook>();
    pass->hook = run;
    return pass;
  };
}

PassFactory RunHook(absl::StatusOr<bool> (*run)(Compilation&)) {
  return RunHook([run](PassRun& pass) { return run(pass.compilation()); });
}

PassFactory AnalysisHook(
    std::function<absl::StatusOr<std::any>(const Compilation&)> analyze) {
  return RunHook(
      [analyze = std::move(analyze)](PassRun& run) -> absl::StatusOr<bool> {
        SIROCCO_ASSIGN_OR_RETURN(std::any result, analyze(run.compilation()));
        run.SetResult(std::move(result));
        return false;
      });
}

absl::string_view PassInfo::KindName() const {
  return std::array{"function", "analysis", "lowering"}[kind];
}

bool HasForm(const Compilation& compilation, PassInfo::Form form) {
  if (form == PassInfo::kAnyForm) return true;
  const bool is_graph =
      form == PassInfo::kGraph || form == PassInfo::kFlatGraph;
  if (is_graph == compilation.plan.has_value()) return false;
  if (form <= PassInfo::kPlan) return true;
  if (is_graph) {
    return std::ranges::none_of(
        compilation.graph.statements,
        [](const Statement& next) { return next.callee || next.contexts; });
  }
  return std::ranges::all_of(compilation.plan->steps, [&](const Step& step) {
    return step.kind != Step::kKernel ||
           step.buffers.empty() == (form == PassInfo::kUnboundPlan);
  });
}

absl::string_view Name(PassInfo::Form form) {
  return std::array{"anything",     "a graph",         "a plan",
                    "a flat graph", "an unbound plan", "a bound plan"}[form];
}

absl::Status CheckName(absl::string_view what, absl::string_view name) {
  const auto fits = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  if (!name.empty() && std::ranges::all_of(name, fits) && name != "all" &&
      name != "none") {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "a ", what, " cannot be named '", name,
      "'; expected letters, digits and underscores, but not all or none"));
}

absl::StatusOr<int> PassRegistry::Register(PassInfo pass) {
  SIROCCO_RETURN_IF_ERROR(CheckName("pass", pass.name));
  if (std::ranges::find(passes_, pass.name, &PassInfo::name) != passes_.end()) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is already a pass named ", pass.name));
  }
  if (pass.make == nullptr) {
    return absl::InvalidArgumentError(
        absl::StrCat("pass ", pass.name, " has nothing to run"));
  }
  pass.id = static_cast<int>(passes_.size());
  return passes_.emplace_back(std::move(pass)).id;
}

absl::StatusOr<const PassInfo*> PassRegistry::Find(
    absl::string_view name) const {
  const auto found = std::ranges::find(passes_, name, &PassInfo::name);
  if (found != passes_.end()) return &*found;
  const auto append_name = [](std::string* text, const PassInfo& pass) {
    *text += pass.name;
  };
  return absl::NotFoundError(
      absl::StrCat("there is no pass named '", name, "'; there are ",
                   absl::StrJoin(passes_, ", ", append_name)));
}

}  // namespace sirocco
