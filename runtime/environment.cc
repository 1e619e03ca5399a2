#include "runtime/environment.h"

#include <cstdlib>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"

namespace sirocco {
namespace {

std::string Variable(const char* name) {
  return std::string(absl::NullSafeStringView(std::getenv(name)));
}

std::string CacheDir() {
  if (std::string own = Variable("SIROCCO_CACHE_DIR"); !own.empty()) return own;
  // The XDG specification says to ignore a relative path.
  const std::string xdg = Variable("XDG_CACHE_HOME");
  if (absl::StartsWith(xdg, "/")) return xdg + "/sirocco";
  const std::string home = Variable("HOME");
  return home.empty() ? "" : home + "/.cache/sirocco";
}

int64_t CacheBytes() {
  constexpr int64_t kDefaultMegabytes = 512;
  uint32_t megabytes = 0;
  const bool given = absl::SimpleAtoi(Variable("SIROCCO_CACHE_MB"), &megabytes);
  return (given ? megabytes : kDefaultMegabytes) << 20;
}

}  // namespace

Environment Environment::Read() {
  const auto is_on = [](const char* name) {
    return !Variable(name).empty() && Variable(name) != "0";
  };
  return {.disable = is_on("SIROCCO_DISABLE"),
          .log = is_on("SIROCCO_LOG"),
          .dump_after = Variable("SIROCCO_DUMP"),
          .dump_before = Variable("SIROCCO_DUMP_BEFORE"),
          .dump_wrap = Variable("SIROCCO_DUMP_WRAP"),
          .dump_rules = Variable("SIROCCO_DUMP_RULES"),
          .reproducer_dir = Variable("SIROCCO_REPRODUCER_DIR"),
          .dependent_launch = Variable("SIROCCO_DEPENDENT_LAUNCH") != "0",
          .cache_dir = CacheDir(),
          .cache_bytes = CacheBytes(),
          .check = is_on("SIROCCO_CHECK"),
          .nvtx = is_on("SIROCCO_NVTX"),
          .perf_map = is_on("SIROCCO_PERF_MAP")};
}

void Environment::Log(absl::string_view line) const {
  if (log) absl::FPrintF(stderr, "sirocco: %s\n", line);
}

}  // namespace sirocco
