// Rules that swap an op for cheaper ones.
#include <cmath>

#include "compiler/rewrite.h"
#include "symbolic/ops.h"

namespace sirocco {
namespace {

// The second operand, if the first is a float tensor and it is a constant.
std::optional<double> ConstantOperand(const RewriteSite& site) {
  const Statement& call = site.statement;
  const auto* x = call["a"].As<Tensor>();
  const Argument& operand = call["b"];
  const auto* integer = operand.As<Expr>();
  const bool is_constant =
      operand.As<double>() != nullptr || (integer && integer->constant());
  if (x == nullptr || !IsFloat(site.graph.type(*x).dtype) || !is_constant) {
    return std::nullopt;
  }
  return NumberOf(operand).ToDouble();
}

std::any ExactReciprocal(const RewriteSite& site) {
  const double divisor = ConstantOperand(site).value_or(0);
  int exponent = 0;
  const bool is_power_of_two = std::abs(std::frexp(divisor, &exponent)) == 0.5;
  if (!is_power_of_two || std::abs(exponent) > 64) return {};
  return 1 / divisor;
}

std::vector<Tensor> Multiply(Builder& b, const Statement& call,
                             const std::any& factor) {
  return {b("mul", {call["a"], std::any_cast<double>(factor)})};
}

}  // namespace

std::vector<RewriteRule> StrengthReductionRules() {
  return {{"divide_by_power_of_two", "div", ExactReciprocal, Multiply}};
}

}  // namespace sirocco
