// Ops that map each element on its own.
#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>

#include "symbolic/op_contexts.h"

namespace sirocco {
namespace {

using Signature = ScalarOpDef::Signature;

constexpr absl::string_view kCheckedDiv = "checked_div";

// The dtype that an argument must have whatever the others' is.
std::optional<DType> FixedType(const ScalarOpDef& def, size_t position) {
  if (def.signature == Signature::kSelect && position == 0) return DType::kBool;
  if (def.signature == Signature::kI32Exponent && position == 1) {
    return DType::kI32;
  }
  return std::nullopt;
}

DType Converted(const ScalarOpDef& def, DType dtype) {
  const bool needs_float = def.accepts == ScalarOpDef::kFloats;
  return needs_float && !IsFloat(dtype) ? DType::kF64 : dtype;
}

std::optional<DType> MainType(const Graph& graph, const Statement& statement) {
  const ScalarOpDef& def = Def(statement.op->scalar_op);
  for (size_t i = 0; i < statement.arguments.size(); ++i) {
    const auto* tensor = statement.arguments[i].As<Tensor>();
    if (tensor == nullptr || FixedType(def, i)) continue;
    return Converted(def, graph.type(*tensor).dtype);
  }
  return std::nullopt;
}

// The first tensor operand, if it is static and row-major and the rest
// broadcast to it. Most statements are so, and recording them must be quick.
const TensorType* PlainOperand(const InferContext& call) {
  const TensorType* first = nullptr;
  for (const Argument& argument : call.statement().arguments) {
    const TensorType* operand = call.TypeIfTensor(argument);
    if (first == nullptr) {
      first = operand;
    } else if (operand &&
               !PlainlyBroadcasts(operand->shape(), first->shape())) {
      return nullptr;
    }
  }
  int64_t stride = 1;
  for (int axis = first->rank() - 1; axis >= 0; --axis) {
    const int64_t size = first->shape()[axis].constant().value_or(0);
    if (size == 0 || first->layout.strides[axis] != stride) return nullptr;
    stride *= size;
  }
  return first;
}

// The operands' common shape, laid out like the first that spans all of it.
absl::StatusOr<TensorType> BroadcastType(InferContext& call, DType dtype) {
  if (const TensorType* plain = PlainOperand(call)) {
    return TensorType{
        dtype, plain->device, {plain->shape(), plain->layout.strides}};
  }
  Shape shape;
  std::vector<const Layout*> layouts;
  for (const Argument& argument : call.statement().arguments) {
    if (const TensorType* operand = call.TypeIfTensor(argument)) {
      SIROCCO_ASSIGN_OR_RETURN(shape, call.Broadcast(shape, operand->shape()));
      layouts.push_back(&operand->layout);
    }
  }
  SIROCCO_RETURN_IF_ERROR(call.RequireValidShape(shape));
  TensorType type = call.NewType(dtype, shape);
  for (const Layout* layout : layouts) {
    const auto& strides = layout->strides;
    if (layout->shape != shape) continue;
    if (std::find(strides.begin(), strides.end(), 0) != strides.end()) continue;
    type.layout = Layout::Dense(shape, layout->StrideOrder());
    break;
  }
  return type;
}

Inferred InferMap(InferContext& call, DType dtype, int results = 1) {
  SIROCCO_ASSIGN_OR_RETURN(TensorType type, BroadcastType(call, dtype));
  std::vector<TensorType> types(results - 1, type);
  types.push_back(std::move(type));
  return types;
}

Inferred InferScalarOp(InferContext& call) {
  const Statement& statement = call.statement();
  const ScalarOpDef& def = Def(statement.op->scalar_op);
  const std::optional<DType> main = MainType(call.graph(), statement);
  if (!main)
    return call.Error("an operand must be a tensor, to give the dtype");
  const uint8_t family = IsFloat(*main)     ? ScalarOpDef::kFloats
                         : IsInteger(*main) ? ScalarOpDef::kIntegers
                                            : ScalarOpDef::kBools;
  if ((def.accepts & family) == 0) {
    return call.Error("not defined for ", Name(*main));
  }
  for (size_t i = 0; i < statement.arguments.size(); ++i) {
    const TensorType* operand = call.TypeIfTensor(statement.arguments[i]);
    if (operand == nullptr) continue;
    const std::optional<DType> fixed = FixedType(def, i);
    const DType got = fixed ? operand->dtype : Converted(def, operand->dtype);
    if (got == fixed.value_or(*main)) continue;
    return call.Error("operand ", i, " is ", operand->ToString(), "; expected ",
                      Name(fixed.value_or(*main)));
  }
  return InferMap(call, def.ResultType(*main));
}

absl::Status EvaluateScalarOp(EvaluateContext& call) {
  const Statement& statement = call.statement;
  const ScalarOpDef& def = Def(statement.op->scalar_op);
  std::vector<DType> types(def.arity);
  for (int i = 0; i < def.arity; ++i) {
    types[i] = OperandType(call.graph, statement, i);
  }
  const bool checks_divisor = FaultsOnZeroDivisor(call.graph, statement);
  bool divides_by_zero = false;
  std::vector<Scalar> operands(def.arity);
  ForEachIndex(call.result().shape, [&](Index index) {
    for (int i = 0; i < def.arity; ++i) {
      operands[i] = call.Read(statement.arguments[i], index).Cast(types[i]);
    }
    divides_by_zero |= checks_divisor && operands[1].ToDouble() == 0;
    call.result().Set(index, def.reference(operands));
  });
  if (!divides_by_zero) return absl::OkStatus();
  return absl::InvalidArgumentError(kZeroDivisorProblem);
}

Inferred InferCast(InferContext& call) {
  return InferMap(call, call.statement().Get<DType>("dtype"));
}

absl::Status EvaluateCast(EvaluateContext& call) {
  const Array& x = call.array("x");
  ForEachIndex(x.shape,
               [&](Index index) { call.result().Set(index, x.Get(index)); });
  return absl::OkStatus();
}

template <int kResults>
Inferred InferFloatMap(InferContext& call) {
  const Statement& statement = call.statement();
  const TensorType& first = *call.TypeIfTensor(statement.arguments[0]);
  SIROCCO_RETURN_IF_ERROR(call.RequireFloat(first));
  for (const Argument& argument : statement.arguments) {
    SIROCCO_RETURN_IF_ERROR(
        call.RequireSameDType(first, *call.TypeIfTensor(argument)));
  }
  return InferMap(call, first.dtype, kResults);
}

Inferred InferRelu(InferContext& call) {
  return InferMap(call, call.type("x").dtype);
}

absl::Status EvaluateRelu(EvaluateContext& call) {
  const Array& x = call.array("x");
  ForEachIndex(x.shape, [&](Index index) {
    const Scalar value = x.Get(index);
    call.result().Set(index, value.ToDouble() < 0 ? Scalar() : value);
  });
  return absl::OkStatus();
}

template <double (*Function)(double)>
absl::Status EvaluateActivation(EvaluateContext& call) {
  const Array& x = call.array("x");
  ForEachIndex(x.shape, [&](Index index) {
    call.result().Set(index,
                      Scalar::FromDouble(Function(x.Get(index).ToDouble())));
  });
  return absl::OkStatus();
}

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double Silu(double x) { return x / (1 + std::exp(-x)); }
double Gelu(double x) {
  return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
}
double GeluTanh(double x) {
  const double inner = x + kGeluCubicTerm * x * x * x;
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * inner));
}

