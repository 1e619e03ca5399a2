#include "symbolic/contexts.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "symbolic/lexer.h"
#include "symbolic/op_contexts.h"

namespace sirocco {
namespace {

constexpr size_t kMaxContexts = 256;

// Ops whose results need f32's range or precision.
constexpr std::array<absl::string_view, 17> kSinglePrecisionOps = {
    "cumprod",  "cumsum", "exp",     "expm1",       "layer_norm", "log",
    "log10",    "log1p",  "log2",    "log_softmax", "pow",        "prod",
    "rms_norm", "rsqrt",  "softmax", "sum",         "variance"};

absl::Status NoGrad(const Argument& value, const Graph& /*graph*/,
                    const Statement& /*statement*/, Effects& effects) {
  const bool* is_on = value.As<bool>();
  if (is_on == nullptr && !value.is_none()) {
    return absl::InvalidArgumentError(
        absl::StrCat("got ", ToString(value), "; expected true or false"));
  }
  effects.stop_gradient = is_on == nullptr || *is_on;
  return absl::OkStatus();
}

absl::Status Autocast(const Argument& value, const Graph& graph,
                      const Statement& statement, Effects& effects) {
  effects.float_dtype.reset();
  if (value.As<bool>() && !*value.As<bool>()) return absl::OkStatus();
  const DType* narrow = value.As<DType>();
  if (narrow == nullptr || !IsFloat(*narrow)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "got ", ToString(value), "; expected a float dtype or false"));
  }
  std::optional<DType> widest;
  statement.ForEachOperand([&](Tensor operand) {
    const DType dtype = graph.type(operand).dtype;
    if (!IsFloat(dtype) || widest == dtype) return;
    widest = widest ? std::max({*widest, dtype, DType::kF32}) : dtype;
  });
  const OpKind kind = statement.op->kind;
  effects.float_dtype = widest;
  if (widest == DType::kF64) return absl::OkStatus();
  if (kind == OpKind::kMatmul || kind == OpKind::kAttention ||
      kind == OpKind::kConvolution) {
    effects.float_dtype = *narrow;
  } else if (std::ranges::count(kSinglePrecisionOps, statement.op->name) != 0) {
    effects.float_dtype = DType::kF32;
  }
  return absl::OkStatus();
}

// The dtype that the op can take, when the handlers ask for `wanted`.
std::optional<DType> FloatDType(const Graph& graph, const Statement& statement,
                                DType wanted) {
  switch (statement.op->kind) {
    case OpKind::kView:
    case OpKind::kReshape:
    case OpKind::kCast:
    case OpKind::kTransfer:
    case OpKind::kHostCall:
    case OpKind::kCall:
      return std::nullopt;
    case OpKind::kWrite:
    case OpKind::kScatter:
      wanted = graph.type(statement.Get<Tensor>("x")).dtype;
      return IsFloat(wanted) ? std::optional(wanted) : std::nullopt;
    default:
      return wanted;
  }
}

}  // namespace

ContextRegistry::ContextRegistry()
    : types_{std::make_shared<ContextType>("no_grad", NoGrad),
             std::make_shared<ContextType>("autocast", Autocast)} {}

absl::Status ContextRegistry::Register(std::string name,
                                       ContextHandler handler) {
  if (!IsWord(name) || !handler) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the context ", Quote(name), " needs an identifier and a handler"));
  }
  if (Make(name).ok()) {
    return absl::AlreadyExistsError(
        absl::StrCat("there is already a context named ", name));
  }
  types_.push_back(
      std::make_shared<ContextType>(std::move(name), std::move(handler)));
  return absl::OkStatus();
}

absl::StatusOr<Context> ContextRegistry::Make(absl::string_view type,
                                              Argument value) const {
  bool is_constant = true;
  value.ForEachLeaf([&](const Argument& leaf) {
    const auto* integer = leaf.As<Expr>();
    is_constant &= !leaf.As<Tensor>() && (!integer || integer->constant());
  });
  if (!is_constant) {
    return absl::InvalidArgumentError(
        absl::StrCat(type, ": got ", ToString(value), "; expected a constant"));
  }
  for (const auto& known : types_) {
    if (known->name == type) return Context{known, std::move(value)};
  }
  return absl::NotFoundError(absl::StrCat("there is no context named ", type));
}

absl::StatusOr<Effects> EffectsOf(const Graph& graph,
                                  const Statement& statement) {
  Effects effects;
  if (statement.contexts == nullptr) return effects;
  const InferContext call(graph, statement);
  if (statement.contexts->size() > kMaxContexts) {
    return call.Error("contexts may nest at most ", kMaxContexts, " deep");
  }
  for (const auto& [type, value] : *statement.contexts) {
    const absl::Status status = type->handler(value, graph, statement, effects);
    if (!status.ok()) {
      return absl::Status(
          status.code(),
          call.Error(type->name, ": ", status.message()).message());
    }
  }
  if (!effects.float_dtype) return effects;
  if (!IsFloat(*effects.float_dtype)) {
    return call.Error("a context casts floats to ", Name(*effects.float_dtype),
                      "; expected a float dtype");
  }
  const auto dtype = FloatDType(graph, statement, *effects.float_dtype);
  effects.float_dtype.reset();
  statement.ForEachOperand([&](Tensor operand) {
    const DType given = graph.type(operand).dtype;
    if (IsFloat(given) && given != dtype) effects.float_dtype = dtype;
  });
  return effects;
}

CastStatement::CastStatement(const Graph& source, Statement original,
                             DType float_dtype)
    : statement(std::move(original)) {
  const auto adopt = [&](Tensor& tensor) -> DType& {
    originals.push_back(tensor);
    const Tensor local{static_cast<int>(graph.tensors.size())};
    graph.tensors.push_back({source.type(tensor), local});
    tensor = local;
    return graph.tensors.back().type.dtype;
  };
  for (Argument& argument : statement.arguments) {
    argument.ForEachLeaf([&](Argument& leaf) {
      auto* operand = std::get_if<Tensor>(&leaf.value);
      if (operand == nullptr) return;
      if (DType& dtype = adopt(*operand); IsFloat(dtype)) dtype = float_dtype;
    });
  }
  for (Tensor& result : statement.results) adopt(result);
}

Inferred InferUnder(const Effects& effects, InferContext& call) {
  if (!effects.float_dtype) return call.statement().op->infer(call);
  const CastStatement cast(call.graph(), call.statement(),
                           *effects.float_dtype);
  InferContext cast_call(cast.graph, cast.statement);
  Inferred types = cast.statement.op->infer(cast_call);
  for (const Requirement& requirement : cast_call.requirements()) {
    SIROCCO_RETURN_IF_ERROR(call.Require(requirement));
  }
  return types;
}

}  // namespace sirocco
