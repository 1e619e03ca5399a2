#include "symbolic/expr.h"

#include <gtest/gtest.h>

#include <functional>
#include <random>

#include "symbolic/layout.h"

namespace sirocco {
namespace {

Expr Size(int id, int64_t min = 1) { return Expr::Symbol(id, {.min = min}); }

TEST(ExprTest, EqualPolynomialsAreEqual) {
  const Expr a = Size(0);
  const Expr b = Size(1);
  EXPECT_EQ((a + b) * (a - b), a * a - b * b);
  EXPECT_EQ((a * 3 - b + 2).ToString(), "3*s0 - s1 + 2");
  EXPECT_EQ(ExactDiv(a * b + b, a + 1), b);
  EXPECT_EQ(ExactDiv(a * b + 1, a), std::nullopt);
}

TEST(ExprTest, RecoversTheDigitsOfAFlatIndex) {
  for (const Expr& width : {Expr(12), Size(1, 0), Size(1) + 1}) {
    const Expr row = Expr::Axis(0, Size(0, 0));
    const Expr column = Expr::Axis(1, width);
    const Expr lane = Expr::Axis(2, 64);
    const Layout layout = Layout::RowMajor({Size(0, 0), width, 64});
    const std::vector<Expr> index = {row, column, lane};
    EXPECT_EQ(layout.IndexAt(layout.Address(index)), index);
  }
}

TEST(ExprTest, RejoinsASplitIndex) {
  for (const Expr& width : {Expr(12), Size(1), Size(1) + 1}) {
    const Layout layout = Layout::RowMajor({Size(0), width, 5, 64});
    std::vector<Expr> axes(4);
    for (int i = 0; i < 4; ++i) axes[i] = Expr::Axis(i, layout.shape[i]);
    const Expr flat = Expr::Axis(0, layout.ElementCount());
    EXPECT_EQ(layout.Address(axes).SubstituteAxes(layout.IndexAt(flat)), flat);
  }
}

TEST(ExprTest, GivesStridesOnlyWhereTheyAreEven) {
  const Expr i = Expr::Axis(0, 100);
  const Expr j = Expr::Axis(1, 100);
  const Expr address = i * Size(0) + FloorDiv(j, 3);
  EXPECT_EQ(address.Stride(0), Size(0));
  EXPECT_EQ(address.Stride(1), std::nullopt);
  EXPECT_EQ(address.Stride(2), Expr(0));
}

TEST(ExprTest, EvaluationRefusesOverflowAndDivisionByZero) {
  EXPECT_EQ((Size(0) * Size(0)).Evaluate({int64_t{1} << 32}), std::nullopt);
  EXPECT_EQ(FloorDiv(7, Size(0, 0)).Evaluate({0}), std::nullopt);
  EXPECT_EQ(FloorDiv(Size(0) - 9, 4).Evaluate({2}), -2);
}

// An expression beside the same arithmetic done directly.
struct Twin {
  Expr expr;
  std::vector<int64_t> values;
};

TEST(ExprTest, SimplificationAndProofsHoldOnRandomExpressions) {
  std::mt19937 random(1);
  const auto below = [&](int64_t n) {
    return static_cast<int64_t>(random() % n);
  };
  constexpr int kSamples = 24;
  std::vector<std::vector<int64_t>> symbols, axes;
  for (int i = 0; i < kSamples; ++i) {
    const int64_t s0 = 1 + below(5), s1 = 2 + below(5);
    symbols.push_back({s0, s1});
    axes.push_back({below(s0), below(s1 * 2), below(4)});
  }
  const auto leaf = [&](const Expr& expr) {
    Twin twin{expr};
    for (int i = 0; i < kSamples; ++i) {
      twin.values.push_back(*expr.Evaluate(symbols[i], axes[i]));
    }
    return twin;
  };
  const Expr s0 = Size(0), s1 = Expr::Symbol(1, {.min = 2, .max = 6});
  const std::vector<Expr> divisors = {2,  4,      8,       12,    s0,
                                      s1, s1 * 2, s0 * s1, s0 + 1};
  const std::vector<Expr> variables = {Expr::Axis(0, s0),
                                       Expr::Axis(1, s1 * 2),
                                       Expr::Axis(2, 4),
                                       s0,
                                       s1,
                                       1,
                                       -3};
  const std::function<Twin(int)> make = [&](int depth) {
    if (depth == 0) return leaf(variables[below(variables.size())]);
    const int64_t op = below(8);
    Twin a = make(depth - 1);
    const Twin b =
        op >= 5 ? leaf(divisors[below(divisors.size())]) : make(below(depth));
    for (int i = 0; i < kSamples; ++i) {
      const int64_t x = a.values[i], y = b.values[i];
      const int64_t mod = op >= 5 ? (x % y + y) % y : 0;
      a.values[i] = std::array{
          x + y,          x + y, x - y, std::min(x, y),
          std::max(x, y), x * y, mod,   op == 7 ? (x - mod) / y : 0}[op];
    }
    const Expr &x = a.expr, &y = b.expr;
    a.expr = op < 2    ? x + y
             : op == 2 ? x - y
             : op == 3 ? Min(x, y)
             : op == 4 ? Max(x, y)
             : op == 5 ? x * y
             : op == 6 ? Mod(x, y)
                       : FloorDiv(x, y);
    return a;
  };
  int proofs = 0;
  for (int round = 0; round < 4000; ++round) {
    const Twin twin = make(5);
    const Expr again = twin.expr.SubstituteAxes(variables);
    const bool proved = ProvablyNonNegative(twin.expr);
    const std::optional<Expr> upper = UpperBound(twin.expr);
    proofs += proved;
    for (int i = 0; i < kSamples; ++i) {
      const int64_t value = twin.values[i];
      ASSERT_EQ(twin.expr.Evaluate(symbols[i], axes[i]), value)
          << twin.expr.ToString();
      ASSERT_EQ(again.Evaluate(symbols[i], axes[i]), value) << again.ToString();
      ASSERT_TRUE(!proved || value >= 0) << twin.expr.ToString();
      ASSERT_TRUE(!upper || upper->Evaluate(symbols[i]) >= value)
          << twin.expr.ToString();
    }
  }
  EXPECT_GT(proofs, 1000);
}

}  // namespace
}  // namespace sirocco
