// Makes a graph from a function that records its statements.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "symbolic/builder.h"
#include "symbolic/status.h"
#include "tests/symbolic/types.h"

namespace sirocco {

using Tensors = std::vector<Tensor>;
// From the inputs to the outputs.
using Body = std::function<Tensors(Builder&, const Tensors&)>;

// The inputs' `types` may use s0, s1, ..., one for each of `hints`.
inline absl::StatusOr<Graph> BuildGraph(const Body& body,
                                        const std::vector<std::string>& types,
                                        absl::Span<const int64_t> hints,
                                        DeviceId device = {}) {
  Builder builder("test");
  for (const int64_t hint : hints) builder.AddSymbol({.hint = hint});
  Tensors inputs(types.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    SIROCCO_ASSIGN_OR_RETURN(
        inputs[i],
        builder.AddInput(absl::StrCat("x", i),
                         TypeOf(types[i], device, builder.graph().symbols)));
  }
  const Tensors outputs = body(builder, inputs);
  return std::move(builder).Finish(outputs);
}

}  // namespace sirocco
