// What a profile holds, and the two ways to write it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "runtime/launch_observer.h"
#include "runtime/profile/kernel_facts.h"
#include "symbolic/dtype.h"

namespace sirocco {

// The kinds of record that the core makes, besides those of Event.
inline constexpr char kCallKind[] = "call";
inline constexpr char kKernelKind[] = "kernel";
inline constexpr char kHostCallKind[] = "host call";
inline constexpr char kTransferKind[] = "transfer";
inline constexpr char kValueGuardKind[] = "value guard";
inline constexpr char kCodeGenerationKind[] = "code generation";
inline constexpr char kRecordingKind[] = "recording";
inline constexpr char kGuardMissKind[] = "guard miss";

// All the records of one step of a plan share one.
struct Label {
  std::string kind;
  std::string name;
  std::vector<std::pair<std::string, std::string>> details;
  Work work;
  DeviceId device;

  // Empty if there is none.
  absl::string_view Detail(absl::string_view key) const {
    for (const auto& [known, value] : details) {
      if (known == key) return value;
    }
    return {};
  }
};
using LabelRef = std::shared_ptr<const Label>;

struct Record {
  enum Role : uint8_t {
    kSpan,
    kInstant,
    kHelp,    // Another thread's share of a kernel's span.
    kLaunch,  // The queueing of a GPU's kernel.
    kOnGpu,   // Its run.
  };
  LabelRef label;
  Role role = kSpan;
  int64_t track = 0;  // The system's id for a thread, or a GPU's stream.
  TimeSpan interval;
};

struct Records {
  std::vector<Record> list;
  TimeSpan interval;  // For which the profile was on.
  int64_t dropped = 0;
};

// JSON that Perfetto and chrome://tracing open.
std::string ToTrace(const Records& records);
std::string ToTable(const Records& records);

}  // namespace sirocco
