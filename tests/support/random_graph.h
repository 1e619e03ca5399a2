// Seeded random programs, for holding compiled code to the interpreter.
#pragma once

#include <cstdint>

#include "tests/support/test_backend.h"

namespace sirocco {

struct RandomGraph {
  Graph graph;
  CheckOptions options;
};

// Inputs hold small whole numbers, and the generator tracks how large values
// can grow, so sums are exact in any order. Graphs of even seeds must therefore
// match bit for bit. Those of odd seeds also end in ops that round.
absl::StatusOr<RandomGraph> MakeRandomGraph(uint64_t seed, DeviceId device);

}  // namespace sirocco
