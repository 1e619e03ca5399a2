#include "runtime/profile/perf_map.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "kernels/jit_functions.h"
#include "symbolic/status.h"

namespace sirocco {

absl::Status PerfMap::Add(const std::string& kernel, const CpuObject& object,
                          std::shared_ptr<const JitCode> code) {
  SIROCCO_ASSIGN_OR_RETURN(const auto functions, FunctionsOf(object, *code));
  std::string lines;
  for (const auto& [name, address, bytes] : functions) {
    absl::StrAppendFormat(
        &lines, "%x %x sirocco::%s%s\n", address, bytes,
        absl::StartsWith(name, kernel) ? "" : kernel + "::", name);
  }
  const std::scoped_lock lock(mutex_);
  kept_.push_back(std::move(code));
  // Perf looks nowhere else, and anyone may have put a link there.
  const std::string path = absl::StrCat("/tmp/perf-", getpid(), ".map");
  const int file =
      open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC,
           0600);
  const absl::Cleanup done = [&] {
    if (file >= 0) close(file);
  };
  if (file >= 0 && write(file, lines.data(), lines.size()) == std::ssize(lines))
    return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(
      "SIROCCO_PERF_MAP is set, but ", path,
      " cannot be written: ", std::generic_category().message(errno)));
}

}  // namespace sirocco
