// What an op's `infer` and `reference` functions are given, and the families of
// ops that make up the table.
#pragma once

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "symbolic/contexts.h"
#include "symbolic/graph.h"
#include "symbolic/interpreter.h"
#include "symbolic/ops.h"
#include "symbolic/status.h"

namespace sirocco {

using Inferred = absl::StatusOr<std::vector<TensorType>>;

class InferContext {
 public:
  InferContext(const Graph& graph, const Statement& statement)
      : graph_(graph), statement_(statement) {}

  const Graph& graph() const { return graph_; }
  const Statement& statement() const { return statement_; }
  const TensorType& type(absl::string_view parameter) const {
    return graph_.type(statement_.Get<Tensor>(parameter));
  }
  // Null for an argument that is not a tensor.
  const TensorType* TypeIfTensor(const Argument& argument) const;

  // Opens with the op and ends with the origin.
  template <typename... Pieces>
  absl::Status Error(const Pieces&... pieces) const {
    return MakeError(absl::StrCat(pieces...));
  }

  // Each operand is a tensor of the graph, and an op's are on one device.
  absl::Status CheckOperands() const;

  // Each fails if the ranges rule the fact out, and leaves it to be checked by
  // the call if they do not prove it.
  absl::Status RequireEqual(const Expr& a, const Expr& b,
                            absl::string_view problem);
  absl::Status RequireAtMost(
      const Expr& a, const Expr& b, absl::string_view problem,
      absl::StatusCode code = absl::StatusCode::kInvalidArgument);
  absl::Status Require(Requirement requirement);
  absl::Status RequireValidShape(const Shape& shape);
  // Also that no byte's address overflows, and that a symbolic stride which is
  // not provably backwards is not negative.
  absl::Status RequireValidLayout(const Layout& layout);
  absl::Status RequireBroadcastsTo(const Shape& from, const Shape& to);
  absl::Status RequireFloat(const TensorType& type) const;
  absl::Status RequireSameDType(const TensorType& a, const TensorType& b) const;
  absl::StatusOr<Shape> Broadcast(const Shape& a, const Shape& b);

  // Row-major, on the device of the operands.
  TensorType NewType(DType dtype, Shape shape) const;

  const std::vector<Requirement>& requirements() const { return requirements_; }

 private:
  absl::Status MakeError(absl::string_view problem) const;
  absl::Status Require(Requirement::Relation relation, const Expr& a,
                       const Expr& b, absl::string_view problem,
                       absl::StatusCode code);

  const Graph& graph_;
  const Statement& statement_;
  std::vector<Requirement> requirements_;
};

// The sum of the absolute coefficients. Expr's arithmetic wraps, so this is how
// to see overflow coming; what the symbols' values add, Expr::Evaluate checks.
double Magnitude(const Expr& expr);
// For a count or an address, in elements. It leaves room to count bytes.
inline constexpr double kMaxMagnitude = 0x1p59;

// The op's `infer`, on operands as `effects` casts them.
Inferred InferUnder(const Effects& effects, InferContext& call);

// Whether each size is 1 or the same expression.
bool PlainlyBroadcasts(const Shape& from, const Shape& to);
// The shape of two operands together, with no checks.
Shape BroadcastShapes(const Shape& a, const Shape& b);

using Index = absl::Span<const int64_t>;

struct EvaluateContext {
  const Graph& graph;
  const Statement& statement;
  absl::Span<const int64_t> symbols;
  const std::vector<Array>& arrays;  // By tensor, the results included.
  const ReferenceHostCall& host_call;

  const Array& array(absl::string_view parameter) const {
    return arrays[statement.Get<Tensor>(parameter).id];
  }
  const Array& result(int position = 0) const {
    return arrays[statement.results[position].id];
  }
  // A number, or a tensor's element at `index`.
  Scalar Read(const Argument& operand, Index index) const;
  // The same as a double, or `absent` for an argument that was left out.
  double ReadOr(absl::string_view parameter, Index index, double absent) const;
};

std::vector<OpDef> ElementwiseOps();
std::vector<OpDef> ViewOps();
std::vector<OpDef> MovementOps();
std::vector<OpDef> ReductionOps();
std::vector<OpDef> ContractionOps();
std::vector<OpDef> GuardOps();
std::vector<OpDef> ConvolutionOps();
std::vector<OpDef> PoolOps();

}  // namespace sirocco
