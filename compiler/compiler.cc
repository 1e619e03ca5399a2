#include "compiler/compiler.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "compiler/passes.h"

namespace sirocco {

struct Compiler::Setup {
  PassManager pipeline;
  RewriteRegistry rules;
  std::string rule_options;  // The host's rules, for `sirocco opt`.
  std::vector<std::string> host_passes;
};

Compiler::Compiler(Dumps dumps) : dumps_(std::move(dumps)) {
  setup_ = [&]() -> absl::StatusOr<std::shared_ptr<const Setup>> {
    SIROCCO_ASSIGN_OR_RETURN(PassManager pipeline, DefaultPipeline());
    SIROCCO_ASSIGN_OR_RETURN(RewriteRegistry rules, DefaultRules());
    SIROCCO_RETURN_IF_ERROR(pipeline.Finalize(dumps_));
    return std::make_shared<const Setup>(
        Setup{std::move(pipeline), std::move(rules)});
  }();
}

absl::StatusOr<std::shared_ptr<const Compiler::Setup>> Compiler::Snapshot()
    const {
  const std::scoped_lock lock(mutex_);
  return setup_;
}

absl::Status Compiler::Change(absl::FunctionRef<absl::Status(Setup&)> edit) {
  const std::scoped_lock lock(mutex_);
  SIROCCO_RETURN_IF_ERROR(setup_.status());
  auto setup = std::make_shared<Setup>(**setup_);
  SIROCCO_RETURN_IF_ERROR(edit(*setup));
  SIROCCO_RETURN_IF_ERROR(setup->pipeline.Finalize(dumps_));
  setup_ = std::move(setup);
  return absl::OkStatus();
}

absl::Status Compiler::AddRule(const std::string& name, absl::string_view stage,
                               absl::string_view pattern) {
  absl::StatusOr<RewriteRule> rule = ParseRule(name, pattern);
  SIROCCO_RETURN_IF_ERROR(Annotate(rule.status(), "rule " + name));
  return Change([&](Setup& setup) {
    absl::StrAppend(&setup.rule_options, " --rule ", name, " ", stage, " $'",
                    absl::CEscape(pattern), "'");
    return setup.rules.Register(stage, *std::move(rule));
  });
}

absl::Status Compiler::AddPass(PassInfo pass,
                               const std::optional<std::string>& after) {
  return Change([&](Setup& setup) {
    SIROCCO_RETURN_IF_ERROR(setup.pipeline.registry().Register(pass).status());
    if (!after) return absl::OkStatus();
    setup.host_passes.push_back(pass.name);
    return setup.pipeline.AddAfter(pass.name, *after);
  });
}

absl::Status Compiler::Run(Compilation& compilation, const PassChoice& passes,
                           const Events* events) const {
  SIROCCO_ASSIGN_OR_RETURN(const auto setup, Snapshot());
  compilation.rules = {setup, &setup->rules};
  if (events == nullptr) events = &events_;
  if (!passes) return setup->pipeline.Run(compilation, *events);
  PassManager chosen("opt", setup->pipeline.registry());
  for (const std::string& pass : *passes) {
    SIROCCO_RETURN_IF_ERROR(chosen.AddWithAnalyses(pass));
  }
  SIROCCO_RETURN_IF_ERROR(chosen.Finalize(dumps_));
  return chosen.Run(compilation, *events);
}

absl::StatusOr<std::string> Compiler::ListPasses() const {
  SIROCCO_ASSIGN_OR_RETURN(const auto setup, Snapshot());
  std::string text;
  const auto add_row = [&](const auto&... cells) {
    absl::StrAppendFormat(&text, "%-25s %-9s %-16s %s\n", cells...);
  };
  add_row("pass", "kind", "takes", "what it does");
  for (const PassInfo& pass : setup->pipeline.registry().List()) {
    add_row(pass.name, pass.KindName(), Name(pass.takes), pass.summary);
  }
  return absl::StrCat(
      text, "\npipeline: ", absl::StrJoin(setup->pipeline.passes(), ","), "\n");
}

std::string Compiler::Reproducer(const Graph& graph,
                                 const absl::Status& error) const {
  std::string text = absl::StrCat(
      "# ", absl::StrReplaceAll(error.message(), {{"\n", "\n# "}}), "\n");
  if (const auto setup = Snapshot(); setup.ok()) {
    absl::StrAppend(&text, "# Run: sirocco opt --generate-code",
                    (*setup)->rule_options, " FILE\n");
    for (const std::string& pass : (*setup)->host_passes) {
      absl::StrAppend(&text, "# That leaves out the host's pass ", pass, ".\n");
    }
  }
  return text + ToString(graph);
}

std::string TimingTable(const Compilation& compilation) {
  std::string text = absl::StrFormat("step %-25s %10s %10s %10s  (ms)\n",
                                     "pass", "initialize", "run", "finalize");
  int step = 0;
  for (const auto& [name, seconds, changed] : compilation.timings) {
    absl::StrAppendFormat(&text, "%4d %-25s %10.3f %10.3f %10.3f%s\n", ++step,
                          name, seconds[0] * 1e3, seconds[1] * 1e3,
                          seconds[2] * 1e3, changed ? "  changed" : "");
  }
  for (const auto& [rule, count] : compilation.rule_hits) {
    absl::StrAppend(&text, "hits of rule ", rule, ": ", count, "\n");
  }
  return text;
}

}  // namespace sirocco
