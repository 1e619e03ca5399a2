// Makes a graph on cuda:0 from a test case's parts.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "symbolic/builder.h"
#include "symbolic/status.h"
#include "tests/support/cuda_backend.h"

namespace sirocco {

using Tensors = std::vector<Tensor>;
using Body = std::function<Tensors(Builder&, const Tensors&)>;

// A case has a `body`, its inputs' `types`, and `sizes`: the symbols' values
// for each call, of which the first are the hints.
template <typename Case>
absl::StatusOr<Graph> Build(const Case& test) {
  Builder builder("test");
  std::vector<Expr> symbols;
  for (size_t i = 0; !test.sizes.empty() && i < test.sizes[0].size(); ++i) {
    symbols.push_back(builder.AddSymbol({.hint = test.sizes[0][i]}));
  }
  Tensors inputs(test.types.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    SIROCCO_ASSIGN_OR_RETURN(
        inputs[i], builder.AddInput(absl::StrCat("x", i),
                                    TypeOf(test.types[i], kCuda0, symbols)));
  }
  const Tensors outputs = test.body(builder, inputs);
  return std::move(builder).Finish(outputs);
}

}  // namespace sirocco
