#include "symbolic/op_contexts.h"

#include <algorithm>
#include <cmath>

#include "symbolic/expr_algebra.h"

namespace sirocco {
namespace {

// What an error opens with: "add" or "layer 'encoder'".
std::string Subject(const Statement& statement) {
  if (statement.callee == nullptr) return std::string(statement.op->name);
  return absl::StrCat(
      statement.kind == Statement::kLayer ? "layer '" : "call '",
      statement.callee->name, "'");
}

bool Holds(Requirement::Relation relation, const Expr& a, const Expr& b) {
  return a == b || (relation == Requirement::kAtMost && ProvablyAtMost(a, b));
}

}  // namespace

const TensorType* InferContext::TypeIfTensor(const Argument& argument) const {
  const auto* tensor = argument.As<Tensor>();
  return tensor != nullptr ? &graph_.type(*tensor) : nullptr;
}

absl::Status InferContext::MakeError(absl::string_view problem) const {
  return absl::InvalidArgumentError(statement_.origin->Locate(
      absl::StrCat(Subject(statement_), ": ", problem)));
}

absl::Status InferContext::Require(Requirement::Relation relation,
                                   const Expr& a, const Expr& b,
                                   absl::string_view problem,
                                   absl::StatusCode code) {
  if (Holds(relation, a, b)) return absl::OkStatus();
  return Require({relation, a, b,
                  absl::StrCat(Subject(statement_), ": ", problem),
                  statement_.origin, code});
}

absl::Status InferContext::Require(Requirement requirement) {
  const Expr& a = requirement.lhs;
  const Expr& b = requirement.rhs;
  if (Holds(requirement.relation, a, b)) return absl::OkStatus();
  const bool is_equality = requirement.relation == Requirement::kEqual;
  if (ProvablyLess(b, a) || (is_equality && ProvablyLess(a, b))) {
    return requirement.Failure(a, b);
  }
  requirements_.push_back(std::move(requirement));
  return absl::OkStatus();
}

absl::Status InferContext::CheckOperands() const {
  const bool may_mix =
      statement_.op->kind == OpKind::kHostCall || statement_.callee != nullptr;
  std::optional<DeviceId> device;
  absl::Status status;
  statement_.ForEachOperand([&](Tensor tensor) {
    if (static_cast<size_t>(tensor.id) >= graph_.tensors.size()) {
      status.Update(Error("%", tensor.id, " is not a tensor of this graph"));
      return;
    }
    const DeviceId here = graph_.type(tensor).device;
    if (!may_mix && device.value_or(here) != here) {
      status.Update(Error("got tensors on ", device->ToString(), " and ",
                          here.ToString(), "; expected one device"));
    }
    device = here;
  });
  return status;
}

absl::Status InferContext::RequireEqual(const Expr& a, const Expr& b,
                                        absl::string_view problem) {
  return Require(Requirement::kEqual, a, b, problem,
                 absl::StatusCode::kInvalidArgument);
}

absl::Status InferContext::RequireAtMost(const Expr& a, const Expr& b,
                                         absl::string_view problem,
                                         absl::StatusCode code) {
  return Require(Requirement::kAtMost, a, b, problem, code);
}

absl::Status InferContext::RequireValidShape(const Shape& shape) {
  if (shape.size() > kMaxRank) {
    return Error("a tensor may have at most ", kMaxRank, " axes, not ",
                 shape.size());
  }
  if (!IsTractable(shape)) return Error("a size's expression is too large");
  double elements = 1;
  for (const Expr& size : shape) {
    SIROCCO_RETURN_IF_ERROR(
        RequireAtMost(0, size, "a size must not be negative"));
    elements *= std::max(Magnitude(size), 1.0);
  }
  if (elements > kMaxMagnitude) {
    return Error("shape ", ToString(shape), " has too many elements");
  }
  return absl::OkStatus();
}

absl::Status InferContext::RequireValidLayout(const Layout& layout) {
  if (layout.shape.size() != layout.strides.size()) {
    return Error("got ", layout.shape.size(), " sizes and ",
                 layout.strides.size(), " strides");
  }
  SIROCCO_RETURN_IF_ERROR(RequireValidShape(layout.shape));
  // A chain of views can double its expressions at every step.
  const auto is_small = [](const Expr& expr) { return IsTractable({expr}); };
  if (!is_small(layout.offset) ||
      !std::ranges::all_of(layout.strides, is_small)) {
    return Error("a stride's or an offset's expression is too large");
  }
  double reach = Magnitude(layout.offset);
  for (int axis = 0; axis < layout.rank(); ++axis) {
    reach += Magnitude(layout.strides[axis]) *
             std::max(Magnitude(layout.shape[axis]), 1.0);
  }
  if (reach > kMaxMagnitude) return Error("the addresses overflow");
  for (const Expr& stride : layout.strides) {
    if (stride.constant() || ProvablyAtMost(stride, 0)) continue;
    SIROCCO_RETURN_IF_ERROR(
        RequireAtMost(0, stride, "a stride must not change its sign"));
  }
  return absl::OkStatus();
}

absl::Status InferContext::RequireBroadcastsTo(const Shape& from,
                                               const Shape& to) {
  if (PlainlyBroadcasts(from, to)) return absl::OkStatus();
  const std::string problem = absl::StrCat("shape ", ToString(from),
                                           " must broadcast to ", ToString(to));
  if (from.size() > to.size()) return Error(problem);
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) continue;
    SIROCCO_RETURN_IF_ERROR(
        RequireEqual(from[axis], to[to.size() - from.size() + axis], problem));
  }
  return absl::OkStatus();
}