Inferred InferFrexp(InferContext& call) {
  SIROCCO_ASSIGN_OR_RETURN(auto types, InferFloatMap<2>(call));
  types[1].dtype = DType::kI32;
  return types;
}

template <ScalarOp kFirst, ScalarOp kSecond>
absl::Status EvaluatePair(EvaluateContext& call) {
  const Array& x = call.array("x");
  ForEachIndex(x.shape, [&](Index index) {
    call.result(0).Set(index, Def(kFirst).reference({x.Get(index)}));
    call.result(1).Set(index, Def(kSecond).reference({x.Get(index)}));
  });
  return absl::OkStatus();
}

absl::Status EvaluateComplexPow(EvaluateContext& call) {
  ForEachIndex(call.result().shape, [&](Index index) {
    const auto part = [&](int i) {
      return call.Read(call.statement.arguments[i], index).ToDouble();
    };
    const std::complex<double> base(part(0), part(1));
    const std::complex<double> exponent(part(2), part(3));
    std::complex<double> power = 1;
    if (exponent != 0.0) power = base == 0.0 ? 0 : std::pow(base, exponent);
    call.result(0).Set(index, Scalar::FromDouble(power.real()));
    call.result(1).Set(index, Scalar::FromDouble(power.imag()));
  });
  return absl::OkStatus();
}

template <double (*Function)(double)>
OpDef Activation(absl::string_view name, absl::string_view doc) {
  return {name,
          doc,
          OpKind::kComposite,
          {{"x"}},
          InferFloatMap<1>,
          EvaluateActivation<Function>};
}

