// Says which calls a saved program serves.
#pragma once

#include <string>
#include <vector>

#include "runtime/files/saved_program.h"

namespace sirocco {

// The symbols' ranges, narrowed by the requirements on one symbol alone.
std::vector<SymbolRange> ServedRanges(const Graph& graph);

// "i64[s0,s1]", or an integer's expression.
std::string InputText(const Graph& graph, const SavedArgument& argument);

// Each variant's arguments, sizes and branches, for a person to read.
std::string Coverage(const SavedProgram& program);

}  // namespace sirocco
