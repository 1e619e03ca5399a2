// Draws a report, in Graphviz's language.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "runtime/profile/text_table.h"
#include "runtime/report/report.h"

namespace sirocco {
namespace {

constexpr int kMaxPeriod = 512;
// Beyond this many, most inputs are weights, which would crowd out the rest.
constexpr size_t kMaxInputs = 8;
constexpr size_t kMaxListedOutputs = 4;
constexpr size_t kMaxLineBytes = 100;

// A quoted label that shows each line as it is. Empty ones are left out.
std::string Quote(const std::vector<std::string>& lines) {
  std::string text;
  for (const std::string& line : lines) {
    if (line.empty()) continue;
    const std::string cut = line.size() > kMaxLineBytes
                                ? line.substr(0, kMaxLineBytes) + "..."
                                : line;
    absl::StrAppend(
        &text, text.empty() ? "" : "\\n",
        absl::StrReplaceAll(Printable(cut),
                            {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}}));
  }
  return absl::StrCat("\"", text, "\"");
}

// `period` steps from `begin`, which come `times` times in a row.
struct Repeat {
  int begin = 0;
  int period = 1;
  int times = 1;

  int saved() const { return period * (times - 1); }
};

Repeat LongestRepeatAt(const std::vector<int>& kinds, int begin) {
  const int size = static_cast<int>(kinds.size());
  Repeat best{begin};
  for (int period = 1; period <= std::min(kMaxPeriod, (size - begin) / 2);
       ++period) {
    int end = begin + period;
    while (end < size && kinds[end] == kinds[end - period]) ++end;
    const Repeat repeat{begin, period, (end - begin) / period};
    if (repeat.saved() > best.saved()) best = repeat;
  }
  return best.saved() >= 2 ? best : Repeat{begin};
}

// Covers all of the steps. One that does not repeat has an entry of its own.
std::vector<Repeat> FindRepeats(const std::vector<StepSummary>& steps) {
  std::map<std::string, int> numbers;
  std::vector<int> kinds;
  kinds.reserve(steps.size());
  for (const StepSummary& step : steps) {
    kinds.push_back(
        numbers.try_emplace(step.likeness, numbers.size()).first->second);
  }
  std::vector<Repeat> repeats;
  for (int begin = 0; begin < std::ssize(kinds);) {
    const Repeat& repeat = repeats.emplace_back(LongestRepeatAt(kinds, begin));
    begin += repeat.period * repeat.times;
  }
  return repeats;
}

const char* ColorOf(const Step& step) {
  if (step.kind == Step::kHostCall) return "#ffd9a0";
  if (step.kind != Step::kKernel) return "#e6e6e6";
  if (step.kernel.kind == Kernel::kMatmul) return "#cfe2ff";
  return step.kernel.kind == Kernel::kAttention ? "#e3d4ff" : "#d4f0d4";
}

class GraphDrawer {
 public:
  GraphDrawer(const GraphSummary& graph, int number)
      : graph_(graph),
        plan_(*graph.graph->steps),
        prefix_(absl::StrCat("g", number, "_")),
        writers_(plan_.buffers.size()) {}

  std::string Draw() && {
    absl::StrAppend(&text_, "subgraph cluster_", prefix_,
                    " {\nlabel=", Quote({graph_.Title()}), "; color=gray70\n");
    for (const Repeat& repeat : FindRepeats(graph_.steps)) AddSteps(repeat);
    for (int step = 0; step < std::ssize(plan_.steps); ++step) AddEdges(step);
    AddOutputs();
    return text_ + "}\n";
  }

 private:
  // A step is drawn as the one that stands at its place in the first round.
  struct Place {
    int shown = 0;
    int repeat = 0;  // Its `begin`.
    int round = 0;
  };

  std::string Id(int step) const {
    return absl::StrCat(prefix_, places_[step].shown);
  }

  // Such as "encoder.layer.*", if all of the repeated steps lie in that.
  std::string SharedLayer(const Repeat& repeat) const {
    std::string shared = WithoutIndices(graph_.steps[repeat.begin].layer);
    const auto holds = [&](const StepSummary& step) {
      return absl::StartsWith(WithoutIndices(step.layer), shared);
    };
    const auto steps =
        absl::MakeSpan(graph_.steps).subspan(repeat.begin, repeat.period);
    for (shared.resize(shared.rfind('*') + 1);
         !std::ranges::all_of(steps, holds);) {
      shared.pop_back();
      shared.resize(shared.rfind('*') + 1);
    }
    return shared;
  }

