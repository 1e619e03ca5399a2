// The op table. Each op is declared once, and the builder, verifier, printer,
// interpreter and compiler all read that entry.
//
// Nothing is promoted: tensor operands share a dtype and a device, and a number
// (bool, Expr or double) in place of an elementwise operand is cast to that
// dtype. Operands broadcast where a size is the constant 1. An op on f16 or
// bf16 computes in f32, numbers included, and rounds once. The float functions
// of ScalarOp take integers too: each converts to f64.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "symbolic/graph.h"
#include "symbolic/scalar_ops.h"

namespace sirocco {

class InferContext;
class EvaluateContext;

// How the compiler treats an op. The comments give each primitive's parameters.
enum class OpKind : uint8_t {
  // Each ScalarOp under its own name: (a), (a, b) or (a, b, c).
  kElementwise,
  // (x, dtype). Always makes new storage, so it is also the copy.
  kCast,
  // The result is another layout over the storage of `x`:
  //   as_strided(x, shape, strides, offset): offset is from the root's start
  //   view(x, shape): fails if it would need a copy
  //   permute(x, axes), expand(x, shape), unsqueeze(x, axis),
  //   select(x, axis, index), slice(x, axis, start, stop, step = 1)
  kView,
  // full(shape, value, dtype, device = cpu)
  kFull,
  // iota(size, device = cpu): i64 from 0 to size - 1.
  kIota,
  // sum, prod, amin, amax: (x, axes, keepdim = false). The dtype is kept.
  kReduce,
  // cumsum, cumprod: (x, axis)
  kScan,
  // concat(tensors, axis)
  kConcat,
  // gather(x, indices, wrap = false). `indices` lists i32 or i64 tensors for
  // the leading axes of x, which broadcast to a shape P:
  //   result[p..., r...] = x[indices[0][p...], indices[1][p...], ..., r...]
  // With `wrap`, a negative index counts from the end. A bad index is an
  // OutOfRange error.
  kGather,
  // scatter_(x, indices, values, accumulate = false, wrap = false): writes or
  // adds `values`, broadcast, to the elements that gather would read. No
  // results.
  kScatter,
  // copy_(x, source): writes `source`, broadcast, over x. It reads all of
  // `source` first, however they overlap. No results.
  kWrite,
  // matmul(a, b, bias = none, tf32 = false, reduced_precision = false), on
  // floats: [..., M, K] by [..., K, N] with the leading axes broadcast, plus
  // `bias` broadcast to the result, before rounding. The flags allow TF32
  // products and partial sums rounded to half precision.
  kMatmul,
  // attention(query, key, value, scale, bias = none, causal = false), on
  // floats:
  //   softmax(scale * query key^T + bias) value
  // with query [..., M, D], key [..., L, D] and value [..., L, E], the leading
  // axes broadcast, `scale` a double, and bias of any float dtype broadcast to
  // [..., M, L]. With `causal`, row i sees keys 0 to i. A row whose scores are
  // all -inf gives zeros.
  kAttention,
  // to_device(x, device)
  kTransfer,
  // host_call(id, operands, name): made by Builder::HostCall. It reads a list
  // of tensors and integers, writes none of them, and gives new roots. Host
  // calls run in order, and even when their results are unused.
  kHostCall,
  // The compiler rewrites these into the primitives above:
  //   relu, sigmoid, silu, gelu, gelu_tanh: (x)
  //   softmax(x, axis, safe = false): with `safe`, a row of -inf gives zeros
  //   log_softmax(x, axis)
  //   mean(x, axes, keepdim = false)
  //   variance(x, axes, correction = 0.0, keepdim = false)
  //   argmin, argmax: (x, axis, keepdim = false), the first of ties; NaN wins
  //   layer_norm(x, axes, eps, weight = none, bias = none): gives the result,
  //     and the mean and 1 / deviation in the compute type with axes kept;
  //     weight and bias broadcast to x and may have any float dtype
  //   rms_norm(x, axes, eps, weight = none): gives the result and 1 / rms
  //   modf(x), frexp(x): two results each
  //   complex_pow(base_re, base_im, exponent_re, exponent_im): two results
  kComposite,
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
  OpKind kind;
  std::vector<Parameter> parameters;
  // Checks the arguments, and gives the results' types.
  absl::StatusOr<std::vector<TensorType>> (*infer)(InferContext& call);
  // Plain loops that define the op. Null for a view.
  absl::Status (*reference)(EvaluateContext& call);
  // The function of an elementwise op, or what a reduction or scan combines by.
  ScalarOp scalar_op = ScalarOp::kAdd;
};

absl::Span<const OpDef> OpTable();
// Null if there is no such op.
const OpDef* FindOp(absl::string_view name);

// The value of a bool, integer or double argument.
Scalar NumberOf(const Argument& number, absl::Span<const int64_t> symbols = {});
// The dtype in which an elementwise statement takes its argument `position`.
DType OperandType(const Graph& graph, const Statement& statement, int position);
// Whether an elementwise statement is an error where its divisor is 0. On a GPU
// it is not, as in eager PyTorch.
bool FaultsOnZeroDivisor(const Graph& graph, const Statement& statement);
inline constexpr absl::string_view kZeroDivisorProblem =
    "ZeroDivisionError: integer division by zero";
inline constexpr double kGeluCubicTerm = 0.044715;
// The shape to which a gather's or scatter's indices broadcast, followed by the
// axes that they leave whole.
Shape IndexedShape(const Graph& graph, const Statement& statement);

}  // namespace sirocco
