// Bounds of expressions, and proofs from the ranges of their variables.
#include <algorithm>
#include <cmath>
#include <limits>

#include "symbolic/expr.h"
#include "symbolic/expr_algebra.h"

namespace sirocco {
namespace {

// A long double holds every int64 exactly, and infinities besides.
struct Interval {
  long double low;
  long double high;
};
constexpr long double kInfinity = std::numeric_limits<long double>::infinity();

Interval Times(Interval a, Interval b) {
  const auto times = [](long double x, long double y) {
    return x == 0 || y == 0 ? 0 : x * y;
  };
  const auto [low, high] =
      std::minmax({times(a.low, b.low), times(a.low, b.high),
                   times(a.high, b.low), times(a.high, b.high)});
  return {low, high};
}

Interval Range(const Expr& expr);

Interval Range(const Atom& atom) {
  if (atom.kind == Atom::kSymbol) {
    const SymbolRange& range = atom.range;
    return {range.min == SymbolRange::kNoMin ? -kInfinity : range.min,
            range.max == SymbolRange::kNoMax ? kInfinity : range.max};
  }
  const Interval a = Range(atom.lhs);
  const Interval b = Range(atom.rhs);
  switch (atom.kind) {
    case Atom::kAxis:
      return {0, std::max(a.high - 1, 0.0L)};
    case Atom::kMod:
      return {0, std::max(b.high - 1, 0.0L)};
    case Atom::kMin:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Atom::kMax:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    default: {
      const long double least = std::max(b.low, 1.0L);
      const long double most = std::max(b.high, 1.0L);
      return {std::floor(a.low / (a.low < 0 ? least : most)),
              a.high < 0 ? -1 : std::floor(a.high / least)};
    }
  }
}

Interval Range(const Expr& expr) {
  const auto offset = static_cast<long double>(expr.offset());
  Interval sum{offset, offset};
  for (const Term& term : expr.terms()) {
    const auto coefficient = static_cast<long double>(term.coefficient);
    Interval product{coefficient, coefficient};
    for (const AtomRef& factor : term.factors) {
      product = Times(product, Range(*factor));
    }
    sum = {sum.low + product.low, sum.high + product.high};
  }
  return sum;
}

std::optional<Expr> Bound(const Expr& expr, bool upper);

std::optional<Expr> Bound(const Atom& atom, bool upper) {
  if (atom.kind == Atom::kAxis) return upper ? atom.lhs - 1 : 0;
  const bool is_division = atom.kind < Atom::kMin;
  if (is_division && atom.rhs.axes() != 0) return std::nullopt;
  if (atom.kind == Atom::kMod) return upper ? atom.rhs - 1 : 0;
  const std::optional<Expr> lhs = Bound(atom.lhs, upper);
  const std::optional<Expr> rhs = Bound(atom.rhs, upper);
  if (!lhs || !rhs) return std::nullopt;
  return Simplified(atom.kind, *lhs, *rhs);
}

std::optional<Expr> Bound(const Term& term, bool upper) {
  const auto [moving, fixed] = SplitByAxes(term);
  Expr bound = Expr::Of(fixed);
  if (moving.factors.empty()) return bound;
  const Interval scale = Range(bound);
  if (scale.low < 0 && scale.high > 0) return std::nullopt;
  for (const AtomRef& factor : moving.factors) {
    if (moving.factors.size() > 1 && Range(*factor).low < 0) {
      return std::nullopt;
    }
    const std::optional<Expr> end = Bound(*factor, upper == (scale.low >= 0));
    if (!end) return std::nullopt;
    bound *= *end;
  }
  return bound;
}

std::optional<Expr> Bound(const Expr& expr, bool upper) {
  if (expr.axes() == 0) return expr;
  Expr sum = expr.offset();
  for (const Term& term : expr.terms()) {
    const std::optional<Expr> part = Bound(term, upper);
    if (!part) return std::nullopt;
    sum += *part;
  }
  return sum;
}

// Coefficients wrap, and a proof from wrapped ones would be no proof.
constexpr long double kMaxWeight = 0x1p62L;

long double Weight(const Expr& expr) {
  long double sum = std::fabs(static_cast<long double>(expr.offset()));
  for (const Term& term : expr.terms()) {
    sum += std::fabs(static_cast<long double>(term.coefficient));
  }
  return sum;
}

// Whether counting the symbols up from their least values leaves few terms, and
// coefficients that fit.
bool CanShift(const Expr& expr) {
  constexpr double kMaxTerms = 4096;
  double terms = 0;
  long double weight = Weight(expr.offset());
  for (const Term& term : expr.terms()) {
    double parts = 1;
    long double product = Weight(term.coefficient);
    for (const AtomRef& symbol : term.factors) {
      if (symbol->range.min <= 0) continue;
      parts *= 2;
      product *= symbol->range.min + 1.0L;
    }
    terms += parts;
    weight += product;
  }
  return terms <= kMaxTerms && weight <= kMaxWeight;
}

// Counts each symbol up from its least value, so that terms cancel as in
// s0*s1 - s0 with s1 >= 1.
bool PolynomialIsNonNegative(const Expr& expr) {
  if (!CanShift(expr)) return false;
  const Expr shifted =
      expr.Substitute([](const Atom& symbol) -> std::optional<Expr> {
        SymbolRange range = symbol.range;
        const int64_t least = range.min;
        if (least <= 0) return std::nullopt;
        range.min = 0;
        if (range.max != SymbolRange::kNoMax) range.max -= least;
        return Expr::Symbol(symbol.id, range) + least;
      });
  return Range(shifted).low >= 0;
}

bool IsNonNegative(const Expr& expr, int depth);

// Tries `expr` with `atom` replaced by something that cannot make it greater.
bool IsNonNegativeWithout(const Expr& expr, const AtomRef& atom, int depth) {
  const std::optional<Expr> scale = Cofactor(expr, atom);
  if (!scale) return false;
  const Expr rest = expr - *scale * Expr::Of(atom);
  const auto holds_at = [&](const Expr& value, int64_t denominator = 1) {
    return Weight(rest) * denominator + Weight(*scale) * Weight(value) <=
               kMaxWeight &&
           IsNonNegative(rest * denominator + *scale * value, depth - 1);
  };
  const bool grows = IsNonNegative(*scale, depth - 1);
  const bool shrinks = !grows && IsNonNegative(-*scale, depth - 1);
  const Expr& a = atom->lhs;
  const Expr& b = atom->rhs;
  if (atom->kind >= Atom::kMin) {
    if (atom->kind == Atom::kMax ? grows : shrinks) {
      return holds_at(a) || holds_at(b);
    }
    return holds_at(a) && holds_at(b);
  }
  if (!grows && !shrinks) return false;
  if (atom->kind == Atom::kMod) return holds_at(grows ? 0 : b - 1);
  if (b.constant().value_or(0) > 0 &&
      holds_at(grows ? a - b + 1 : a, b.offset())) {
    return true;
  }
  return IsNonNegative(a, depth - 1) && holds_at(grows ? 0 : a);
}

bool IsNonNegative(const Expr& expr, int depth) {
  const Interval range = Range(expr);
  if (range.low >= 0) return true;
  if (range.high < 0 || depth == 0) return false;
  // A min or max goes first: it may hold a quotient that then cancels.
  for (const Atom::Kind least : {Atom::kMin, Atom::kFloorDiv}) {
    for (const Term& term : expr.terms()) {
      for (const AtomRef& factor : term.factors) {
        if (factor->kind < least) continue;
        return IsNonNegativeWithout(expr, factor, depth);
      }
    }
  }
  return PolynomialIsNonNegative(expr);
}

// Counts down by the atoms of `expr`, nested ones included, until it is spent.
void Spend(const Expr& expr, int& budget) {
  for (const Term& term : expr.terms()) {
    for (const AtomRef& factor : term.factors) {
      if (--budget < 0) return;
      Spend(factor->lhs, budget);
      Spend(factor->rhs, budget);
    }
  }
}

}  // namespace

std::optional<Expr> LowerBound(const Expr& expr) { return Bound(expr, false); }
std::optional<Expr> UpperBound(const Expr& expr) { return Bound(expr, true); }

bool ProvablyNonNegative(const Expr& expr) {
  // Each level may split the proof in two.
  constexpr int kMaxDepth = 5;
  if (expr.constant()) return expr.offset() >= 0;
  if (Range(expr).low >= 0) return true;
  const std::optional<Expr> least = LowerBound(expr);
  return least && IsNonNegative(*least, kMaxDepth);
}

bool IsTractable(absl::Span<const Expr> factors) {
  constexpr double kMaxTerms = 4096;
  int atoms_left = 1024;
  double terms = 1;
  for (const Expr& factor : factors) {
    Spend(factor, atoms_left);
    terms *=
        std::max<double>(factor.terms().size() + (factor.offset() != 0), 1);
  }
  return atoms_left >= 0 && terms <= kMaxTerms;
}

}  // namespace sirocco
