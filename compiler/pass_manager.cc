#include "compiler/pass_manager.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/strings/str_join.h"

namespace sirocco {
namespace {

bool Contains(absl::Span<const std::string> names, absl::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

}  // namespace

// One run of a pipeline.
class PassManager::Execution final : public PassRun {
 public:
  Execution(const PassManager& manager, Compilation& compilation,
            const Events& events)
      : manager_(manager), compilation_(compilation), events_(events) {}

  absl::Status RunAll() {
    const auto describe = [&](Event& event) {
      Describe(manager_.name_, event);
    };
    return events_.Span(Event::kPipeline, describe, [&] {
      compilation_.timings.clear();
      for (const Entry& entry : *manager_.entries_) {
        SIROCCO_RETURN_IF_ERROR(RunEntry(entry));
        if (has_ended_) break;
      }
      return absl::OkStatus();
    });
  }

  Compilation& compilation() override { return compilation_; }
  const Dumps& dumps() const override { return manager_.dumps_; }
  void EndPipeline() override { has_ended_ = true; }
  void SetResult(std::any result) override {
    results_[current_->name] = std::move(result);
  }

 private:
  void Describe(const std::string& name, Event& event) {
    if (!types_) types_ = InputTypes(compilation_.graph);
    event.name = name;
    event.graph = compilation_.graph.name;
    event.types = *types_;
  }

  void Dump(absl::string_view when, const PassInfo& pass) const {
    dumps().write(
        absl::StrCat("# ", when, " ", pass.name, "\n", ToString(compilation_)));
  }

  absl::Status RunEntry(const Entry& entry) {
    const PassInfo& pass = manager_.registry_.List()[entry.id];
    PassTiming& timing = compilation_.timings.emplace_back();
    timing.name = pass.name;
    if (entry.dumps_before) Dump("before", pass);
    if (!pass.is_analysis() || !results_.contains(pass.name)) {
      SIROCCO_RETURN_IF_ERROR(Annotate(
          RunPass(pass, timing),
          absl::StrCat(manager_.name_, ", step ", compilation_.timings.size(),
                       " (", pass.name, ")")));
    }
    if (entry.dumps_after) Dump("after", pass);
    return absl::OkStatus();
  }

  absl::Status RunPass(const PassInfo& pass, PassTiming& timing) {
    const auto describe = [&](Event& event) {
      Describe(pass.name, event);
      event.flags = std::string(pass.KindName());
    };
    const PassInfo* const outer = std::exchange(current_, &pass);
    absl::Status status = events_.Span(Event::kPass, describe,
                                       [&] { return RunHooks(pass, timing); });
    current_ = outer;
    return status;
  }

  absl::Status RunHooks(const PassInfo& pass, PassTiming& timing) {
    if (!HasForm(compilation_, pass.takes)) {
      using enum PassInfo::Form;
      constexpr std::array kForms = {kFlatGraph, kGraph, kBoundPlan,
                                     kUnboundPlan, kPlan};
      const auto fits = [&](auto form) { return HasForm(compilation_, form); };
      return absl::InvalidArgumentError(
          absl::StrCat("got ", Name(*std::ranges::find_if(kForms, fits)),
                       "; expected ", Name(pass.takes)));
    }
    const std::unique_ptr<Pass> instance = pass.make();
    constexpr std::array kHooks = {&Pass::Initialize, &Pass::Run,
                                   &Pass::Finalize};
    for (size_t hook = 0; hook < kHooks.size(); ++hook) {
      const auto start = std::chrono::steady_clock::now();
      const absl::StatusOr<bool> changed = ((*instance).*kHooks[hook])(*this);
      const std::chrono::duration<double> time =
          std::chrono::steady_clock::now() - start;
      timing.seconds[hook] = time.count();
      SIROCCO_RETURN_IF_ERROR(changed.status());
      if (!*changed) continue;
      timing.changed = true;
      SIROCCO_RETURN_IF_ERROR(AfterChange(pass));
    }
    if (pass.is_analysis()) results_.try_emplace(pass.name);
    return absl::OkStatus();
  }

  absl::Status AfterChange(const PassInfo& pass) {
    if (pass.is_analysis()) {
      return absl::InternalError("an analysis must not change the IR");
    }
    std::erase_if(results_, [&](const auto& result) {
      return !Contains(pass.preserved, result.first);
    });
    absl::Status validity = Verify(compilation_);
    if (validity.ok()) return validity;
    return absl::InternalError(
        absl::StrCat("left invalid IR: ", validity.message()));
  }

