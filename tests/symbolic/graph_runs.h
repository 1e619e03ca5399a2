// Graphs written as text, and what the interpreter makes of them.
#pragma once

#include <string>
#include <vector>

#include "symbolic/graph_parser.h"

namespace sirocco {

// Fails the test, and gives an empty graph, if the text does not parse.
Graph GraphOf(absl::string_view text, const ContextRegistry& contexts = {});

// On generated inputs: the values of each output and then of each input, as
// text that is equal only if they are. Or the error.
std::vector<std::string> ValuesOf(const Graph& graph);

}  // namespace sirocco
