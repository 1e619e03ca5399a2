// Writes a profile in Chrome's trace event format.
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "runtime/profile/record.h"

namespace sirocco {
namespace {

using nlohmann::json;

// Above every id that Linux gives to a thread.
constexpr int64_t kFirstGpuTrack = int64_t{1} << 23;

json Arguments(const Record& record) {
  const Label& label = *record.label;
  json arguments = json::object();
  for (const auto& [key, value] : label.details) arguments[key] = value;
  if (label.kind != kKernelKind || record.role == Record::kLaunch) {
    return arguments;
  }
  arguments["device"] = label.device.ToString();
  if (record.role == Record::kHelp) return arguments;
  const auto [bytes, flops] = label.work;
  const auto nanoseconds = static_cast<double>(
      std::max<int64_t>(record.interval.end - record.interval.start, 1));
  arguments["bytes"] = std::llround(bytes);
  arguments["flops"] = std::llround(flops);
  arguments["GB/s"] = bytes / nanoseconds;
  arguments["GFLOP/s"] = flops / nanoseconds;
  return arguments;
}

std::string Category(const Record& record) {
  if (record.role == Record::kHelp) return "kernel share";
  return record.role == Record::kLaunch ? "launch" : record.label->kind;
}

class TraceWriter {
 public:
  explicit TraceWriter(int64_t origin) : origin_(origin) {
    Name("process_name", process_, "Sirocco");
  }

  void Add(const Record& record) {
    // A span that was under way when the profile began is cut.
    const int64_t start = std::max(record.interval.start, origin_);
    json event = {{"cat", Category(record)},
                  {"name", record.label->name},
                  {"pid", process_},
                  {"tid", Track(record)},
                  {"ts", Microseconds(start - origin_)},
                  {"args", Arguments(record)}};
    if (record.role == Record::kInstant) {
      event.update({{"ph", "i"}, {"s", "t"}});
    } else {
      event.update(
          {{"ph", "X"}, {"dur", Microseconds(record.interval.end - start)}});
    }
    Append(event);
  }

  std::string Finish(int64_t dropped) const {
    return absl::StrCat(R"({"otherData":{"dropped":)", dropped,
                        R"(},"traceEvents":[)", events_, "\n]}\n");
  }

 private:
  static double Microseconds(int64_t nanoseconds) {
    return static_cast<double>(std::max<int64_t>(nanoseconds, 0)) / 1e3;
  }

  int64_t Track(const Record& record) {
    if (record.role != Record::kOnGpu) return record.track;
    const DeviceId device = record.label->device;
    const auto [entry, is_new] = streams_.try_emplace(
        {device, record.track}, kFirstGpuTrack + std::ssize(streams_));
    if (is_new) {
      Name("thread_name", entry->second,
           absl::StrCat(device.ToString(), " stream ", record.track));
    }
    return entry->second;
  }

  void Name(const char* what, int64_t track, const std::string& name) {
    Append({{"ph", "M"},
            {"name", what},
            {"pid", process_},
            {"tid", track},
            {"args", {{"name", name}}}});
  }

  void Append(const json& event) {
    absl::StrAppend(&events_, events_.empty() ? "\n" : ",\n",
                    event.dump(-1, ' ', false, json::error_handler_t::replace));
  }

  const int64_t origin_;
  const int64_t process_ = getpid();
  std::map<std::pair<DeviceId, int64_t>, int64_t> streams_;
  std::string events_;
};

}  // namespace

std::string ToTrace(const Records& records) {
  // Viewers nest spans in the order in which they come: outer ones first.
  std::vector<Record> sorted = records.list;
  std::ranges::stable_sort(sorted, {}, [](const Record& record) {
    return std::pair(record.interval.start, -record.interval.end);
  });
  TraceWriter writer(records.interval.start);
  for (const Record& record : sorted) writer.Add(record);
  return writer.Finish(records.dropped);
}

}  // namespace sirocco
