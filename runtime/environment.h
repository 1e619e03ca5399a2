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
  // SIROCCO_LOG=1: the time of each pass and kernel goes to standard error.
  bool log = false;
  // SIROCCO_DUMP: a comma list of passes, or "all", whose output goes there
  // too.
  std::vector<std::string> dumped_passes;

  bool Dumps(absl::string_view pass) const;
};

}  // namespace sirocco
