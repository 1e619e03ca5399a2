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

// Eager multiplies for these exponents too. A fast pow would also give NaN for
// a negative base.
Replacement ExpandSmallPower(Builder& b, const Statement& call) {
  const double exponent = ConstantOperand(b, call).value_or(0);
  const double count = std::abs(exponent);
  const bool is_small =
      call.fast_math ? count <= 16 : -2 <= exponent && exponent <= 3;
  if (!is_small || count == 0 || count != std::floor(count))
    return std::nullopt;
  const Tensor base = call.Get<Tensor>("a");
  const Tensor x = b("cast", {base, ComputeType(b.type(base).dtype)});
  Tensor power = x;
  for (int i = 1; i < count; ++i) power = b("mul", {power, x});
  return {{exponent < 0 ? b("div", {1, power}) : power}};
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
  return {{"expand_small_power", "pow", ExpandSmallPower},
          {"divide_by_power_of_two", "div", MultiplyByReciprocal}};
}

}  // namespace sirocco
