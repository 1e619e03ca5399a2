#include "symbolic/interpreter.h"

#include <algorithm>

#include "symbolic/calls.h"
#include "symbolic/op_contexts.h"

namespace sirocco {
namespace {

// One run of a graph, or of a call's body.
class Frame {
 public:
  Frame(const Graph& graph, std::vector<int64_t> symbols,
        const ReferenceHostCall& host_call)
      : graph_(graph),
        symbols_(std::move(symbols)),
        host_call_(host_call),
        arrays_(graph.tensors.size()) {}

  // Of each input, only where its storage starts counts.
  absl::Status Run(absl::Span<const Array> inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const auto* tensor = std::get_if<Tensor>(&graph_.inputs[i].value);
      if (tensor == nullptr) continue;
      arrays_[tensor->id] = inputs[i];
      SIROCCO_RETURN_IF_ERROR(Place(*tensor, false));
    }
    for (const Statement& statement : graph_.statements) {
      SIROCCO_RETURN_IF_ERROR(statement.callee ? RunCall(statement)
                                               : RunOp(statement));
    }
    return absl::OkStatus();
  }

  const Array& array(Tensor tensor) const { return arrays_[tensor.id]; }

 private:
  absl::Status Place(Tensor tensor, bool allocates) {
    arrays_[tensor.id] = array(graph_.root(tensor));
    return LayOut(graph_.type(tensor), symbols_, allocates, arrays_[tensor.id]);
  }

  absl::Status RunOp(const Statement& statement) {
    for (const Tensor result : statement.results) {
      SIROCCO_RETURN_IF_ERROR(Place(result, graph_.root(result) == result));
    }
    if (statement.op->reference == nullptr) return absl::OkStatus();
    SIROCCO_ASSIGN_OR_RETURN(const Effects effects,
                             EffectsOf(graph_, statement));
    if (!effects.float_dtype) return Evaluate(graph_, statement, arrays_);
    const CastStatement cast(graph_, statement, *effects.float_dtype);
    std::vector<Array> arrays;
    for (const TensorInfo& info : cast.graph.tensors) {
      const Array& original = array(cast.originals[arrays.size()]);
      Array& copy = arrays.emplace_back(original);
      if (original.dtype == info.type.dtype) continue;
      SIROCCO_RETURN_IF_ERROR(LayOut(info.type, symbols_, true, copy));
      ForEachIndex(copy.shape,
                   [&](Index index) { copy.Set(index, original.Get(index)); });
    }
    return Evaluate(cast.graph, cast.statement, arrays);
  }

  absl::Status Evaluate(const Graph& graph, const Statement& statement,
                        const std::vector<Array>& arrays) const {
    EvaluateContext call{graph, statement, symbols_, arrays, host_call_};
    return Annotate(statement.op->reference(call), statement.op->name);
  }

  absl::Status RunCall(const Statement& statement) {
    InferContext call(graph_, statement);
    SIROCCO_ASSIGN_OR_RETURN(const Binding binding, BindCall(call));
    SIROCCO_ASSIGN_OR_RETURN(auto symbols,
                             EvaluateAll(binding.symbols, symbols_));
    std::vector<Array> inputs(binding.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const auto* operand = binding.inputs[i].As<Tensor>();
      if (operand == nullptr) continue;
      inputs[i] = array(*operand);
      inputs[i].base += inputs[i].offset * ByteSize(inputs[i].dtype);
    }
    const Graph& body = *statement.callee->body;
    Frame inner(body, std::move(symbols), host_call_);
    SIROCCO_RETURN_IF_ERROR(inner.Run(inputs));
    const std::vector<Tensor> values = CallResults(body);
    for (size_t i = 0; i < values.size(); ++i) {
      arrays_[statement.results[i].id] = inner.array(values[i]);
    }
    for (const Tensor result : statement.results) {
      SIROCCO_RETURN_IF_ERROR(Place(result, false));
    }
    return absl::OkStatus();
  }

  const Graph& graph_;
  const std::vector<int64_t> symbols_;
  const ReferenceHostCall& host_call_;
  std::vector<Array> arrays_;  // By tensor.
};

}  // namespace

absl::Status LayOut(const TensorType& type, absl::Span<const int64_t> symbols,
                    bool is_root, Array& array) {
  const Layout& layout = type.layout;
  array.dtype = type.dtype;
  SIROCCO_ASSIGN_OR_RETURN(array.shape, EvaluateAll(layout.shape, symbols));
  SIROCCO_ASSIGN_OR_RETURN(array.strides, EvaluateAll(layout.strides, symbols));
  SIROCCO_ASSIGN_OR_RETURN(const auto offset,
                           EvaluateAll({layout.offset}, symbols));
  array.offset = offset[0];
  if (!is_root) return absl::OkStatus();
  // With negative strides, storage starts before the first element.
  const auto [begin, end] = layout.ByteExtent(ByteSize(type.dtype));
  const Expr before = Max(-begin, 0);
  SIROCCO_ASSIGN_OR_RETURN(const auto bytes,
                           EvaluateAll({before, before + end}, symbols));
  array.storage = std::make_shared<std::vector<std::byte>>(bytes[1]);
  array.base = array.storage->data() + bytes[0];
  return absl::OkStatus();
}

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
  SIROCCO_RETURN_IF_ERROR(Verify(graph));
  SIROCCO_ASSIGN_OR_RETURN(const Signature signature, Signature::Of(graph));
  std::vector<int64_t> symbols(signature.symbol_count());
  SIROCCO_RETURN_IF_ERROR(signature.Bind(arguments, absl::MakeSpan(symbols)));
  SIROCCO_RETURN_IF_ERROR(CheckRequirements(graph.requirements, symbols));

  std::vector<Array> inputs(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    inputs[i].base = static_cast<std::byte*>(arguments[i].tensor.data);
  }
  Frame frame(graph, std::move(symbols), host_call);
  SIROCCO_RETURN_IF_ERROR(frame.Run(inputs));
  std::vector<Array> outputs;
  outputs.reserve(graph.outputs.size());
  for (const Tensor output : graph.outputs)
    outputs.push_back(frame.array(output));
  return outputs;
}

}  // namespace sirocco
