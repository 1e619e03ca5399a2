// The op table. Each op is declared once, and the builder, verifier, printer,
// interpreter and compiler all read that entry. docs/ops.md is made from it,
// and gives the rules that all ops share.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "symbolic/graph.h"
#include "symbolic/scalar_ops.h"

namespace sirocco {

class InferContext;
struct EvaluateContext;

// How the compiler treats an op.
enum class OpKind : uint8_t {
  kElementwise,  // Each ScalarOp under its own name.
  kCast,
  kView,     // The result is another layout over the storage of `x`.
  kReshape,  // A view where one will do, and otherwise a copy.
  kFull,
  kIota,
  kReduce,
  kScan,
  kConcat,
  kGather,
  kScatter,
  kWrite,
  kMatmul,
  kAttention,
  kConvolution,
  kPool,
  kTransfer,
  kHostCall,
  kGuard,
  // call(arguments, keywords): runs the statement's callee. Made by Builder's
  // CallLayer, CallGraph and CallFunction, and gone after inline_calls.
  kCall,
  kComposite,  // Rewritten into the other kinds.
};

struct Parameter {
  // The builder checks the kind, so an op reads its arguments unchecked.
  enum Kind : uint8_t {
    kTensor,
    kTensors,
    kOperand,  // A tensor or a number.
    kInteger,
    kIntegers,
    kAxis,  // Of the first tensor.
    kAxes,
    kReal,
    kFlag,
    kDType,
    kDevice,
    kText,
    kList,
  };
  absl::string_view name;
  Kind kind = kTensor;
  std::optional<Argument> default_value;
};

struct OpDef {
  absl::string_view name;
  absl::string_view doc;  // One line of Markdown for the op reference.
  OpKind kind;
  std::vector<Parameter> parameters;
  // Checks the arguments, and gives the results' types.
  absl::StatusOr<std::vector<TensorType>> (*infer)(InferContext& call);
  // Plain loops that define the op. Null for a view.
  absl::Status (*reference)(EvaluateContext& call);
  // The function of an elementwise op, or what a reduction or scan combines by.
  ScalarOp scalar_op = ScalarOp::kAdd;
};

// The code of a failed guard: the graph was recorded for other calls.
inline constexpr absl::StatusCode kMismatch = absl::StatusCode::kCancelled;

absl::Span<const OpDef> OpTable();
// Null if there is no such op.
const OpDef* FindOp(absl::string_view name);

// Whether the result shares the storage of the argument `x`.
bool GivesView(const Graph& graph, const Statement& statement);
// Where a reshape that copies puts each element of `x`.
Layout SourceInCopy(const Graph& graph, const Statement& statement);
// The value of a bool, integer or double argument.
Scalar NumberOf(const Argument& number, absl::Span<const int64_t> symbols = {});
// The dtype in which an elementwise statement takes its argument `position`.
DType OperandType(const Graph& graph, const Statement& statement, int position);
// Whether an elementwise statement is an error where its divisor is 0. An
// integer division on a GPU is not, as in eager PyTorch.
bool FaultsOnZeroDivisor(const Graph& graph, const Statement& statement);
inline constexpr absl::string_view kZeroDivisorProblem =
    "ZeroDivisionError: division by zero";
inline constexpr double kGeluCubicTerm = 0.044715;
// The shape to which a gather's or scatter's indices broadcast, followed by the
// axes that they leave whole.
Shape IndexedShape(const Graph& graph, const Statement& statement);

}  // namespace sirocco
