#include "symbolic/interpreter.h"

#include <algorithm>

#include "symbolic/op_contexts.h"

namespace sirocco {
namespace {

// Gives `array` the layout of `type`, and storage if it has none to share.
absl::Status LayOut(const TensorType& type, absl::Span<const int64_t> symbols,
                    bool is_root, Array& array) {
  const Layout& layout = type.layout;
  array.dtype = type.dtype;
  SIROCCO_ASSIGN_OR_RETURN(array.shape, EvaluateAll(layout.shape, symbols));
  SIROCCO_ASSIGN_OR_RETURN(array.strides, EvaluateAll(layout.strides, symbols));
  SIROCCO_ASSIGN_OR_RETURN(const auto ends,
                           EvaluateAll({layout.offset, layout.End()}, symbols));
  array.offset = ends[0];
  if (is_root) {
    array.storage = std::make_shared<std::vector<std::byte>>(
        ends[1] * ByteSize(type.dtype));
    array.base = array.storage->data();
  }
  return absl::OkStatus();
}

}  // namespace

std::byte* Array::Address(absl::Span<const int64_t> index) const {
  index = index.last(shape.size());
  int64_t position = offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) position += index[axis] * strides[axis];
  }
  return base + position * ByteSize(dtype);
}

void ForEachIndex(absl::Span<const int64_t> shape,
                  absl::FunctionRef<void(absl::Span<const int64_t>)> visit) {
  if (std::ranges::find(shape, 0) != shape.end()) return;
  std::vector<int64_t> index(shape.size());
  while (true) {
    visit(index);
    int axis = static_cast<int>(shape.size()) - 1;
    for (; axis >= 0 && ++index[axis] == shape[axis]; --axis) index[axis] = 0;
    if (axis < 0) return;
  }
}

absl::StatusOr<std::vector<Array>> Interpret(
    const Graph& graph, absl::Span<const CallArgument> arguments,
    const ReferenceHostCall& host_call) {
  SIROCCO_ASSIGN_OR_RETURN(const Signature signature, Signature::Of(graph));
  std::vector<int64_t> symbols(signature.symbol_count());
  SIROCCO_RETURN_IF_ERROR(signature.Bind(arguments, absl::MakeSpan(symbols)));
  SIROCCO_RETURN_IF_ERROR(CheckRequirements(graph.requirements, symbols));

  std::vector<Array> arrays(graph.tensors.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto* tensor = std::get_if<Tensor>(&graph.inputs[i].value);
    if (tensor == nullptr) continue;
    Array& array = arrays[tensor->id];
    array.base = static_cast<std::byte*>(arguments[i].tensor.data);
    SIROCCO_RETURN_IF_ERROR(LayOut(graph.type(*tensor), symbols, false, array));
  }
  for (const Statement& statement : graph.statements) {
    for (const Tensor result : statement.results) {
      const Tensor root = graph.root(result);
      arrays[result.id] = arrays[root.id];
      SIROCCO_RETURN_IF_ERROR(LayOut(graph.type(result), symbols,
                                     root == result, arrays[result.id]));
    }
    if (statement.op->reference == nullptr) continue;
    EvaluateContext call{graph, statement, symbols, arrays, host_call};
    SIROCCO_RETURN_IF_ERROR(
        Annotate(statement.op->reference(call), statement.op->name));
  }
  std::vector<Array> outputs;
  outputs.reserve(graph.outputs.size());
  for (const Tensor output : graph.outputs)
    outputs.push_back(arrays[output.id]);
  return outputs;
}

}  // namespace sirocco
