// What the fuzzers share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

// libFuzzer calls it with each input.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace sirocco {

// Makes the input a finding, unless the promise holds.
inline void Require(bool holds, const std::string& broken_promise) {
  if (holds) return;
  std::fprintf(stderr, "%s\n", broken_promise.c_str());
  std::abort();
}

}  // namespace sirocco
