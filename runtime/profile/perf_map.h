// Names generated code for Linux's perf.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/jit.h"

namespace sirocco {

// Appends to /tmp/perf-PID.map. Safe to use from many threads.
class PerfMap {
 public:
  // Keeps `code` loaded: a map cannot say that an address was used again.
  absl::Status Add(const std::string& kernel, const CpuObject& object,
                   std::shared_ptr<const JitCode> code);

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<const JitCode>> kept_;
};

}  // namespace sirocco
