// Records calls as statements. Every front end and rewrite goes through it.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "symbolic/graph.h"

namespace sirocco {

class Builder {
 public:
  explicit Builder(std::string name);
  // Appends to an existing graph.
  explicit Builder(Graph graph);

  Expr AddSymbol(SymbolRange range);
  absl::StatusOr<Tensor> AddInput(std::string name, TensorType type,
                                  int overlap_group = -1);
  void AddIntegerInput(std::string name, Expr value);

  // These apply to the statements recorded from now on.
  void SetOrigin(OriginRef origin);
  void SetFastMath(bool fast_math);

  // Appends one statement, or fails and leaves the graph as it was. An error
  // opens with the op and ends with the origin. New storage is dense, and by
  // default follows the operands' order of axes for an elementwise op or cast,
  // and is row-major otherwise. The keyword "result_strides" sets other dense
  // strides for the first result.
  absl::StatusOr<std::vector<Tensor>> Call(absl::string_view op,
                                           std::vector<Argument> arguments,
                                           Keywords keywords = {});
  // The host knows what its op gives: `results` are dense, with offset 0.
  absl::StatusOr<std::vector<Tensor>> HostCall(int64_t id, std::string name,
                                               Argument::List operands,
                                               std::vector<TensorType> results);

  // Call, for chains: gives the first result, if there is one. After a failure
  // it does nothing, and status() and Finish report that failure.
  Tensor operator()(absl::string_view op, std::vector<Argument> arguments,
                    Keywords keywords = {});
  const absl::Status& status() const { return status_; }

  // Safe on the result of a failed operator(), for which it gives f32[].
  TensorType type(Tensor tensor) const;
  const Graph& graph() const { return graph_; }
  Graph& graph() { return graph_; }

  absl::StatusOr<Graph> Finish(std::vector<Tensor> outputs) &&;

 private:
  std::vector<Tensor> Append(Statement statement, std::vector<TensorType> types,
                             absl::Span<const Requirement> requirements);
  Tensor AddTensor(TensorType type, Tensor root = {});

  Graph graph_;
  OriginRef origin_;
  bool fast_math_ = false;
  absl::Status status_;
};

}  // namespace sirocco
