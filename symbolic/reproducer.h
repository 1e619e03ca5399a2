// Makes a graph runnable without the host that recorded it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "symbolic/interpreter.h"

namespace sirocco {

struct GeneratedInputs {
  // One for each input, parameters included. They point into `arrays`, which is
  // CPU memory whatever device the input is on.
  std::vector<CallArgument> arguments;
  std::vector<Array> arrays;
};

// Symbols take their hints. Floats are random from -1 to 1. Integers are 0 in
// a graph that indexes by tensors, and otherwise from 1 to 4.
absl::StatusOr<GeneratedInputs> GenerateInputs(const Graph& graph,
                                               uint64_t seed = 0);

// Text that ParseGraph reads and GenerateInputs can feed. Fails, naming the
// statement, on what only the host has: a host call, a context that the host
// registered, or an expired layer.
absl::StatusOr<std::string> ExportReproducer(const Graph& graph);

}  // namespace sirocco
