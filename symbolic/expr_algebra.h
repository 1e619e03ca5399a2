// Pieces for code that takes expressions apart, or builds them from input.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "symbolic/expr.h"

namespace sirocco {

inline bool IsVariable(const Atom& atom) { return atom.kind <= Atom::kAxis; }
bool SameAtom(const AtomRef& a, const AtomRef& b);

// The factors that use axes, and the rest with the coefficient. Either may have
// no factors.
std::pair<Term, Term> SplitByAxes(const Term& term);

// A part of an address: `stride`, of symbols alone, times `position`.
struct StridedPart {
  Expr position;
  Expr stride;
};
// One part for each product of axes. The first has position 1, and holds all
// that uses no axis.
std::vector<StridedPart> GroupByAxes(const Expr& expr);

// The c in c * atom + rest, if neither c nor rest has `atom` as a factor.
std::optional<Expr> Cofactor(const Expr& expr, const AtomRef& atom);

// FloorDiv, Mod, Min or Max, by `kind`.
Expr Simplified(Atom::Kind kind, const Expr& lhs, const Expr& rhs);

// Undoes the splitting of an index: n * (x // n) + x % n becomes x.
Expr RejoinDigits(Expr expr);

// Whether the product of `factors` is small enough to work with. Arithmetic on
// larger ones can take exponential time.
bool IsTractable(absl::Span<const Expr> factors);

}  // namespace sirocco
