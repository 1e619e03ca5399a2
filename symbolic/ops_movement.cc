// Ops that make, move or overwrite elements without computing on them.
#include "symbolic/op_contexts.h"

namespace sirocco {
namespace {

Inferred InferFull(InferContext& call) {
  const Statement& statement = call.statement();
  if (statement["value"].As<Tensor>() != nullptr) {
    return call.Error("the value must be a number");
  }
  const Shape shape = statement.GetList<Expr>("shape");
  SIROCCO_RETURN_IF_ERROR(call.RequireValidShape(shape));
  return {{call.NewType(statement.Get<DType>("dtype"), shape)}};
}

absl::Status EvaluateFill(EvaluateContext& call, absl::string_view source) {
  ForEachIndex(call.result().shape, [&](Index index) {
    call.result().Set(index, call.Read(call.statement[source], index));
  });
  return absl::OkStatus();
}

Inferred InferIota(InferContext& call) {
  const Shape shape = {call.statement().Get<Expr>("size")};
  SIROCCO_RETURN_IF_ERROR(call.RequireValidShape(shape));
  return {{call.NewType(DType::kI64, shape)}};
}

absl::Status EvaluateIota(EvaluateContext& call) {
  ForEachIndex(call.result().shape, [&](Index index) {
    call.result().Set(index, Scalar::FromInt(index[0]));
  });
  return absl::OkStatus();
}

Inferred InferConcat(InferContext& call) {
  const auto pieces = call.statement().GetList<Tensor>("tensors");
  const TensorType& first = call.graph().type(pieces[0]);
  const int joined = call.statement().axis();
  Shape shape = first.shape();
  for (size_t i = 1; i < pieces.size(); ++i) {
    const TensorType& piece = call.graph().type(pieces[i]);
    SIROCCO_RETURN_IF_ERROR(call.RequireSameDType(first, piece));
    const std::string problem =
        absl::StrCat(first.ToString(), " and ", piece.ToString(),
                     " may differ only along axis ", joined);
    if (piece.rank() != first.rank()) return call.Error(problem);
    for (int axis = 0; axis < first.rank(); ++axis) {
      if (axis == joined) continue;
      SIROCCO_RETURN_IF_ERROR(
          call.RequireEqual(shape[axis], piece.shape()[axis], problem));
    }
    shape[joined] += piece.shape()[joined];
  }
  SIROCCO_RETURN_IF_ERROR(call.RequireValidShape(shape));
  return {{call.NewType(first.dtype, shape)}};
}

absl::Status EvaluateConcat(EvaluateContext& call) {
  const int axis = call.statement.axis();
  Array rest = call.result();
  for (const Tensor tensor : call.statement.GetList<Tensor>("tensors")) {
    const Array& piece = call.arrays[tensor.id];
    ForEachIndex(piece.shape,
                 [&](Index index) { rest.Set(index, piece.Get(index)); });
    rest.offset += piece.shape[axis] * rest.strides[axis];
  }
  return absl::OkStatus();
}

Inferred InferGather(InferContext& call) {
  const TensorType& x = call.type("x");
  const auto indices = call.statement().GetList<Tensor>("indices");
  if (indices.size() > x.shape().size()) {
    return call.Error("got ", indices.size(), " indices for ", x.ToString());
  }
  Shape common;
  for (const Tensor tensor : indices) {
    const TensorType& index = call.graph().type(tensor);
    if (index.dtype != DType::kI32 && index.dtype != DType::kI64) {
      return call.Error("an index is ", index.ToString(),
                        "; expected i32 or i64");
    }
    SIROCCO_ASSIGN_OR_RETURN(common, call.Broadcast(common, index.shape()));
  }
  const Shape shape = IndexedShape(call.graph(), call.statement());
  SIROCCO_RETURN_IF_ERROR(call.RequireValidShape(shape));
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    SIROCCO_RETURN_IF_ERROR(call.RequireAtMost(
        Min(Product(shape), 1), x.shape()[axis],
        "every index is out of range, since the axis is empty",
        absl::StatusCode::kOutOfRange));
  }
  return {{call.NewType(x.dtype, shape)}};
}

// Visits each position of the indexed shape with the element of x that it
// names.
absl::Status ForEachIndexed(
    EvaluateContext& call,
    absl::FunctionRef<void(Index position, Index element)> visit) {
  const Array& x = call.array("x");
  const auto indices = call.statement.GetList<Tensor>("indices");
  const bool wraps = call.statement.Get<bool>("wrap");
  std::vector<int64_t> shape;
  for (const Expr& size : IndexedShape(call.graph, call.statement)) {
    shape.push_back(*size.Evaluate(call.symbols));
  }
  const size_t leading = shape.size() + indices.size() - x.shape.size();
  absl::Status status;
  ForEachIndex(shape, [&](Index position) {
    std::vector<int64_t> element;
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      const int64_t given =
          call.arrays[indices[axis].id].Get(position.first(leading)).ToInt();
      element.push_back(wraps && given < 0 ? given + x.shape[axis] : given);
      if (element.back() < 0 || element.back() >= x.shape[axis]) {
        status.Update(absl::OutOfRangeError(
            absl::StrCat("index ", given, " is out of range")));
        return;
      }
    }
    element.insert(element.end(), position.begin() + leading, position.end());
    visit(position, element);
  });
  return status;
}

