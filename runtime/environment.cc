#include "runtime/environment.h"

#include <cstdlib>

#include "absl/strings/str_format.h"

namespace sirocco {

Environment Environment::Read() {
  const auto variable = [](const char* name) {
    return std::string(absl::NullSafeStringView(std::getenv(name)));
  };
  const auto is_on = [&](const char* name) {
    return !variable(name).empty() && variable(name) != "0";
  };
  return {.disable = is_on("SIROCCO_DISABLE"),
          .log = is_on("SIROCCO_LOG"),
          .dump_after = variable("SIROCCO_DUMP"),
          .dump_before = variable("SIROCCO_DUMP_BEFORE"),
          .dump_wrap = variable("SIROCCO_DUMP_WRAP"),
          .dump_rules = variable("SIROCCO_DUMP_RULES"),
          .reproducer_dir = variable("SIROCCO_REPRODUCER_DIR"),
          .dependent_launch = is_on("SIROCCO_DEPENDENT_LAUNCH")};
}

void Environment::Log(absl::string_view line) const {
  if (log) absl::FPrintF(stderr, "sirocco: %s\n", line);
}

}  // namespace sirocco
