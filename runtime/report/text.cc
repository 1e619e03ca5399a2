// Writes a report as text.
#include <algorithm>
#include <functional>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "runtime/profile/text_table.h"
#include "runtime/report/report.h"

namespace sirocco {
namespace {

constexpr size_t kMaxRows = 30;
// About how many operations a processor does in the time that a byte takes.
constexpr double kFlopsPerByte = 10;

// Steps that share a line.
struct Group {
  const StepSummary* first = nullptr;
  std::string layer;  // With a * where their layers differ.
  int64_t count = 0;
  Work work;

  double Cost() const { return work.flops + kFlopsPerByte * work.bytes; }
};

// Groups come in the order of their first steps.
class Groups {
 public:
  void Add(const StepSummary& step, int times, absl::string_view more_key) {
    const std::string folded = WithoutIndices(step.layer);
    const auto [place, is_new] = places_.try_emplace(
        absl::StrCat(step.name, "\n", folded, "\n", step.source, more_key),
        list.size());
    if (is_new) list.push_back({&step, step.layer});
    Group& group = list[place->second];
    if (group.layer != step.layer) group.layer = folded;
    group.count += times;
    group.work.bytes += step.work.bytes * times;
    group.work.flops += step.work.flops * times;
  }

  std::vector<Group> list;

 private:
  absl::flat_hash_map<std::string, size_t> places_;
};

std::string Line(absl::string_view start, absl::string_view text) {
  return text.empty() ? "" : absl::StrCat(start, Printable(text), "\n");
}

std::string Totals(const Report& report) {
  int64_t kernels = 0;
  int64_t host_calls = 0;
  for (const Explanation* graph : report.graphs) {
    kernels += std::ssize(graph->kernels);
    host_calls += std::ssize(graph->host_calls);
  }
  const int64_t breaks = std::ranges::count(report.remarks, std::string(),
                                            &Report::Remark::host_call);
  return absl::StrCat(
      Count(std::ssize(report.graphs), "graph"), ", ", Count(kernels, "kernel"),
      ", ", Count(host_calls, "host call"), ", ", Count(breaks, "break"), "\n");
}

std::string Breaks(const Report& report) {
  std::string text;
  for (const auto& [host_call, reason, advice] : report.remarks) {
    if (!host_call.empty()) continue;
    absl::StrAppend(&text, Line("  ", reason),
                    Line("    What to do: ", advice));
  }
  return text.empty() ? "" : "\nBreaks\n" + text;
}

Origin CallOf(const Step& step) {
  Origin origin = *step.origins[0];
  origin.op = step.host_name;
  return origin;
}

Report::Remark RemarkOn(const Step& step, const Report& report) {
  const auto found = std::ranges::find(report.remarks, CallOf(step).ToString(),
                                       &Report::Remark::host_call);
  return found == report.remarks.end() ? Report::Remark() : *found;
}

std::string HostCalls(const Report& report,
                      const std::vector<GraphSummary>& graphs) {
  Groups groups;
  for (const GraphSummary& graph : graphs) {
    for (const StepSummary& step : graph.steps) {
      if (step.step->kind != Step::kHostCall) continue;
      groups.Add(step, graph.count, RemarkOn(*step.step, report).reason);
    }
  }
  std::string text;
  Report::Remark last;
  // Those with one reason come together, and it is given once, above them.
  const auto reason_of = [&](const Group& group) {
    return RemarkOn(*group.first->step, report).reason;
  };
  std::ranges::stable_sort(groups.list, {}, reason_of);
  for (const Group& group : groups.list) {
    Report::Remark remark = RemarkOn(*group.first->step, report);
    if (remark.reason != last.reason || remark.advice != last.advice) {
      absl::StrAppend(&text, Line("  Why: ", remark.reason),
                      Line("  What to do: ", remark.advice));
    }
    last = std::move(remark);
    Origin call = CallOf(*group.first->step);
    call.layer = group.layer;
    absl::StrAppend(
        &text, "    ", Printable(call.ToString()),
        group.count > 1 ? absl::StrCat(", ", group.count, " times\n") : "\n");
  }
  return text.empty() ? "" : "\nHost calls\n" + text;
}

// Takes out all but the costliest, and gives their sum.
Group KeepCostliest(std::vector<Group>& groups) {
  Group rest;
  if (groups.size() <= kMaxRows) return rest;
  std::ranges::stable_sort(groups, std::greater(), &Group::Cost);
  for (; groups.size() > kMaxRows; groups.pop_back()) {
    rest.count += groups.back().count;
    rest.work.bytes += groups.back().work.bytes;
    rest.work.flops += groups.back().work.flops;
  }
  std::ranges::sort(groups, {}, &Group::first);
  return rest;
}

Row Amounts(const Group& group) {
  const auto [bytes, flops] = group.work;
  return {absl::StrCat(group.count), bytes > 0 ? Amount(bytes, "B") : "",
          flops > 0 ? Amount(flops, "FLOP") : ""};
}

std::string Kernels(const GraphSummary& graph) {
  Groups groups;
  Group total;
  for (const StepSummary& step : graph.steps) {
    if (step.step->kind == Step::kHostCall) continue;
    groups.Add(step, 1, "");
    total.count += step.step->kind == Step::kKernel ? 1 : 0;
    total.work.bytes += step.work.bytes;
    total.work.flops += step.work.flops;
  }
  const std::string title = absl::StrCat("\n", Printable(graph.Title()), ": ");
  if (total.count == 0) return title + "no kernels\n";
  const Group rest = KeepCostliest(groups.list);
  std::vector<Row> rows = {
      {"runs", "moves", "computes", "kernel", "layer", "source"}};
  for (const Group& group : groups.list) {
    Row& row = rows.emplace_back(Amounts(group));
    row.insert(row.end(),
               {group.first->name, group.layer, group.first->source});
  }
  if (rest.count > 0) rows.emplace_back(Amounts(rest)).push_back("the rest");
  return absl::StrCat(title, Count(total.count, "kernel run"), " on ",
                      graph.graph->kernels[0].device.ToString(), ", ",
                      Amount(total.work.bytes, "B"), ", ",
                      Amount(total.work.flops, "FLOP"), "\n",
                      Table("rrrlll", std::move(rows)));
}

}  // namespace

std::string ToText(const Report& report) {
  const std::vector<GraphSummary> graphs = Summarize(report);
  std::string text =
      Totals(report) + Breaks(report) + HostCalls(report, graphs);
  for (const GraphSummary& graph : graphs) text += Kernels(graph);
  return text;
}

}  // namespace sirocco
