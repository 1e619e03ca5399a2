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

// Counts axes from the front; negatives count from the back.
absl::Status ResolveAxes(const InferContext& call, Statement& statement) {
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
  if (axes.empty()) return absl::OkStatus();
  const TensorType* subject = nullptr;
  statement.ForEachOperand([&](Tensor tensor) {
    if (subject == nullptr) subject = &call.graph().type(tensor);
  });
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

// Gives new storage the declared strides, or their order if its sizes are
// written in other terms.
absl::Status LayOutLike(InferContext& call, const Layout& declared,
                        Layout& layout) {
  if (declared.rank() != layout.rank() || declared == layout)
    return absl::OkStatus();
  if (declared.shape == layout.shape) {
    layout.strides = declared.strides;
    return MakeDense(call, layout);
  }
  std::vector<int> order =
      declared.DenseOrder().value_or(declared.StrideOrder());
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (std::ranges::count(order, axis) == 0) order.push_back(axis);
  }
  layout = Layout::Dense(layout.shape, order);
  return absl::OkStatus();
}

Inferred HostCallTypes(InferContext& call,
                       absl::Span<const TensorType> declared) {
  const Statement& statement = call.statement();
  if (!statement.Get<Expr>("id").constant()) {
    return call.Error("the id must be a constant");
  }
  for (const Argument& operand : statement.Get<Argument::List>("operands")) {
    if (operand.As<Tensor>() == nullptr && operand.As<Expr>() == nullptr) {
      return call.Error("an operand is ", ToString(operand),
                        "; expected a tensor or an integer");
    }
  }
  std::vector<TensorType> types(declared.begin(), declared.end());
  for (TensorType& type : types) {
    SIROCCO_RETURN_IF_ERROR(call.RequireValidShape(type.shape()));
    SIROCCO_RETURN_IF_ERROR(MakeDense(call, type.layout));
  }
  return types;
}

Inferred ResultTypes(InferContext& call, const Effects& effects,
                     absl::Span<const TensorType> declared) {
  const OpKind kind = call.statement().op->kind;
  if (kind == OpKind::kHostCall) return HostCallTypes(call, declared);
  SIROCCO_ASSIGN_OR_RETURN(auto types, InferUnder(effects, call));
  if (kind == OpKind::kView || kind == OpKind::kReshape) return types;
  for (size_t i = 0; i < std::min(types.size(), declared.size()); ++i) {
    SIROCCO_RETURN_IF_ERROR(
        LayOutLike(call, declared[i].layout, types[i].layout));
  }
  return types;
}

}  // namespace

Builder::Builder(std::string name) : Builder(Graph{.name = std::move(name)}) {}

Builder::Builder(Graph graph) : origin_(std::make_shared<Origin>()) {
  Install(std::move(graph));
}

Expr Builder::AddSymbol(SymbolRange range) {
  range.hint = std::max(range.min, std::min(range.hint, range.max));
  const int id = static_cast<int>(graph_.symbols.size());
  return graph_.symbols.emplace_back(Expr::Symbol(id, range));
}

