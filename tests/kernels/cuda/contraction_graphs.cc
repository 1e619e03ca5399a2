#include "tests/kernels/cuda/contraction_graphs.h"

#include <cmath>
#include <utility>

#include "tests/support/cuda_backend.h"

namespace sirocco::contraction_graphs {
namespace {

using List = Argument::List;

// Copies each key head for its group of query heads.
Tensor RepeatHeads(Builder& b, Tensor x, const Expr& heads) {
  const Shape s = b.type(x).shape();
  const Tensor repeated =
      b("expand", {b("unsqueeze", {x, 2}),
                   List{s[0], s[1], FloorDiv(heads, s[1]), s[2], s[3]}});
  return b("view", {Dense(b, repeated), List{s[0], heads, s[2], s[3]}});
}

}  // namespace

Tensor Transposed(Builder& b, Tensor x) {
  const int rank = b.type(x).rank();
  List axes;
  for (int axis = 0; axis < rank; ++axis) axes.emplace_back(axis);
  std::swap(axes[rank - 2], axes[rank - 1]);
  return b("permute", {x, axes});
}

Argument Optional(const Tensors& in, size_t index) {
  return index < in.size() ? Argument(in[index]) : Argument();
}

Tensors Linear(Builder& b, const Tensors& in) {
  return {b("matmul", {in[0], Transposed(b, in[1]), Optional(in, 2)})};
}

Body Attention(bool causal) {
  return [=](Builder& b, const Tensors& in) {
    return Tensors{
        b("attention", {in[0], in[1], in[2], 0.125, Optional(in, 3), causal})};
  };
}

Tensor SwapHeads(Builder& b, Tensor x) {
  return b("permute", {x, List{0, 2, 1, 3}});
}

Tensor Dense(Builder& b, Tensor x) {
  const TensorType type = b.type(x);
  const Tensor copy =
      b("full", {Argument::ListOf(type.shape()), 0, type.dtype, type.device});
  b("copy_", {copy, x});
  return copy;
}

Body Grouped(bool causal) {
  return [=](Builder& b, Tensors in) {
    const Expr heads = b.type(in[0]).shape()[1];
    for (const int i : {1, 2}) in[i] = RepeatHeads(b, in[i], heads);
    return Attention(causal)(b, in);
  };
}

Tensor MaskOf(Builder& b, Tensor visible, DType dtype) {
  const Tensor zero = b("full", {List{}, 0, dtype, kCuda0});
  return b("where", {visible, zero, -HUGE_VAL});
}

}  // namespace sirocco::contraction_graphs
