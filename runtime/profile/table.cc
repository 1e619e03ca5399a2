// Writes a profile as a table.
#include <algorithm>
#include <functional>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "runtime/profile/record.h"
#include "runtime/profile/text_table.h"

namespace sirocco {
namespace {

constexpr size_t kMaxRows = 30;

// Records that share a row. `key` is the row's last cells.
struct Group {
  Row key;
  int64_t count = 0;
  double nanoseconds = 0;
  Work work;
  std::string layer;  // With a * where the records' layers differ.
};

class Groups {
 public:
  void Add(const Record& record, const Row& key) {
    const Label& label = *record.label;
    const absl::string_view layer = label.Detail("layer");
    Group& group = groups_[{key, WithoutIndices(layer)}];
    const bool is_shared = group.count++ > 0 && group.layer != layer;
    group.layer = is_shared ? WithoutIndices(layer) : std::string(layer);
    group.key = key;
    const auto time =
        static_cast<double>(record.interval.end - record.interval.start);
    group.nanoseconds += time;
    group.work.bytes += label.work.bytes;
    group.work.flops += label.work.flops;
    nanoseconds_ += time;
  }

  double nanoseconds() const { return nanoseconds_; }

  // The longest come first. Nothing if there is no group.
  std::string Section(absl::string_view title, absl::string_view alignment,
                      Row heading,
                      const std::function<Row(const Group&)>& row_of) const {
    if (groups_.empty()) return "";
    std::vector<Group> sorted;
    sorted.reserve(groups_.size());
    for (const auto& [key, group] : groups_) sorted.push_back(group);
    std::ranges::stable_sort(sorted, std::greater(), &Group::nanoseconds);
    std::vector<Row> rows = {std::move(heading)};
    const size_t shown = std::min(sorted.size(), kMaxRows);
    for (size_t i = 0; i < shown; ++i) rows.push_back(row_of(sorted[i]));
    std::string text = absl::StrCat("\n", title, "\n", Table(alignment, rows));
    if (shown == sorted.size()) return text;
    return absl::StrCat(text, "  and ", sorted.size() - shown,
                        " more, which the trace has\n");
  }

 private:
  std::map<std::pair<Row, std::string>, Group> groups_;
  double nanoseconds_ = 0;
};

std::string Milliseconds(double nanoseconds) {
  return absl::StrFormat("%.3f", nanoseconds / 1e6);
}

std::string Rate(double amount, double nanoseconds) {
  if (amount == 0 || nanoseconds == 0) return "";
  return absl::StrFormat("%.1f", amount / nanoseconds);
}

std::string StepSection(const Groups& steps) {
  const auto row_of = [&](const Group& group) -> Row {
    const double time = group.nanoseconds;
    return {Milliseconds(time),
            Rate(100 * time, steps.nanoseconds()),
            absl::StrCat(group.count),
            Rate(group.work.bytes, time),
            Rate(group.work.flops, time),
            group.key[0],
            group.layer,
            std::string(WithoutFolder(group.key[1]))};
  };
  return steps.Section(
      absl::StrCat(
          "Kernels and host calls: ", Milliseconds(steps.nanoseconds()), " ms"),
      "rrrrrlll",
      {"ms", "%", "runs", "GB/s", "GFLOP/s", "name", "layer", "source"},
      row_of);
}

}  // namespace

std::string ToTable(const Records& records) {
  Groups steps;
  Groups spans;
  Groups instants;
  for (const Record& record : records.list) {
    const Label& label = *record.label;
    const std::string& kind = label.kind;
    if (record.role == Record::kHelp || record.role == Record::kLaunch)
      continue;
    if (record.role == Record::kInstant) {
      instants.Add(record,
                   {kind, label.name, std::string(label.Detail("reason"))});
    } else if (kind == kKernelKind || kind == kHostCallKind ||
               kind == kTransferKind || kind == kValueGuardKind) {
      steps.Add(record,
                {kind == kHostCallKind ? "host call " + label.name : label.name,
                 std::string(label.Detail("source"))});
    } else if (kind == kCodeGenerationKind) {
      spans.Add(record, {kind, ""});
    } else if (kind == "pipeline") {
      spans.Add(record, {"passes", ""});
    } else if (kind != "pass") {
      spans.Add(record, {kind, label.name});
    }
  }
  const auto [start, end] = records.interval;
  std::string text = absl::StrCat(
      "Profile of ", Milliseconds(static_cast<double>(end - start)), " ms\n");
  if (records.dropped > 0) {
    absl::StrAppend(&text, "It was full, and left out ",
                    Count(records.dropped, "later record"), "\n");
  }
  text += StepSection(steps);
  text += spans.Section(
      "Calls and compiles, each with what it encloses", "rrll",
      {"ms", "times", "kind", "name"}, [](const Group& group) -> Row {
        return {Milliseconds(group.nanoseconds), absl::StrCat(group.count),
                group.key[0], group.key[1]};
      });
  text +=
      instants.Section("Events", "rlll", {"times", "kind", "name", "reason"},
                       [](const Group& group) -> Row {
                         return {absl::StrCat(group.count), group.key[0],
                                 group.key[1], group.key[2]};
                       });
  return text;
}

}  // namespace sirocco
