// The one place where the core reads environment variables.
#pragma once

#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace sirocco {

struct Environment {
  static Environment Read();

  // SIROCCO_DISABLE=1: hosts run their own code, and compile nothing.
  bool disable = false;
  // SIROCCO_LOG=1: compile times, and why a GPU call took a slower way, go to
  // standard error.
  bool log = false;
  // SIROCCO_DUMP: a comma list of passes, or "all", whose output goes there
  // too.
  std::vector<std::string> dumped_passes;

  // SIROCCO_DEPENDENT_LAUNCH=1: a GPU kernel may start before the one ahead of
  // it has ended. It stays off by default until it has passed on hardware.
  bool dependent_launch = false;

  bool Dumps(absl::string_view pass) const;
  void Log(absl::string_view line) const;
};

}  // namespace sirocco