  absl::StatusOr<const std::any*> Result(absl::string_view name) override {
    SIROCCO_ASSIGN_OR_RETURN(const PassInfo* analysis,
                             manager_.registry_.Find(name));
    if (!analysis->is_analysis() || !Contains(current_->required, name)) {
      return absl::InternalError(
          absl::StrCat(name, " is not among the analyses that it requires"));
    }
    if (!results_.contains(analysis->name)) {
      PassTiming within_the_caller;
      SIROCCO_RETURN_IF_ERROR(
          Annotate(RunPass(*analysis, within_the_caller), name));
    }
    return &results_[analysis->name];
  }

  const PassManager& manager_;
  Compilation& compilation_;
  const Events& events_;
  const PassInfo* current_ = nullptr;
  std::map<std::string, std::any> results_;  // Of the valid analyses.
  std::optional<std::string> types_;
  bool has_ended_ = false;
};

absl::Status PassManager::Add(absl::string_view pass) {
  SIROCCO_RETURN_IF_ERROR(registry_.Find(pass).status());
  passes_.emplace_back(pass);
  entries_.reset();
  return absl::OkStatus();
}

absl::Status PassManager::AddAfter(absl::string_view pass,
                                   absl::string_view anchor) {
  SIROCCO_RETURN_IF_ERROR(registry_.Find(pass).status());
  const auto found = std::ranges::find(passes_, anchor);
  if (found == passes_.end()) {
    return absl::NotFoundError(
        absl::StrCat("pipeline ", name_, " has no pass '", anchor, "'; it has ",
                     absl::StrJoin(passes_, ", ")));
  }
  passes_.emplace(found + 1, pass);
  entries_.reset();
  return absl::OkStatus();
}

absl::Status PassManager::AddWithAnalyses(absl::string_view pass) {
  std::vector<std::string> required;
  SIROCCO_RETURN_IF_ERROR(CollectRequirements(pass, {}, required));
  for (const std::string& name : required) {
    SIROCCO_ASSIGN_OR_RETURN(const PassInfo* info, registry_.Find(name));
    if (info->is_analysis() && !Contains(passes_, name)) {
      SIROCCO_RETURN_IF_ERROR(Add(name));
    }
  }
  return Add(pass);
}

absl::Status PassManager::CollectRequirements(
    absl::string_view pass, std::vector<std::string> path,
    std::vector<std::string>& required) const {
  SIROCCO_ASSIGN_OR_RETURN(const PassInfo* info, registry_.Find(pass));
  path.emplace_back(pass);
  for (const std::string& name : info->required) {
    if (Contains(path, name)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the requirements form a cycle: ", absl::StrJoin(path, " -> "),
          " -> ", name));
    }
    if (Contains(required, name)) continue;
    SIROCCO_RETURN_IF_ERROR(CollectRequirements(name, path, required));
    required.push_back(name);
  }
  return absl::OkStatus();
}

absl::Status PassManager::Finalize(Dumps dumps) {
  std::vector<Entry> entries;
  for (const std::string& pass : passes_) {
    const std::string place = absl::StrCat(name_, ", pass ", pass);
    std::vector<std::string> required;
    SIROCCO_RETURN_IF_ERROR(
        Annotate(CollectRequirements(pass, {}, required), place));
    for (const std::string& name : required) {
      if (Contains({passes_.data(), entries.size()}, name)) continue;
      return absl::InvalidArgumentError(absl::StrCat(
          place, " requires ", name, ", which ",
          Contains(passes_, name) ? "comes later" : "is not in the pipeline"));
    }
    const auto dumped_by = [&](const std::string& list) {
      return dumps.write != nullptr &&
             (Dumps::Lists(list, pass) || Dumps::Lists(dumps.wrap, pass));
    };
    SIROCCO_ASSIGN_OR_RETURN(const PassInfo* info, registry_.Find(pass));
    entries.push_back(
        {info->id, dumped_by(dumps.before), dumped_by(dumps.after)});
  }
  entries_ = std::move(entries);
  dumps_ = std::move(dumps);
  return absl::OkStatus();
}

absl::Status PassManager::Run(Compilation& compilation,
                              const Events& events) const {
  if (!entries_) {
    return absl::FailedPreconditionError(
        absl::StrCat("pipeline ", name_, " is not finalized"));
  }
  return Execution(*this, compilation, events).RunAll();
}

std::string InputTypes(const Graph& graph) {
  return absl::StrJoin(
      graph.inputs, ", ", [&](std::string* text, const Input& input) {
        const auto* tensor = std::get_if<Tensor>(&input.value);
        *text += tensor != nullptr ? graph.type(*tensor).ToString()
                                   : std::get<Expr>(input.value).ToString();
      });
}

}  // namespace sirocco
