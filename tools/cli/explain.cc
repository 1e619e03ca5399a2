#include <optional>
#include <span>
#include <sstream>
#include <utility>

#include "sirocco/c_profile.h"
#include "tools/cli/commands.h"
#include "tools/cli/session.h"

namespace sirocco::cli {
namespace {

using Graphs = std::vector<const sirocco_explanation*>;

Owned<sirocco_explanation> ExplainVariant(const Session& session,
                                          size_t variant,
                                          std::optional<DLDevice> device) {
  sirocco_program* program = nullptr;
  Check(sirocco_model_program(session.model, variant, &program));
  const Owned<sirocco_program> owned(program, sirocco_program_free);
  sirocco_explanation* explanation = nullptr;
  Check(sirocco_explain(session.runtime, program, device ? &*device : nullptr,
                        &explanation));
  return {explanation, sirocco_explanation_free};
}

void PrintText(const sirocco_explanation& graph, const std::string& show,
               std::ostream& out) {
  if (show == "graph" || show == "plan") {
    out << (show == "graph" ? graph.graph : graph.plan);
    return;
  }
  for (const auto& kernel : std::span(graph.kernels, graph.kernel_count)) {
    out << "# " << kernel.name << '\n'
        << (show == "code" ? kernel.code : kernel.source) << '\n';
  }
}

void Print(const Session& session, const Graphs& graphs,
           const std::string& show, std::ostream& out) {
  const sirocco_report report = {graphs.data(), graphs.size()};
  if (show == "dot") {
    Check(sirocco_report_write_dot(&report, WriterTo(out)));
  } else if (show == "report") {
    out << session.info.coverage << '\n';
    Check(sirocco_report_write_text(&report, WriterTo(out)));
  } else {
    for (const sirocco_explanation* graph : graphs)
      PrintText(*graph, show, out);
  }
}

}  // namespace

void Explain(const ExplainOptions& options) {
  // A device that is asked for need not be in the machine.
  ModelOptions model = options.model;
  std::optional<DLDevice> device;
  if (!model.device.empty()) {
    device = ParseDevice(std::exchange(model.device, "cpu"));
  }
  std::ostringstream text;
  WithModel(model, [&](const Session& session) {
    const size_t count = session.info.variant_count;
    if (options.variant >= count) {
      throw Error("the file has only variants 0 to " +
                  std::to_string(count - 1));
    }
    std::vector<Owned<sirocco_explanation>> owned;
    Graphs graphs;
    for (size_t i = 0; i < count; ++i) {
      if (options.variant.value_or(i) != i) continue;
      graphs.push_back(
          owned.emplace_back(ExplainVariant(session, i, device)).get());
    }
    Print(session, graphs, options.show, text);
  });
  WriteText(options.output, text.str());
}

}  // namespace sirocco::cli
