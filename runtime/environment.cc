#include "runtime/environment.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"

namespace sirocco {

Environment Environment::Read() {
  const auto variable = [](const char* name) {
    return absl::NullSafeStringView(std::getenv(name));
  };
  const auto is_on = [&](const char* name) {
    return !variable(name).empty() && variable(name) != "0";
  };
  return {
      .disable = is_on("SIROCCO_DISABLE"),
      .log = is_on("SIROCCO_LOG"),
      .dumped_passes = absl::StrSplit(variable("SIROCCO_DUMP"),
                                      absl::ByAnyChar(", "), absl::SkipEmpty()),
      .dependent_launch = is_on("SIROCCO_DEPENDENT_LAUNCH")};
}

void Environment::Log(absl::string_view line) const {
  if (log) absl::FPrintF(stderr, "sirocco: %s\n", line);
}

bool Environment::Dumps(absl::string_view pass) const {
  return std::ranges::any_of(dumped_passes, [&](const std::string& name) {
    return name == pass || name == "all";
  });
}

}  // namespace sirocco
