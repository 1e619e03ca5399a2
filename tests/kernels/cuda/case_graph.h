// Makes a graph on cuda:0, and its PTX, from a test case's parts.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tests/kernels/graph_body.h"
#include "tests/support/cuda_backend.h"

namespace sirocco {

// A case has a `body`, its inputs' `types`, and `sizes`: the symbols' values
// for each call, of which the first are the hints.
template <typename Case>
absl::StatusOr<Graph> Build(const Case& test) {
  return BuildGraph(test.body, test.types,
                    test.sizes.empty() ? std::vector<int64_t>() : test.sizes[0],
                    kCuda0);
}

// The code of each kernel, or else the error.
template <typename Case>
std::vector<std::string> PtxOfKernels(TestBackend& backend, const Case& test) {
  absl::StatusOr<Graph> graph = Build(test);
  if (!graph.ok()) return {graph.status().ToString()};
  const auto explained = backend.runtime().Explain(*std::move(graph));
  if (!explained.ok()) return {explained.status().ToString()};
  std::vector<std::string> code;
  for (const auto& kernel : explained->kernels) code.push_back(kernel.code);
  return code;
}

}  // namespace sirocco
