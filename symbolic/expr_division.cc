// Simplifies // and %, which is what lets a view of a view cost nothing.
#include <algorithm>
#include <numeric>
#include <vector>

#include "symbolic/expr.h"
#include "symbolic/expr_algebra.h"

namespace sirocco {
namespace {

// dividend == quotient * divisor + remainder, whatever the remainder's size.
struct Division {
  Expr quotient;
  Expr remainder;
};

std::optional<Term> DivideTerm(Term term, const Term& divisor) {
  if (divisor.coefficient == -1) {
    term.coefficient = (Expr(term.coefficient) * -1).offset();
  } else if (divisor.coefficient == 0 ||
             term.coefficient % divisor.coefficient != 0) {
    return std::nullopt;
  } else {
    term.coefficient /= divisor.coefficient;
  }
  for (const AtomRef& factor : divisor.factors) {
    auto* found = std::find_if(
        term.factors.begin(), term.factors.end(),
        [&](const AtomRef& other) { return SameAtom(factor, other); });
    if (found == term.factors.end()) return std::nullopt;
    term.factors.erase(found);
  }
  return term;
}

Term Leading(const Expr& expr) {
  return expr.constant() ? Term{expr.offset()} : expr.terms()[0];
}

Division LongDivide(Expr dividend, const Expr& divisor) {
  // A high power over a sum has a quotient with exponentially many terms.
  constexpr size_t kMaxGrowth = 256;
  const Expr original = dividend;
  Division result;
  while (dividend != 0) {
    if (dividend.terms().size() + result.quotient.terms().size() +
            result.remainder.terms().size() >
        original.terms().size() + kMaxGrowth) {
      return {0, original};
    }
    const Term lead = Leading(dividend);
    if (auto part = DivideTerm(lead, Leading(divisor))) {
      result.quotient += Expr::Of(*part);
      dividend = dividend - Expr::Of(*part) * divisor;
    } else {
      result.remainder += Expr::Of(lead);
      dividend = dividend - Expr::Of(lead);
    }
  }
  return result;
}

// Takes out the multiples of `divisor`, without making any stride negative.
Division TakeMultiples(const Expr& dividend, const Expr& divisor) {
  const bool is_monomial = Expr::Of(Leading(divisor)) == divisor;
  Division result;
  for (const StridedPart& group : GroupByAxes(dividend)) {
    Division part = LongDivide(group.stride, divisor);
    const bool is_clean = is_monomial || part.remainder == 0 ||
                          (group.position == 1 && part.remainder.constant());
    if (!is_clean) part = {0, group.stride};
    result.quotient += part.quotient * group.position;
    result.remainder += part.remainder * group.position;
  }
  if (divisor.constant()) {
    const Expr wraps =
        RawAtom(Atom::kFloorDiv, result.remainder.offset(), divisor);
    result.quotient += wraps;
    result.remainder = result.remainder - wraps * divisor;
  }
  return result;
}

bool IsDigit(const Expr& value, const Expr& base) {
  return value == 0 ||
         (ProvablyNonNegative(value) && ProvablyLess(value, base));
}

int64_t Content(const Expr& expr) {
  int64_t content = expr.offset();
  for (const Term& term : expr.terms()) {
    content = std::gcd(content, term.coefficient);
  }
  return content;
}

// dividend == high * factor + low, with 0 <= low < factor, and
// divisor == rest * factor.
struct CommonFactor {
  Expr factor, high, low, rest;
};

std::optional<CommonFactor> FindCommonFactor(const Expr& dividend,
                                             const Expr& divisor) {
  for (const StridedPart& group : GroupByAxes(dividend)) {
    if (group.stride == 0) continue;
    const Expr content = std::gcd(
        Content(group.stride - (group.position == 1 ? dividend.offset() : 0)),
        Content(divisor));
    for (const Expr& factor : {group.stride, content}) {
      if (factor == 1 || factor == divisor) continue;
      // A factor of a positive divisor is not 0.
      if (!ProvablyNonNegative(factor)) continue;
      const std::optional<Expr> rest = ExactDiv(divisor, factor);
      if (!rest) continue;
      const auto [high, low] = TakeMultiples(dividend, factor);
      if (IsDigit(low, factor)) return CommonFactor{factor, high, low, *rest};
    }
  }
  return std::nullopt;
}

// Each distinct factor of `expr` that is a % with axes in it.
std::vector<AtomRef> MovingMods(const Expr& expr) {
  std::vector<AtomRef> mods;
  for (const Term& term : expr.terms()) {
    for (const AtomRef& factor : term.factors) {
      if (factor->kind == Atom::kMod && factor->axes != 0) {
        mods.push_back(factor);
      }
    }
  }
  return mods;
}

int OperatorCount(const Expr& expr) {
  int count = 0;
  for (const Term& term : expr.terms()) {
    for (const AtomRef& factor : term.factors) {
      if (IsVariable(*factor)) continue;
      count += 1 + OperatorCount(factor->lhs) + OperatorCount(factor->rhs);
    }
  }
  return count;
}

std::optional<Expr> RejoinOneDigit(const Expr& expr) {
  const std::vector<AtomRef> mods = MovingMods(expr);
  const int before = mods.empty() ? 0 : OperatorCount(expr);
  for (const AtomRef& low : mods) {
    const std::optional<Expr> scale = Cofactor(expr, low);
    if (!scale) continue;
    const Expr& base = low->rhs;
    const Expr high = FloorDiv(low->lhs, base);
    const Expr others = expr - *scale * Expr::Of(low);
    Expr joined = others + *scale * (low->lhs - base * high);
    if (OperatorCount(joined) < before - 1) return joined;
    for (const AtomRef& middle : mods) {
      if (middle->lhs != high) continue;
      joined = others + *scale * (Mod(low->lhs, base * middle->rhs) -
                                  base * Expr::Of(middle));
      if (OperatorCount(joined) < before - 1) return joined;
    }
  }
  return std::nullopt;
}

bool CanDivideBy(const Expr& divisor) {
  return divisor.axes() == 0 && divisor.constant().value_or(1) > 0;
}

}  // namespace

std::pair<Term, Term> SplitByAxes(const Term& term) {
  Term moving;
  Term fixed{.coefficient = term.coefficient};
  for (const AtomRef& factor : term.factors) {
    (factor->axes != 0 ? moving : fixed).factors.push_back(factor);
  }
  return {moving, fixed};
}

std::vector<StridedPart> GroupByAxes(const Expr& expr) {
  std::vector<StridedPart> parts = {{1, expr.offset()}};
  for (const Term& term : expr.terms()) {
    const auto [moving, fixed] = SplitByAxes(term);
    const Expr position = Expr::Of(moving);
    auto part = std::ranges::find(parts, position, &StridedPart::position);
    if (part == parts.end()) part = parts.insert(part, {position, 0});
    part->stride += Expr::Of(fixed);
  }
  return parts;
}

std::optional<Expr> Cofactor(const Expr& expr, const AtomRef& atom) {
  const Term unit{1, {atom}};
  Expr cofactor;
  for (const Term& term : expr.terms()) {
    const std::optional<Term> rest = DivideTerm(term, unit);
    if (!rest) continue;
    if (DivideTerm(*rest, unit)) return std::nullopt;
    cofactor += Expr::Of(*rest);
  }
  return cofactor;
}

std::optional<Expr> ExactDiv(const Expr& a, const Expr& b) {
  if (b == 0) return std::nullopt;
  Division division = LongDivide(a, b);
  if (division.remainder != 0) return std::nullopt;
  return division.quotient;
}

Expr FloorDiv(const Expr& a, const Expr& b) {
  if (b == 1) return a;
  if (!CanDivideBy(b) || (a.constant() && b.constant())) {
    return RawAtom(Atom::kFloorDiv, a, b);
  }
  const auto [whole, rest] = TakeMultiples(a, b);
  if (IsDigit(rest, b)) return whole;
  if (rest == -1 || IsDigit(rest + b, b)) return whole - 1;
  if (auto common = FindCommonFactor(rest, b)) {
    return whole + FloorDiv(common->high, common->rest);
  }
  if (const Atom* inner = rest.AsAtom()) {
    if (inner->kind == Atom::kFloorDiv) {
      return whole + FloorDiv(inner->lhs, inner->rhs * b);
    }
    if (inner->kind == Atom::kMod) {
      if (auto count = ExactDiv(inner->rhs, b)) {
        return whole + Mod(FloorDiv(inner->lhs, b), *count);
      }
    }
  }
  return whole + RawAtom(Atom::kFloorDiv, rest, b);
}

Expr Mod(const Expr& a, const Expr& b) {
  if (b == 1) return 0;
  if (!CanDivideBy(b) || (a.constant() && b.constant())) {
    return RawAtom(Atom::kMod, a, b);
  }
  Expr rest = TakeMultiples(a, b).remainder;
  if (IsDigit(rest, b)) return rest;
  if (auto common = FindCommonFactor(rest, b)) {
    return common->factor * Mod(common->high, common->rest) + common->low;
  }
  if (const Atom* inner = rest.AsAtom()) {
    if (inner->kind == Atom::kMod && ExactDiv(inner->rhs, b)) {
      return Mod(inner->lhs, b);
    }
  }
  return RawAtom(Atom::kMod, rest, b);
}

Expr CeilDiv(const Expr& a, const Expr& b) { return FloorDiv(a + b - 1, b); }

Expr Min(const Expr& a, const Expr& b) {
  if (ProvablyAtMost(a, b)) return a;
  return ProvablyAtMost(b, a) ? b : RawAtom(Atom::kMin, a, b);
}

Expr Max(const Expr& a, const Expr& b) {
  if (ProvablyAtMost(b, a)) return a;
  return ProvablyAtMost(a, b) ? b : RawAtom(Atom::kMax, a, b);
}

Expr Simplified(Atom::Kind kind, const Expr& lhs, const Expr& rhs) {
  if (kind == Atom::kFloorDiv) return FloorDiv(lhs, rhs);
  if (kind == Atom::kMod) return Mod(lhs, rhs);
  return kind == Atom::kMin ? Min(lhs, rhs) : Max(lhs, rhs);
}

Expr RejoinDigits(Expr expr) {
  while (std::optional<Expr> joined = RejoinOneDigit(expr)) expr = *joined;
  return expr;
}

}  // namespace sirocco