absl::Status InferContext::RequireFloat(const TensorType& type) const {
  if (IsFloat(type.dtype)) return absl::OkStatus();
  return Error("got ", type.ToString(), "; expected a float dtype");
}

absl::Status InferContext::RequireSameDType(const TensorType& a,
                                            const TensorType& b) const {
  if (a.dtype == b.dtype) return absl::OkStatus();
  return Error("got ", a.ToString(), " and ", b.ToString(),
               "; expected one dtype");
}

double Magnitude(const Expr& expr) {
  double sum = std::fabs(expr.offset());
  for (const Term& term : expr.terms()) sum += std::fabs(term.coefficient);
  return sum;
}

bool PlainlyBroadcasts(const Shape& from, const Shape& to) {
  return from.size() <= to.size() &&
         std::equal(
             from.rbegin(), from.rend(), to.rbegin(),
             [](const Expr& a, const Expr& b) { return a == b || a == 1; });
}

Shape BroadcastShapes(const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape shape = a.size() < b.size() ? b : a;
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    Expr& size = shape[shape.size() - shorter.size() + axis];
    if (size == 1) size = shorter[axis];
  }
  return shape;
}

absl::StatusOr<Shape> InferContext::Broadcast(const Shape& a, const Shape& b) {
  Shape shape = BroadcastShapes(a, b);
  SIROCCO_RETURN_IF_ERROR(RequireBroadcastsTo(a, shape));
  SIROCCO_RETURN_IF_ERROR(RequireBroadcastsTo(b, shape));
  return shape;
}

TensorType InferContext::NewType(DType dtype, Shape shape) const {
  TensorType type{dtype, {}, Layout::RowMajor(std::move(shape))};
  statement_.ForEachOperand(
      [&](Tensor operand) { type.device = graph_.type(operand).device; });
  if (const auto* device = statement_["device"].As<DeviceId>()) {
    type.device = *device;
  }
  return type;
}

Scalar NumberOf(const Argument& number, absl::Span<const int64_t> symbols) {
  if (const auto* flag = number.As<bool>()) return Scalar::FromBool(*flag);
  if (const auto* real = number.As<double>()) return Scalar::FromDouble(*real);
  return Scalar::FromInt(number.As<Expr>()->Evaluate(symbols).value_or(0));
}

Scalar EvaluateContext::Read(const Argument& operand, Index index) const {
  const auto* tensor = operand.As<Tensor>();
  return tensor != nullptr ? arrays[tensor->id].Get(index)
                           : NumberOf(operand, symbols);
}

double EvaluateContext::ReadOr(absl::string_view parameter, Index index,
                               double absent) const {
  const Argument& operand = statement[parameter];
  return operand.is_none() ? absent : Read(operand, index).ToDouble();
}

}  // namespace sirocco
