#include "runtime/report/report.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/profile/text_table.h"

namespace sirocco {
namespace {

std::string NameOf(const Step& step) {
  if (step.kind == Step::kKernel) return KernelName(step);
  if (step.kind == Step::kHostCall) return "host call " + step.host_name;
  return step.kind == Step::kGuard ? "value guard" : "transfer";
}

Work WorkAtHints(const Step& step) {
  if (step.kind != Step::kKernel) return {};
  std::vector<int64_t> hints;
  hints.reserve(step.symbols.size());
  for (const Expr& symbol : step.symbols) hints.push_back(symbol.Hint());
  return WorkOf(step.kernel, hints);
}

StepSummary Summarize(const Plan& plan, const Step& step) {
  const Origin& origin = MainOrigin(step);
  StepSummary summary{.step = &step,
                      .name = NameOf(step),
                      .layer = origin.layer,
                      .source = std::string(WithoutFolder(SourceLine(origin))),
                      .work = WorkAtHints(step)};
  for (const int buffer : step.Writes()) {
    const TensorType& type = plan.buffers[buffer].type;
    absl::StrAppend(&summary.results, summary.results.empty() ? "" : ", ",
                    ShortType(type, type.layout));
  }
  summary.likeness = absl::StrJoin(
      {summary.name, WithoutIndices(summary.layer), summary.source,
       summary.results, absl::StrCat(summary.work.flops)},
      "\n");
  return summary;
}

}  // namespace

std::string ShortType(const TensorType& type, const Layout& layout) {
  const auto add_size = [](std::string* text, const Expr& size) {
    *text += size.ToString();
  };
  return absl::StrCat(Name(type.dtype), "[",
                      absl::StrJoin(layout.shape, ",", add_size), "]");
}

std::string GraphSummary::Title() const {
  const std::string title = absl::StrCat("Graph '", graph->name, "'");
  return count == 1 ? title
                    : absl::StrCat(title, " and ", count - 1, " more like it");
}

std::vector<GraphSummary> Summarize(const Report& report) {
  std::vector<GraphSummary> summaries;
  for (const Explanation* graph : report.graphs) {
    GraphSummary summary{graph};
    for (const Step& step : graph->steps->steps) {
      summary.steps.push_back(Summarize(*graph->steps, step));
    }
    const auto alike =
        std::ranges::find_if(summaries, [&](const GraphSummary& known) {
          return std::ranges::equal(known.steps, summary.steps, {},
                                    &StepSummary::likeness,
                                    &StepSummary::likeness);
        });
    if (alike == summaries.end()) {
      summaries.push_back(std::move(summary));
    } else {
      ++alike->count;
    }
  }
  return summaries;
}

}  // namespace sirocco
