// Graphs of convolutions and pools, which every backend must get right.
#pragma once

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "symbolic/builder.h"
#include "tests/support/test_backend.h"

namespace sirocco {

struct WindowCase {
  std::string name;
  // Of the inputs, as in "f32[s0,3,8,8]". A "!" in front marks a fixed one.
  std::vector<std::string> types;
  std::function<std::vector<Tensor>(Builder&, const std::vector<Tensor>&)> body;
  // The symbols' values for each call. The first are the hints.
  std::vector<std::vector<int64_t>> sizes;
  // How many convolutions a call asks of a library, where there is one.
  int library_calls = 0;
  double epsilons = 8;

  absl::Status Check(TestBackend& backend, DeviceId device) const;
};
void PrintTo(const WindowCase& test, std::ostream* out);

std::vector<WindowCase> WindowCases();

}  // namespace sirocco
