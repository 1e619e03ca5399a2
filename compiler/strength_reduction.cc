// Rules that swap an op for cheaper ones.
#include <cmath>

#include "compiler/rewrite.h"
#include "symbolic/ops.h"

namespace sirocco {
namespace {

using Replacement = std::optional<std::vector<Tensor>>;

// The second operand, if the first is a float tensor and it is a constant.
std::optional<double> ConstantOperand(Builder& b, const Statement& call) {
  const auto* x = call["a"].As<Tensor>();
  const Argument& operand = call["b"];
  const auto* integer = operand.As<Expr>();
  const bool is_constant =
      operand.As<double>() != nullptr || (integer && integer->constant());
  if (x == nullptr || !IsFloat(b.type(*x).dtype) || !is_constant) {
    return std::nullopt;
  }
  return NumberOf(operand).ToDouble();
}

// Exact, since the reciprocal is.
Replacement MultiplyByReciprocal(Builder& b, const Statement& call) {
  const double divisor = ConstantOperand(b, call).value_or(0);
  int exponent = 0;
  const bool is_power_of_two = std::abs(std::frexp(divisor, &exponent)) == 0.5;
  if (!is_power_of_two || std::abs(exponent) > 64) return std::nullopt;
  return {{b("mul", {call["a"], 1 / divisor})}};
}

}  // namespace

std::vector<RewriteRule> StrengthReductionRules() {
  return {{"divide_by_power_of_two", "div", MultiplyByReciprocal}};
}

}  // namespace sirocco
