// How a layer, graph or function statement meets its body.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "symbolic/builder.h"

namespace sirocco {

class InferContext;

inline constexpr int kMaxCallDepth = 64;
// A few graphs that each call the last twice would otherwise fill the memory.
inline constexpr int64_t kMaxCalledStatements = 1 << 21;

// What fills a body's inputs and symbols, in the caller's terms.
struct Binding {
  std::vector<Argument> inputs;  // Each a tensor or an integer.
  std::vector<Expr> symbols;

  Expr Translate(const Expr& expr) const;
  TensorType Translate(TensorType type) const;
  // Fails once Translate has met an expression too large to work with.
  absl::Status status() const;

  mutable bool is_too_large = false;
};

// Matches a call's arguments to the inputs of its body.
absl::StatusOr<Binding> BindCall(InferContext& call);

// The tensors of `body` that a call's results stand for: its outputs, and then
// the new storage that they only view.
std::vector<Tensor> CallResults(const Graph& body);

// The types and roots of a call's results, whose ids the statement has.
absl::StatusOr<std::vector<TensorInfo>> InferCallResults(InferContext& call);

// The origin of something in a call's body, as the caller sees it: with the
// layer path and the source stack joined.
OriginRef OriginInside(const Statement& call, const Origin& inner);

// Puts `first` before the graph's requirements, and drops those that repeat
// one.
void MergeRequirements(std::vector<Requirement> first, Graph& graph);

// Records the statements of one graph into another, on other operands.
class Replayer {
 public:
  // `binding` is in the terms of the builder's graph.
  Replayer(const Graph& source, Binding binding, Builder& builder);
  // Gives the builder, which must be empty, the source's symbols and inputs.
  Replayer(const Graph& source, Builder& builder);

  // A statement of the source, in the terms of the builder's graph.
  Statement Translate(const Statement& statement) const;
  // Records that, as the caller may have changed it. The results keep their
  // strides, and stand for those of the original from now on.
  absl::Status Record(Statement translated);
  std::vector<Tensor> Lookup(absl::Span<const Tensor> tensors) const;
  void Define(Tensor original, Tensor value) { values_[original.id] = value; }

 private:
  const Graph& source_;
  Builder& builder_;
  Binding binding_;
  std::vector<Tensor> values_;  // By tensor of the source.
};

}  // namespace sirocco