Tensor Builder::AddTensor(TensorType type, Tensor root, bool stop_gradient) {
  const Tensor tensor{static_cast<int>(graph_.tensors.size())};
  stop_gradient |= !IsFloat(type.dtype);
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

void Builder::PushContext(Context context) {
  auto stack = contexts_ ? *contexts_ : std::vector<Context>();
  stack.push_back(std::move(context));
  contexts_ = std::make_shared<const std::vector<Context>>(std::move(stack));
}

void Builder::PopContext() {
  contexts_ = contexts_ == nullptr || contexts_->size() <= 1
                  ? nullptr
                  : std::make_shared<const std::vector<Context>>(
                        contexts_->begin(), contexts_->end() - 1);
}

bool Builder::StopsGradient(Tensor tensor) const {
  const TensorInfo& info = graph_.tensors[tensor.id];
  return info.stop_gradient && !given_gradient_.contains(info.root);
}

bool Builder::ReadsGradient(const Statement& statement) const {
  bool reads = false;
  statement.ForEachOperand(
      [&](Tensor operand) { reads |= !StopsGradient(operand); });
  return reads;
}

void Builder::NoteGradientWrite(const Statement& statement, size_t index) {
  const OpKind kind = statement.op->kind;
  if (kind != OpKind::kWrite && kind != OpKind::kScatter) return;
  const auto effects = EffectsOf(graph_, statement);
  if (!effects.ok() || effects->stop_gradient || !ReadsGradient(statement))
    return;
  const Tensor root = graph_.root(statement.Get<Tensor>("x"));
  if (given_gradient_.insert(root).second)
    gradient_writes_.emplace_back(root, index);
}

Statement Builder::NewStatement(Statement::Kind kind, const OpDef* op,
                                std::vector<Argument> arguments) const {
  return {op, std::move(arguments), {}, origin_, fast_math_, kind, contexts_};
}

Builder::Results Builder::Call(absl::string_view op,
                               std::vector<Argument> arguments,
                               Keywords keywords) {
  return CallOp(Statement::kApi, op, std::move(arguments), std::move(keywords));
}

Builder::Results Builder::CallMethod(absl::string_view op,
                                     std::vector<Argument> arguments,
                                     Keywords keywords) {
  return CallOp(Statement::kMethod, op, std::move(arguments),
                std::move(keywords));
}

Builder::Results Builder::CallOp(Statement::Kind kind, absl::string_view op,
                                 std::vector<Argument> arguments,
                                 Keywords keywords) {
  const OpDef* def = FindOp(op);
  const char* problem = nullptr;
  if (def == nullptr) {
    problem = "there is no such op";
  } else if (def->kind == OpKind::kHostCall) {
    problem = "only Builder::HostCall knows the results' types";
  } else if (kind == Statement::kMethod &&
             (arguments.empty() || !arguments[0].As<Tensor>())) {
    problem = "a method needs a tensor as its receiver";
  } else {
    return Record(NewStatement(kind, def, std::move(arguments)),
                  std::move(keywords));
  }
  return absl::InvalidArgumentError(
      origin_->Locate(absl::StrCat(op, ": ", problem)));
}

Builder::Results Builder::HostCall(int64_t id, std::string name,
                                   Argument::List operands,
                                   const std::vector<TensorType>& results) {
  Statement statement =
      NewStatement(Statement::kApi, FindOp("host_call"),
                   {id, std::move(operands), std::move(name)});
  statement.fast_math = false;
  return Record(std::move(statement), {}, results);
}

Builder::Results Builder::Record(Statement statement, Keywords keywords,
                                 absl::Span<const TensorType> declared) {
  Argument strides;
  std::erase_if(keywords, [&](const auto& keyword) {
    if (keyword.first == kResultStrides) strides = keyword.second;
    return keyword.first == kResultStrides;
  });
  statement.results.clear();
  InferContext call(graph_, statement);
  if (statement.callee == nullptr) {
    SIROCCO_RETURN_IF_ERROR(
        BindArguments(call, statement, std::move(keywords)));
  }
  SIROCCO_RETURN_IF_ERROR(call.CheckOperands());
  SIROCCO_RETURN_IF_ERROR(ResolveAxes(call, statement));
  SIROCCO_ASSIGN_OR_RETURN(const Effects effects, EffectsOf(graph_, statement));
  if (statement.callee != nullptr) {
    return RecordCall(std::move(statement), effects.stop_gradient);
  }
  SIROCCO_ASSIGN_OR_RETURN(auto types, ResultTypes(call, effects, declared));
  if (!strides.is_none())
    SIROCCO_RETURN_IF_ERROR(SetStrides(call, strides, types));
  const Tensor root = GivesView(graph_, statement)
                          ? graph_.root(statement.Get<Tensor>("x"))
                          : Tensor();
  const bool stop_gradient = effects.stop_gradient || !ReadsGradient(statement);
  for (TensorType& type : types) {
    statement.results.push_back(
        AddTensor(std::move(type), root, stop_gradient));
  }
  NoteGradientWrite(statement, graph_.statements.size());
  std::ranges::copy(call.requirements(),
                    std::back_inserter(graph_.requirements));
  return graph_.statements.emplace_back(std::move(statement)).results;
}

Builder::Checkpoint Builder::Mark() const {
  return {graph_.symbols.size(),      graph_.tensors.size(),
          graph_.inputs.size(),       graph_.statements.size(),
          graph_.requirements.size(), called_};
}

void Builder::Rollback(const Checkpoint& mark) {
  const auto truncate = [](auto& items, size_t count) {
    items.resize(std::min(count, items.size()));
  };
  truncate(graph_.symbols, mark.symbols);
  truncate(graph_.tensors, mark.tensors);
  truncate(graph_.inputs, mark.inputs);
  truncate(graph_.statements, mark.statements);
  truncate(graph_.requirements, mark.requirements);
  while (!gradient_writes_.empty() &&
         gradient_writes_.back().second >= mark.statements) {
    given_gradient_.erase(gradient_writes_.back().first);
    gradient_writes_.pop_back();
  }
  called_ = mark.called;
  status_ = absl::OkStatus();
}

void Builder::Install(Graph graph) {
  Rollback({});
  graph_ = std::move(graph);
  for (size_t i = 0; i < graph_.statements.size(); ++i) {
    const Statement& statement = graph_.statements[i];
    NoteGradientWrite(statement, i);
    if (statement.callee != nullptr) called_ += statement.callee->size;
  }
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