absl::Status EvaluateGather(EvaluateContext& call) {
  return ForEachIndexed(call, [&](Index position, Index element) {
    call.result().Set(position, call.array("x").Get(element));
  });
}

Inferred InferWriteOf(InferContext& call, absl::string_view source,
                      const Shape& shape) {
  const TensorType& x = call.type("x");
  SIROCCO_RETURN_IF_ERROR(call.RequireSameDType(x, call.type(source)));
  SIROCCO_RETURN_IF_ERROR(
      call.RequireBroadcastsTo(call.type(source).shape(), shape));
  const Expr has_elements = Min(x.layout.ElementCount(), 1);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr& stride = x.layout.strides[axis];
    SIROCCO_RETURN_IF_ERROR(call.RequireAtMost(
        Min(x.shape()[axis] - 1, has_elements), Max(stride, -stride),
        "cannot write to a broadcast tensor, whose elements share memory"));
  }
  return std::vector<TensorType>();
}

Inferred InferScatter(InferContext& call) {
  const auto& combine = call.statement().Get<std::string>("combine");
  if (!CombiningOpNamed(combine)) {
    return call.Error("got combine '", combine,
                      "'; expected add, mul, min or max");
  }
  SIROCCO_ASSIGN_OR_RETURN(const auto gathered, InferGather(call));
  return InferWriteOf(call, "values", gathered[0].shape());
}

Inferred InferWrite(InferContext& call) {
  return InferWriteOf(call, "source", call.type("x").shape());
}

absl::Status EvaluateScatter(EvaluateContext& call) {
  const Array& x = call.array("x");
  // Reading everything first makes overlap harmless.
  std::vector<std::pair<std::vector<int64_t>, Scalar>> writes;
  SIROCCO_RETURN_IF_ERROR(
      ForEachIndexed(call, [&](Index position, Index element) {
        writes.emplace_back(std::vector(element.begin(), element.end()),
                            call.array("values").Get(position));
      }));
  const bool accumulates = call.statement.Get<bool>("accumulate");
  const ScalarOpDef& combine = Def(CombiningOpOn(
      x.dtype, CombiningOpNamed(call.statement.Get<std::string>("combine"))
                   .value_or(ScalarOp::kAdd)));
  for (const auto& [element, value] : writes) {
    x.Set(element,
          accumulates ? combine.reference({x.Get(element), value}) : value);
  }
  return absl::OkStatus();
}

absl::Status EvaluateWrite(EvaluateContext& call) {
  const Array& x = call.array("x");
  std::vector<Scalar> values;
  ForEachIndex(x.shape, [&](Index index) {
    values.push_back(call.array("source").Get(index));
  });
  auto next = values.begin();
  ForEachIndex(x.shape, [&](Index index) { x.Set(index, *next++); });
  return absl::OkStatus();
}

