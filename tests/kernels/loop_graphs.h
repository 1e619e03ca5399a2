// Bodies that the tests of CPU and GPU loops share.
#pragma once

#include <string>

#include "tests/kernels/graph_body.h"

namespace sirocco::loop_graphs {

using List = Argument::List;

inline Body Reduce(const std::string& op, const List& axes) {
  return [=](Builder& b, const Tensors& in) {
    return Tensors{b(op, {in[0], axes})};
  };
}

inline Body Along(const std::string& op, int axis) {
  return [=](Builder& b, const Tensors& in) {
    return Tensors{b(op, {in[0], axis})};
  };
}

inline Tensors Add(Builder& b, const Tensors& in) {
  return {b("add", {in[0], in[1]})};
}

inline Tensors BiasGelu(Builder& b, const Tensors& in) {
  return {b("gelu", {Add(b, in)[0]})};
}

inline Tensors AddTransposed(Builder& b, const Tensors& in) {
  return {b("add", {in[0], b("permute", {in[1], List{0, 2, 1}})})};
}

inline Tensors Gather(Builder& b, const Tensors& in) {
  return {b("gather", {in[0], List{in[1]}})};
}

inline Tensors ResidualNorm(Builder& b, const Tensors& in) {
  const Tensor sum = Add(b, in)[0];
  return {sum, b("layer_norm", {sum, List{1}, 1e-5, in[2], in[2]})};
}

}  // namespace sirocco::loop_graphs
