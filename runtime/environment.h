// The one place where the core reads environment variables.
#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace sirocco {

struct Environment {
  static Environment Read();

  // SIROCCO_DISABLE=1: hosts run their own code, and compile nothing.
  bool disable = false;
  // SIROCCO_LOG=1: compile times, and why a GPU call took a slower way, go to
  // standard error.
  bool log = false;
  // SIROCCO_DUMP, SIROCCO_DUMP_BEFORE and SIROCCO_DUMP_WRAP: the passes after
  // which, before which and around which the IR goes there too.
  std::string dump_after;
  std::string dump_before;
  std::string dump_wrap;
  // SIROCCO_DUMP_RULES: the rules whose rewrites go there.
  std::string dump_rules;
  // SIROCCO_REPRODUCER_DIR: the folder in which a failed compile leaves a file.
  std::string reproducer_dir;
  // SIROCCO_DEPENDENT_LAUNCH=0: no GPU kernel starts before the one ahead of
  // it has ended.
  bool dependent_launch = true;
  // SIROCCO_CACHE_DIR, or else "sirocco" in the XDG cache folder; empty if
  // there is none. SIROCCO_CACHE_MB bounds it, and 0 turns the cache off.
  std::string cache_dir;
  int64_t cache_bytes = 0;
  // SIROCCO_CHECK=1: hosts compare each call with their own code.
  bool check = false;
  // SIROCCO_NVTX=1: each kernel is an NVTX range.
  bool nvtx = false;
  // SIROCCO_PERF_MAP=1: the CPU's kernels are named for Linux's perf.
  bool perf_map = false;

  void Log(absl::string_view line) const;
};

}  // namespace sirocco