  void AddSteps(const Repeat& repeat) {
    for (int i = 0; i < repeat.period * repeat.times; ++i) {
      places_.push_back(
          {repeat.begin + i % repeat.period, repeat.begin, i / repeat.period});
    }
    if (repeat.times == 1) {
      return AddStep(repeat.begin, graph_.steps[repeat.begin].layer);
    }
    const std::string shared = SharedLayer(repeat);
    absl::StrAppend(
        &text_, "subgraph cluster_", prefix_, repeat.begin,
        " {\nlabel=", Quote({shared, absl::StrCat(repeat.times, " times")}),
        "; style=\"rounded,filled\"; fillcolor=gray96; color=gray50\n");
    for (int i = repeat.begin; i < repeat.begin + repeat.period; ++i) {
      const std::string layer = WithoutIndices(graph_.steps[i].layer);
      AddStep(i, layer.substr(shared.size()));
    }
    text_ += "}\n";
  }

  void AddStep(int index, const std::string& layer) {
    const StepSummary& step = graph_.steps[index];
    absl::StrAppend(
        &text_, Id(index), " [fillcolor=\"", ColorOf(*step.step),
        "\" label=", Quote({step.name, layer, step.source, step.results}),
        "]\n");
  }

  void AddEdge(const std::string& from, const std::string& to,
               absl::string_view style = "") {
    if (!edges_.emplace(from, to).second) return;
    absl::StrAppend(&text_, from, " -> ", to, style, "\n");
  }

  // Draws the input, unless that has been done, and gives its node.
  std::string InputNode(const Buffer& buffer) {
    const std::vector<std::string>& names = graph_.graph->inputs;
    const bool is_alone = names.size() <= kMaxInputs;
    std::string id = absl::StrCat(prefix_, "in", is_alone ? buffer.input : 0);
    if (!inputs_.insert(id).second) return id;
    const std::string label =
        is_alone ? Quote({names[buffer.input],
                          ShortType(buffer.type, buffer.type.layout)})
                 : Quote({absl::StrCat(names.size(), " inputs and weights")});
    absl::StrAppend(&text_, id, " [style=solid label=", label, "]\n");
    return id;
  }

  void AddEdges(int index) {
    const Step& step = plan_.steps[index];
    const Place& place = places_[index];
    const std::vector<int> reads = step.Reads();
    const bool shows_inputs = graph_.graph->inputs.size() <= kMaxInputs ||
                              std::ranges::all_of(reads, [&](int id) {
                                return writers_[id].empty();
                              });
    for (const int id : reads) {
      const Buffer& buffer = plan_.buffers[id];
      if (buffer.home == Buffer::kInput && shows_inputs) {
        AddEdge(InputNode(buffer), Id(index));
      }
      for (const int writer : writers_[id]) {
        const Place& from = places_[writer];
        const bool loops =
            from.repeat == place.repeat && from.round < place.round;
        AddEdge(Id(writer), Id(index),
                loops ? " [style=dashed constraint=false]" : "");
      }
    }
    for (const int id : step.Writes()) writers_[id].push_back(index);
  }

  void AddOutputs() {
    if (plan_.outputs.empty()) return;
    const std::string id = prefix_ + "out";
    std::vector<std::string> lines = {
        Count(std::ssize(plan_.outputs), "output")};
    for (const auto& [buffer, layout] : plan_.outputs) {
      if (plan_.outputs.size() <= kMaxListedOutputs) {
        lines.push_back(ShortType(plan_.buffers[buffer].type, layout));
      }
      for (const int writer : writers_[buffer]) AddEdge(Id(writer), id);
    }
    absl::StrAppend(&text_, id, " [style=solid label=", Quote(lines), "]\n");
  }

  const GraphSummary& graph_;
  const Plan& plan_;
  const std::string prefix_;
  std::vector<Place> places_;              // By step.
  std::vector<std::vector<int>> writers_;  // So far, by buffer.
  std::set<std::pair<std::string, std::string>> edges_;
  std::set<std::string> inputs_;
  std::string text_;
};

std::vector<std::string> CutIntoLines(absl::string_view text) {
  constexpr size_t kWidth = 60;
  std::vector<std::string> lines(1);
  for (const absl::string_view word : absl::StrSplit(text, ' ')) {
    if (lines.back().size() + word.size() > kWidth) lines.emplace_back();
    absl::StrAppend(&lines.back(), lines.back().empty() ? "" : " ", word);
  }
  return lines;
}

}  // namespace

std::string ToDot(const Report& report) {
  std::string text =
      "digraph sirocco {\n"
      "fontname=Helvetica; fontsize=12; labeljust=l; ranksep=0.3\n"
      "node [shape=box style=\"rounded,filled\" fontname=Helvetica fontsize=10 "
      "color=gray40]\n"
      "edge [color=gray40 arrowsize=0.7]\n";
  int number = 0;
  for (const GraphSummary& graph : Summarize(report)) {
    text += GraphDrawer(graph, number++).Draw();
  }
  for (const Report::Remark& remark : report.remarks) {
    if (!remark.host_call.empty()) continue;
    absl::StrAppend(&text, "break", number++,
                    " [shape=note style=filled fillcolor=\"#ffd0d0\" label=",
                    Quote(CutIntoLines("Break: " + remark.reason)), "]\n");
  }
  return text + "}\n";
}

}  // namespace sirocco
