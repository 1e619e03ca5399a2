// Writes .sir files.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/files/saved_program.h"
#include "runtime/program.h"
#include "runtime/variant.h"

namespace sirocco {

// A variant whose weights are still the host's.
struct Draft {
  struct Held {
    std::string name;
    int input = 0;
    std::optional<HeldTensor> tensor;  // None for an integer.
    int64_t integer = 0;
  };

  Graph graph;
  // An input that neither list fills is an argument under its own name.
  std::vector<SavedArgument> arguments;
  std::vector<Held> held;
  ResultNode result;
};

// The only output, a tuple of several, or with `names` a map.
absl::StatusOr<ResultNode> PlainResult(size_t output_count,
                                       absl::Span<const std::string> names);

// `graph` without its calls and contexts. A host call is an error.
absl::StatusOr<Graph> Flatten(Graph graph);

// `program` gives the parameters and defaults. Returns what the file covers.
absl::StatusOr<std::string> Save(const std::string& path, SavedProgram program,
                                 std::vector<Draft> drafts, Runtime& runtime,
                                 Host& host);

}  // namespace sirocco
