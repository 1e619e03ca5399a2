#include "symbolic/builder.h"

#include <algorithm>

#include "symbolic/op_contexts.h"

namespace sirocco {
namespace {

constexpr absl::string_view kResultStrides = "result_strides";

template <typename T>
bool IsListOf(const Argument& argument) {
  const auto* list = argument.As<Argument::List>();
  return list != nullptr &&
         std::all_of(list->begin(), list->end(), [](const Argument& item) {
           return item.As<T>() != nullptr;
         });
}

// What `argument` should have been, or nothing if it is of `kind`.
absl::string_view Mismatch(const Argument& argument, Parameter::Kind kind) {
  const auto unless = [](bool fits, absl::string_view expected) {
    return fits ? "" : expected;
  };
  switch (kind) {
    case Parameter::kTensor:
      return unless(argument.As<Tensor>(), "a tensor");
    case Parameter::kTensors:
      return unless(
          IsListOf<Tensor>(argument) && !argument.As<Argument::List>()->empty(),
          "a list of one or more tensors");
    case Parameter::kOperand:
      return unless(argument.As<Tensor>() || argument.As<Expr>() ||
                        argument.As<double>() || argument.As<bool>(),
                    "a tensor or a number");
    case Parameter::kInteger:
    case Parameter::kAxis:
      return unless(argument.As<Expr>(), "an integer");
    case Parameter::kIntegers:
    case Parameter::kAxes:
      return unless(IsListOf<Expr>(argument), "a list of integers");
    case Parameter::kReal:
      return unless(argument.As<double>(), "a number");
    case Parameter::kFlag:
      return unless(argument.As<bool>(), "true or false");
    case Parameter::kDType:
      return unless(argument.As<DType>(), "a dtype");
    case Parameter::kDevice:
      return unless(argument.As<DeviceId>(), "a device");
    case Parameter::kText:
      return unless(argument.As<std::string>(), "text");
    case Parameter::kList:
      return unless(argument.As<Argument::List>(), "a list");
  }
  return "";
}

// Puts keywords and defaults in their places, and checks each argument's kind.
absl::Status BindArguments(const InferContext& call, Statement& statement,
                           Keywords keywords) {
  const std::vector<Parameter>& parameters = statement.op->parameters;
  std::vector<Argument>& arguments = statement.arguments;
  if (arguments.size() > parameters.size()) {
    return call.Error("got ", arguments.size(), " arguments; expected at most ",
                      parameters.size());
  }
  arguments.resize(parameters.size());
  for (auto& [name, value] : keywords) {
    const auto parameter =
        std::ranges::find(parameters, name, &Parameter::name);
    if (parameter == parameters.end()) {
      return call.Error("has no parameter '", name, "'");
    }
    Argument& argument = arguments[parameter - parameters.begin()];
    if (!argument.is_none()) return call.Error("got '", name, "' twice");
    argument = std::move(value);
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& parameter = parameters[i];
    if (arguments[i].is_none() && parameter.default_value) {
      arguments[i] = *parameter.default_value;
      continue;
    }
    const auto* integer = arguments[i].As<Expr>();
    if (parameter.kind == Parameter::kReal && integer && integer->constant()) {
      arguments[i] = static_cast<double>(integer->offset());
    }
    const absl::string_view expected = Mismatch(arguments[i], parameter.kind);
    if (!expected.empty()) {
      return call.Error("'", parameter.name, "' is ", ToString(arguments[i]),
                        "; expected ", expected);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckOperands(const InferContext& call) {
  const Graph& graph = call.graph();
  const bool may_mix = call.statement().op->kind == OpKind::kHostCall;
  std::optional<DeviceId> device;
  absl::Status status;
  call.statement().ForEachOperand([&](Tensor tensor) {
    if (static_cast<size_t>(tensor.id) >= graph.tensors.size()) {
      status.Update(
          call.Error("%", tensor.id, " is not a tensor of this graph"));
      return;
    }
    const DeviceId here = graph.type(tensor).device;
    if (!may_mix && device.value_or(here) != here) {
      status.Update(call.Error("got tensors on ", device->ToString(), " and ",
                               here.ToString(), "; expected one device"));
    }
    device = here;
  });
  return status;
}

// Counts axes from the front; negatives count from the back.
absl::Status ResolveAxes(const InferContext& call, Statement& statement) {
  const TensorType* subject = nullptr;
  statement.ForEachOperand([&](Tensor tensor) {
    if (subject == nullptr) subject = &call.graph().type(tensor);
  });
  std::vector<Argument*> axes;
  for (size_t i = 0; i < statement.arguments.size(); ++i) {
    Argument& argument = statement.arguments[i];
    const Parameter::Kind kind = statement.op->parameters[i].kind;
    if (kind == Parameter::kAxis) axes.push_back(&argument);
    if (kind != Parameter::kAxes || argument.is_none()) continue;
    for (Argument& item : std::get<Argument::List>(argument.value)) {
      axes.push_back(&item);
    }
  }
  uint64_t seen = 0;
  for (Argument* argument : axes) {
    const int rank = subject->rank();
    int64_t axis = argument->As<Expr>()->constant().value_or(rank);
    if (axis < -rank || axis >= rank) {
      return call.Error(subject->ToString(), " has no axis ",
                        ToString(*argument), "; expected ", -rank,
                        " <= axis < ", rank);
    }
    if (axis < 0) axis += rank;
    if (((seen >> axis) & 1) != 0)
      return call.Error("got axis ", axis, " twice");
    seen |= uint64_t{1} << axis;
    *argument = axis;
  }
  return absl::OkStatus();
}

// Where the host writes a dense layout in other terms than ours, keeps ours and
// has the call check that they agree.
absl::Status MakeDense(InferContext& call, Layout& layout) {
  if (layout.strides.size() != layout.shape.size() || layout.offset != 0) {
    return call.Error("a result of shape ", ToString(layout.shape),
                      " cannot have strides ", ToString(layout.strides),
                      " and offset ", layout.offset.ToString());
  }
  if (layout.IsDense()) return absl::OkStatus();
  const Layout dense = Layout::Dense(layout.shape, layout.StrideOrder());
  const Expr has_elements = Min(layout.ElementCount(), 1);
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.shape[axis] == 1) continue;
    SIROCCO_RETURN_IF_ERROR(call.RequireEqual(
        layout.strides[axis] * has_elements, dense.strides[axis] * has_elements,
        "the result's strides must be dense"));
    layout.strides[axis] = dense.strides[axis];
  }
  return absl::OkStatus();
}

absl::Status SetStrides(InferContext& call, const Argument& strides,
                        std::vector<TensorType>& types) {
  const OpKind kind = call.statement().op->kind;
  if (types.empty() || kind == OpKind::kView || kind == OpKind::kReshape ||
      !IsListOf<Expr>(strides)) {
    return call.Error("cannot take ", kResultStrides, " ", ToString(strides));
  }
  Layout& layout = types[0].layout;
  layout.strides.clear();
  for (const Argument& stride : *strides.As<Argument::List>()) {
    layout.strides.push_back(*stride.As<Expr>());
  }
  return MakeDense(call, layout);
}

}  // namespace

Builder::Builder(std::string name) : Builder(Graph{.name = std::move(name)}) {}

Builder::Builder(Graph graph)
    : graph_(std::move(graph)), origin_(std::make_shared<Origin>()) {}

Expr Builder::AddSymbol(SymbolRange range) {
  range.hint = std::max(range.min, std::min(range.hint, range.max));
  const int id = static_cast<int>(graph_.symbols.size());
  return graph_.symbols.emplace_back(Expr::Symbol(id, range));
}

Tensor Builder::AddTensor(TensorType type, Tensor root, bool stop_gradient) {
  const Tensor tensor{static_cast<int>(graph_.tensors.size())};
  graph_.tensors.push_back(
      {std::move(type), root.id < 0 ? tensor : root, stop_gradient});
  return tensor;
}

absl::StatusOr<Tensor> Builder::AddInput(std::string name, TensorType type,
                                         int overlap_group,
                                         bool stop_gradient) {
  const std::string label = absl::StrCat("input '", name, "'");
  const OpDef op{.name = label};
  const Statement statement{.op = &op, .origin = origin_};
  InferContext call(graph_, statement);
  const Layout& layout = type.layout;
  if (layout.strides.size() != layout.shape.size() || layout.offset != 0) {
    return call.Error("expected one stride per axis, and offset 0");
  }
  SIROCCO_RETURN_IF_ERROR(call.RequireValidLayout(layout));
  std::ranges::copy(call.requirements(),
                    std::back_inserter(graph_.requirements));
  const Tensor tensor = AddTensor(std::move(type), {}, stop_gradient);
  graph_.inputs.push_back({std::move(name), tensor, overlap_group});
  return tensor;
}

void Builder::AddIntegerInput(std::string name, Expr value) {
  graph_.inputs.push_back({std::move(name), std::move(value)});
}

void Builder::SetOrigin(OriginRef origin) {
  origin_ = origin != nullptr ? std::move(origin) : std::make_shared<Origin>();
}

void Builder::SetFastMath(bool fast_math) { fast_math_ = fast_math; }

std::vector<Tensor> Builder::Append(
    Statement statement, std::vector<TensorType> types,
    absl::Span<const Requirement> requirements) {
  const Tensor root = GivesView(graph_, statement)
                          ? graph_.root(statement.Get<Tensor>("x"))
                          : Tensor();
  for (TensorType& type : types) {
    statement.results.push_back(AddTensor(std::move(type), root, true));
  }
  std::ranges::copy(requirements, std::back_inserter(graph_.requirements));
  return graph_.statements.emplace_back(std::move(statement)).results;
}

absl::StatusOr<std::vector<Tensor>> Builder::Call(
    absl::string_view op, std::vector<Argument> arguments, Keywords keywords) {
  Statement statement{
      FindOp(op), std::move(arguments), {}, origin_, fast_math_};
  if (statement.op == nullptr) {
    return absl::InvalidArgumentError(
        origin_->Locate(absl::StrCat(op, ": there is no such op")));
  }
  Argument strides;
  std::erase_if(keywords, [&](const auto& keyword) {
    if (keyword.first == kResultStrides) strides = keyword.second;
    return keyword.first == kResultStrides;
  });
  InferContext call(graph_, statement);
  SIROCCO_RETURN_IF_ERROR(BindArguments(call, statement, std::move(keywords)));
  SIROCCO_RETURN_IF_ERROR(CheckOperands(call));
  SIROCCO_RETURN_IF_ERROR(ResolveAxes(call, statement));
  SIROCCO_ASSIGN_OR_RETURN(auto types, statement.op->infer(call));
  if (!strides.is_none()) {
    SIROCCO_RETURN_IF_ERROR(SetStrides(call, strides, types));
  }
  return Append(std::move(statement), std::move(types), call.requirements());
}

absl::StatusOr<std::vector<Tensor>> Builder::HostCall(
    int64_t id, std::string name, Argument::List operands,
    std::vector<TensorType> results) {
  Statement statement{
      FindOp("host_call"), {id, operands, std::move(name)}, {}, origin_};
  InferContext call(graph_, statement);
  for (const Argument& operand : operands) {
    if (operand.As<Tensor>() == nullptr && operand.As<Expr>() == nullptr) {
      return call.Error("an operand is ", ToString(operand),
                        "; expected a tensor or an integer");
    }
  }
  SIROCCO_RETURN_IF_ERROR(CheckOperands(call));
  for (TensorType& type : results) {
    SIROCCO_RETURN_IF_ERROR(call.RequireValidShape(type.shape()));
    SIROCCO_RETURN_IF_ERROR(MakeDense(call, type.layout));
  }
  return Append(std::move(statement), std::move(results), call.requirements());
}

Tensor Builder::operator()(absl::string_view op,
                           std::vector<Argument> arguments, Keywords keywords) {
  if (!status_.ok()) return {};
  const auto results = Call(op, std::move(arguments), std::move(keywords));
  status_ = results.status();
  return results.ok() && !results->empty() ? results->front() : Tensor();
}

TensorType Builder::type(Tensor tensor) const {
  if (static_cast<size_t>(tensor.id) >= graph_.tensors.size()) return {};
  return graph_.type(tensor);
}

absl::StatusOr<Graph> Builder::Finish(std::vector<Tensor> outputs) && {
  SIROCCO_RETURN_IF_ERROR(status_);
  graph_.outputs = std::move(outputs);
  SIROCCO_RETURN_IF_ERROR(Verify(graph_));
  return std::move(graph_);
}

}  // namespace sirocco