absl::string_view DocOf(ScalarOp op) {
  using enum ScalarOp;
  switch (op) {
    case kAdd:
      return "`a + b`.";
    case kSub:
      return "`a - b`.";
    case kMul:
      return "`a * b`.";
    case kNeg:
      return "`-a`.";
    case kAbs:
      return "The magnitude.";
    case kMin:
    case kMax:
      return "The lesser, or the greater. NaN wins.";
    case kFloorDiv:
      return "Python's `a // b`.";
    case kTruncDiv:
      return "The quotient, rounded towards 0.";
    case kMod:
      return "Python's `a % b`.";
    case kFmod:
      return "C's `a % b` and `fmod`.";
    case kPow:
      return "A power. A negative integer exponent gives 0, unless the base is "
             "1 or -1.";
    case kAnd:
    case kOr:
    case kXor:
    case kNot:
      return "Bitwise on integers, and logical on bool.";
    case kShiftLeft:
      return "`a << b`, or 0 if `b` is negative or past the width.";
    case kShiftRight:
      return "`a >> b`, or the sign if `b` is negative or past the width.";
    case kEq:
    case kNe:
    case kLt:
    case kLe:
    case kGt:
    case kGe:
      return "Compares, and gives bool.";
    case kWhere:
      return "`b` where the bool `a` holds, and `c` elsewhere.";
    case kIsNan:
    case kIsInf:
    case kIsFinite:
      return "Classifies, and gives bool.";
    case kDiv:
      return "`a / b`.";
    case kRsqrt:
      return "`1 / sqrt(a)`.";
    case kRound:
      return "Rounds ties to even.";
    case kGamma:
      return "C's `tgamma`.";
    case kLibmPow:
    case kLibmLog2:
      return "Slow, but on the CPU with the very bits of C's `pow` or `log2`.";
    case kPowI:
      return "`a` to the power of the i32 `b`.";
    case kModfFraction:
    case kModfWhole:
    case kFrexpMantissa:
    case kFrexpExponent:
      return "One result of `modf` or `frexp`.";
    default:
      return "As in C's math library.";
  }
}

}  // namespace

DType OperandType(const Graph& graph, const Statement& statement,
                  int position) {
  return FixedType(Def(statement.op->scalar_op), position)
      .value_or(ComputeType(*MainType(graph, statement)));
}

bool FaultsOnZeroDivisor(const Graph& graph, const Statement& statement) {
  if (statement.op->name == kCheckedDiv) return !statement.fast_math;
  const TensorType& type = graph.type(statement.results[0]);
  return IsIntegerDivision(statement.op->scalar_op) && IsInteger(type.dtype) &&
         type.device.kind == DeviceId::kCpu;
}

std::vector<OpDef> ElementwiseOps() {
  using enum ScalarOp;
  constexpr OpKind kComposite = OpKind::kComposite;
  std::vector<OpDef> ops = {
      {"cast",
       "Converts to `dtype`. It always makes new storage, so it is also the "
       "copy.",
       OpKind::kCast,
       {{"x"}, {"dtype", Parameter::kDType}},
       InferCast,
       EvaluateCast},
      {kCheckedDiv,
       "As `div`, but a divisor of 0 is an error, except under fast math.",
       OpKind::kElementwise,
       {{"a", Parameter::kOperand}, {"b", Parameter::kOperand}},
       InferScalarOp,
       EvaluateScalarOp,
       kDiv},
      {"relu", "`max(x, 0)`.", kComposite, {{"x"}}, InferRelu, EvaluateRelu},
      Activation<Sigmoid>("sigmoid", "`1 / (1 + exp(-x))`."),
      Activation<Silu>("silu", "`x * sigmoid(x)`."),
      Activation<Gelu>("gelu", "`x * (1 + erf(x / sqrt(2))) / 2`."),
      Activation<GeluTanh>("gelu_tanh",
                           "The approximation of `gelu` by `tanh`."),
      {"modf",
       "Gives the fraction and the whole part, each with the sign of `x`.",
       kComposite,
       {{"x"}},
       InferFloatMap<2>,
       EvaluatePair<kModfFraction, kModfWhole>},
      {"frexp",
       "Gives the mantissa and the i32 exponent.",
       kComposite,
       {{"x"}},
       InferFrexp,
       EvaluatePair<kFrexpMantissa, kFrexpExponent>},
      {"complex_pow",
       "Gives the real and imaginary parts of a complex power.",
       kComposite,
       {{"base_re"}, {"base_im"}, {"exponent_re"}, {"exponent_im"}},
       InferFloatMap<2>,
       EvaluateComplexPow},
  };
  for (const ScalarOpDef& def : ScalarOpTable()) {
    std::vector<Parameter> parameters = {{"a", Parameter::kOperand},
                                         {"b", Parameter::kOperand},
                                         {"c", Parameter::kOperand}};
    parameters.resize(def.arity);
    ops.push_back({def.name, DocOf(def.op), OpKind::kElementwise,
                   std::move(parameters), InferScalarOp, EvaluateScalarOp,
                   def.op});
  }
  return ops;
}

}  // namespace sirocco