Inferred InferTransfer(InferContext& call) {
  const TensorType& x = call.type("x");
  return {{call.NewType(x.dtype, x.shape())}};
}

// For the ops whose results the builder is told, or takes from a callee.
Inferred InferNothing(InferContext& call) {
  return call.Error(
      "only the builder's own call for it knows the results' types");
}

absl::Status EvaluateHostCall(EvaluateContext& call) {
  if (!call.host_call) {
    return absl::FailedPreconditionError("the interpreter was given no host");
  }
  std::vector<Array> operands;
  std::vector<Array> results;
  call.statement.ForEachOperand(
      [&](Tensor tensor) { operands.push_back(call.arrays[tensor.id]); });
  results.reserve(call.statement.results.size());
  for (const Tensor tensor : call.statement.results) {
    results.push_back(call.arrays[tensor.id]);
  }
  return call.host_call(call.statement.Get<Expr>("id").offset(), operands,
                        results);
}

}  // namespace

Shape IndexedShape(const Graph& graph, const Statement& statement) {
  const auto indices = statement.GetList<Tensor>("indices");
  Shape shape;
  for (const Tensor index : indices) {
    shape = BroadcastShapes(shape, graph.type(index).shape());
  }
  const Shape& source = graph.type(statement.Get<Tensor>("x")).shape();
  shape.insert(shape.end(), source.begin() + std::ssize(indices), source.end());
  return shape;
}

std::vector<OpDef> MovementOps() {
  using enum Parameter::Kind;
  const Parameter device = {"device", kDevice, DeviceId()};
  const Parameter wrap = {"wrap", kFlag, false};
  return {
      {"full",
       "A tensor that holds `value` everywhere.",
       OpKind::kFull,
       {{"shape", kIntegers}, {"value", kOperand}, {"dtype", kDType}, device},
       InferFull,
       [](EvaluateContext& call) { return EvaluateFill(call, "value"); }},
      {"iota",
       "The i64 values from 0 to `size` - 1.",
       OpKind::kIota,
       {{"size", kInteger}, device},
       InferIota,
       EvaluateIota},
      {"concat",
       "Joins `tensors` along `axis`.",
       OpKind::kConcat,
       {{"tensors", kTensors}, {"axis", kAxis}},
       InferConcat,
       EvaluateConcat},
      {"gather",
       "`result[p..., r...] = x[indices[0][p...], indices[1][p...], ..., "
       "r...]`, where the i32 or i64 `indices` broadcast together. With "
       "`wrap`, a negative index counts from the end. A bad index is an "
       "OutOfRange error.",
       OpKind::kGather,
       {{"x"}, {"indices", kTensors}, wrap},
       InferGather,
       EvaluateGather},
      {"scatter_",
       "Writes `values`, broadcast, to the elements that `gather` would read. "
       "With `accumulate`, it combines them with those by add, mul, min or "
       "max. The elements of `x` may share memory. No results.",
       OpKind::kScatter,
       {{"x"},
        {"indices", kTensors},
        {"values"},
        {"accumulate", kFlag, false},
        wrap,
        {"combine", kText, "add"}},
       InferScatter,
       EvaluateScatter},
      {"copy_",
       "Writes `source`, broadcast, over `x`. It reads all of `source` first, "
       "however they overlap. No results.",
       OpKind::kWrite,
       {{"x"}, {"source"}},
       InferWrite,
       EvaluateWrite},
      {"to_device",
       "A copy on `device`.",
       OpKind::kTransfer,
       {{"x"}, {"device", kDevice}},
       InferTransfer,
       [](EvaluateContext& call) { return EvaluateFill(call, "x"); }},
      {"host_call",
       "Has the host compute new tensors from tensors and integers, which it "
       "must not write. Host calls run in order, even when their results are "
       "unused.",
       OpKind::kHostCall,
       {{"id", kInteger}, {"operands", kList}, {"name", kText}},
       InferNothing,
       EvaluateHostCall},
      {"call",
       "Runs the body of a layer, a named graph or a function. See ir.md.",
       OpKind::kCall,
       {{"arguments", kList}, {"keywords", kList}},
       InferNothing},
  };
}

}  // namespace sirocco
