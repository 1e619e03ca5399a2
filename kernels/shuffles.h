// Joins vectors, and does the steps of a transposition in registers.
#pragma once

#include <vector>

#include "kernels/code_builder.h"

namespace sirocco {

// Joins a power of two of vectors, end to end.
Value Concatenate(std::vector<Value> pieces);

// Each of n vectors is made of pieces of n lanes. Transposes the square that
// each piece forms across them.
std::vector<Value> TransposePieces(std::vector<Value> vectors);

}  // namespace sirocco
