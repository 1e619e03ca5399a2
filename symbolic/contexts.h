// Contexts: modes such as no_grad and autocast, which statements carry until
// they are replayed.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "symbolic/graph.h"

namespace sirocco {

// How a statement's contexts have it replayed.
struct Effects {
  bool stop_gradient = false;
  bool fast_math = false;
  // The float tensors that it reads are first cast to this. Views, casts,
  // transfers, calls and host calls ignore it, and a write takes its target's.
  std::optional<DType> float_dtype;
};

// Sets effects for one statement, whose results may not exist yet. Handlers run
// outermost first, so an inner one may overrule an outer. One is asked whenever
// the statement is recorded, verified or replayed, on any thread, and must give
// the same answer each time.
using ContextHandler = std::function<absl::Status(
    const Argument& value, const Graph&, const Statement&, Effects&)>;

struct ContextType {
  std::string name;
  ContextHandler handler;
};

// Starts with these types:
//   no_grad: results stop gradients; with the value false, they do not
//   autocast(dtype): contractions take that dtype, sums, norms and the like
//     take f32, and mixed floats take the widest; with false, none do
class ContextRegistry {
 public:
  ContextRegistry();

  // Fails on a name that is taken or is not an identifier.
  absl::Status Register(std::string name, ContextHandler handler);
  // Fails on an unknown type. The context keeps its handler alive.
  absl::StatusOr<Context> Make(absl::string_view type,
                               Argument value = {}) const;

 private:
  std::vector<std::shared_ptr<const ContextType>> types_;
};

// `float_dtype` is set only if some operand must be cast.
absl::StatusOr<Effects> EffectsOf(const Graph& graph,
                                  const Statement& statement);

// A statement as its op sees it: alone in a graph of its operands, whose floats
// have one dtype, and of its results.
struct CastStatement {
  CastStatement(const Graph& source, Statement original, DType float_dtype);

  Graph graph;
  Statement statement;
  std::vector<Tensor> originals;  // By tensor of `graph`.
};

}  // namespace sirocco
