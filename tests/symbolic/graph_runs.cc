#include "tests/symbolic/graph_runs.h"

#include <gtest/gtest.h>

#include "symbolic/reproducer.h"

namespace sirocco {

Graph GraphOf(absl::string_view text, const ContextRegistry& contexts) {
  absl::StatusOr<Graph> graph = ParseGraph(text, contexts);
  EXPECT_TRUE(graph.ok()) << graph.status() << "\n" << text;
  return std::move(graph).value_or(Graph());
}

std::vector<std::string> ValuesOf(const Graph& graph) {
  const absl::StatusOr<GeneratedInputs> inputs = GenerateInputs(graph);
  if (!inputs.ok()) return {inputs.status().ToString()};
  auto arrays = Interpret(graph, inputs->arguments);
  if (!arrays.ok()) return {arrays.status().ToString()};
  for (const Array& input : inputs->arrays) {
    if (input.storage != nullptr) arrays->push_back(input);
  }
  std::vector<std::string> values;
  for (const Array& array : *arrays) {
    std::string& text = values.emplace_back(Name(array.dtype));
    ForEachIndex(array.shape, [&](absl::Span<const int64_t> index) {
      text += " " + array.Get(index).ToString();
    });
  }
  return values;
}

}  // namespace sirocco
