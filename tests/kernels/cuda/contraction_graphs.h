// Pieces of graphs for the tests of GPU matmuls and attention.
#pragma once

#include "tests/kernels/cuda/case_graph.h"

namespace sirocco::contraction_graphs {

// Swaps the last two axes.
Tensor Transposed(Builder& b, Tensor x);
// None if there is no such input.
Argument Optional(const Tensors& in, size_t index);
// Of x, [N,K] weights and an optional bias.
Tensors Linear(Builder& b, const Tensors& in);
// Of query, key, value and an optional bias.
Body Attention(bool causal = false);
// [batch, rows, heads, size] to and from [batch, heads, rows, size].
Tensor SwapHeads(Builder& b, Tensor x);
// A row-major copy.
Tensor Dense(Builder& b, Tensor x);
// As Attention, with each key head copied for its group of query heads.
Body Grouped(bool causal = false);
// A bias of 0 where `visible`, and -inf elsewhere.
Tensor MaskOf(Builder& b, Tensor visible, DType dtype);

}  // namespace sirocco::contraction_graphs
