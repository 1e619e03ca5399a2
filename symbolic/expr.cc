// The canonical form of expressions, and arithmetic on it.
#include "symbolic/expr.h"

#include <algorithm>
#include <compare>
#include <iterator>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "symbolic/expr_algebra.h"

namespace sirocco {

struct Expr::Terms {
  std::vector<Term> list;
  uint64_t axes = 0;
  size_t hash = 0;
};

namespace {

// Coefficients wrap rather than overflow; Evaluate is what checks.
int64_t WrappingAdd(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + b);
}
int64_t WrappingMul(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * b);
}

std::strong_ordering Compare(const Expr& a, const Expr& b);

std::strong_ordering Compare(const AtomRef& a, const AtomRef& b) {
  if (a == b) return std::strong_ordering::equal;
  if (a->kind != b->kind) return a->kind <=> b->kind;
  if (a->id != b->id) return a->id <=> b->id;
  const auto by_lhs = Compare(a->lhs, b->lhs);
  return by_lhs != 0 ? by_lhs : Compare(a->rhs, b->rhs);
}

// Higher degrees first: an order that long division can rely on.
std::strong_ordering CompareFactors(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) {
    return b.factors.size() <=> a.factors.size();
  }
  for (size_t i = 0; i < a.factors.size(); ++i) {
    const auto order = Compare(a.factors[i], b.factors[i]);
    if (order != 0) return order;
  }
  return std::strong_ordering::equal;
}

std::strong_ordering Compare(const Expr& a, const Expr& b) {
  const auto left = a.terms();
  const auto right = b.terms();
  if (left.size() != right.size()) return left.size() <=> right.size();
  for (size_t i = 0; left.data() != right.data() && i < left.size(); ++i) {
    const auto order = CompareFactors(left[i], right[i]);
    if (order != 0) return order;
    if (left[i].coefficient != right[i].coefficient) {
      return left[i].coefficient <=> right[i].coefficient;
    }
  }
  return a.offset() <=> b.offset();
}

Expr FromAtom(Atom atom) {
  atom.hash = absl::HashOf(atom.kind, atom.id, atom.lhs, atom.rhs);
  return Expr::Of(std::make_shared<const Atom>(std::move(atom)));
}

Term Multiply(const Term& a, const Term& b) {
  Term product{.coefficient = WrappingMul(a.coefficient, b.coefficient)};
  std::merge(
      a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
      std::back_inserter(product.factors),
      [](const AtomRef& x, const AtomRef& y) { return Compare(x, y) < 0; });
  return product;
}

std::optional<int64_t> Apply(Atom::Kind kind, int64_t a, int64_t b) {
  if (kind == Atom::kMin) return std::min(a, b);
  if (kind == Atom::kMax) return std::max(a, b);
  if (b <= 0) return std::nullopt;
  const int64_t remainder = a % b;
  if (kind == Atom::kMod) return remainder < 0 ? remainder + b : remainder;
  return a / b - (remainder < 0 ? 1 : 0);
}

using Lookup = absl::FunctionRef<std::optional<int64_t>(const Atom&)>;

std::optional<int64_t> EvaluateWith(const Expr& expr, Lookup lookup);

std::optional<int64_t> EvaluateWith(const Atom& atom, Lookup lookup) {
  if (IsVariable(atom)) return lookup(atom);
  const auto lhs = EvaluateWith(atom.lhs, lookup);
  const auto rhs = EvaluateWith(atom.rhs, lookup);
  if (!lhs || !rhs) return std::nullopt;
  return Apply(atom.kind, *lhs, *rhs);
}

std::optional<int64_t> EvaluateWith(const Expr& expr, Lookup lookup) {
  int64_t sum = expr.offset();
  for (const Term& term : expr.terms()) {
    int64_t product = term.coefficient;
    for (const AtomRef& factor : term.factors) {
      const auto value = EvaluateWith(*factor, lookup);
      if (!value || __builtin_mul_overflow(product, *value, &product)) {
        return std::nullopt;
      }
    }
    if (__builtin_add_overflow(sum, product, &sum)) return std::nullopt;
  }
  return sum;
}

std::string Grouped(const Expr& expr) {
  // A bare minus sign would read back as that of the whole term.
  const bool plain = expr.constant() >= 0 || expr.AsAtom() != nullptr;
  return plain ? expr.ToString() : absl::StrCat("(", expr.ToString(), ")");
}

std::string AtomToString(const Atom& atom) {
  if (IsVariable(atom)) {
    return absl::StrCat(atom.kind == Atom::kSymbol ? "s" : "i", atom.id);
  }
  if (atom.kind == Atom::kMin || atom.kind == Atom::kMax) {
    return absl::StrCat(atom.kind == Atom::kMin ? "min(" : "max(",
                        atom.lhs.ToString(), ", ", atom.rhs.ToString(), ")");
  }
  return absl::StrCat("(", Grouped(atom.lhs),
                      atom.kind == Atom::kMod ? " % " : " // ",
                      Grouped(atom.rhs), ")");
}

void AppendSigned(std::string& text, int64_t value, absl::string_view factors) {
  if (!text.empty()) {
    text += value < 0 ? " - " : " + ";
  } else if (value < 0) {
    text += "-";
  }
  const uint64_t size = value < 0 ? -static_cast<uint64_t>(value) : value;
  if (size == 1 && !factors.empty()) {
    absl::StrAppend(&text, factors.substr(1));
  } else {
    absl::StrAppend(&text, size, factors);
  }
}

}  // namespace

std::string SymbolRange::ToString() const {
  return absl::StrCat(min == kNoMin ? "" : absl::StrCat(min), "..",
                      max == kNoMax ? "" : absl::StrCat(max));
}

bool SameAtom(const AtomRef& a, const AtomRef& b) {
  return a->hash == b->hash && Compare(a, b) == 0;
}

Expr Expr::Symbol(int id, SymbolRange range) {
  return FromAtom({.kind = Atom::kSymbol, .id = id, .range = range});
}

Expr Expr::Axis(int id, const Expr& extent) {
  if (extent == 1) return 0;
  return FromAtom({.kind = Atom::kAxis,
                   .id = id,
                   .lhs = extent,
                   .axes = uint64_t{1} << id});
}

Expr RawAtom(Atom::Kind kind, const Expr& lhs, const Expr& rhs) {
  if (lhs.constant() && rhs.constant()) {
    if (auto value = Apply(kind, lhs.offset(), rhs.offset())) return *value;
  }
  const bool swap = kind >= Atom::kMin && Compare(lhs, rhs) < 0;
  return FromAtom({.kind = kind,
                   .lhs = swap ? rhs : lhs,
                   .rhs = swap ? lhs : rhs,
                   .axes = lhs.axes() | rhs.axes()});
}

Expr Expr::Of(const Term& term) {
  return term.factors.empty() ? Expr(term.coefficient) : Sum({term}, 0);
}

Expr Expr::Of(const AtomRef& atom) { return Of(Term{1, {atom}}); }

Expr Expr::Sum(std::vector<Term> terms, int64_t offset) {
  std::sort(terms.begin(), terms.end(), [](const Term& a, const Term& b) {
    return CompareFactors(a, b) < 0;
  });
  Terms merged;
  for (Term& term : terms) {
    if (!merged.list.empty() && CompareFactors(merged.list.back(), term) == 0) {
      int64_t& coefficient = merged.list.back().coefficient;
      coefficient = WrappingAdd(coefficient, term.coefficient);
    } else {
      merged.list.push_back(std::move(term));
    }
  }
  std::erase_if(merged.list, [](const Term& t) { return t.coefficient == 0; });
  Expr sum(offset);
  if (merged.list.empty()) return sum;
  for (const Term& term : merged.list) {
    merged.hash = absl::HashOf(merged.hash, term.coefficient);
    for (const AtomRef& factor : term.factors) {
      merged.axes |= factor->axes;
      merged.hash = absl::HashOf(merged.hash, factor->hash);
    }
  }
  sum.terms_ = std::make_shared<const Terms>(std::move(merged));
  return sum;
}

absl::Span<const Term> Expr::terms() const {
  if (terms_ == nullptr) return {};
  return terms_->list;
}

std::optional<int64_t> Expr::constant() const {
  if (terms_ != nullptr) return std::nullopt;
  return offset_;
}

const Atom* Expr::AsAtom() const {
  if (offset_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms()[0];
  if (term.coefficient != 1 || term.factors.size() != 1) return nullptr;
  return term.factors[0].get();
}

uint64_t Expr::axes() const { return terms_ ? terms_->axes : 0; }

size_t Expr::Hash() const {
  return absl::HashOf(terms_ ? terms_->hash : 0, offset_);
}

std::optional<Expr> Expr::Stride(int axis) const {
  Expr stride;
  for (const Term& term : terms()) {
    const auto [moving, fixed] = SplitByAxes(term);
    if (!Of(moving).UsesAxis(axis)) continue;
    if (moving.factors.size() != 1 || moving.factors[0]->kind != Atom::kAxis) {
      return std::nullopt;
    }
    stride += Of(fixed);
  }
  return stride;
}

void Expr::ForEachSymbol(absl::FunctionRef<void(const Atom&)> visit) const {
  for (const Term& term : terms()) {
    for (const AtomRef& factor : term.factors) {
      if (factor->kind == Atom::kSymbol) visit(*factor);
      factor->lhs.ForEachSymbol(visit);
      factor->rhs.ForEachSymbol(visit);
    }
  }
}

Expr Expr::Substitute(
    absl::FunctionRef<std::optional<Expr>(const Atom&)> replace) const {
  const auto substitute = [&](const AtomRef& atom) {
    if (!IsVariable(*atom)) {
      return Simplified(atom->kind, atom->lhs.Substitute(replace),
                        atom->rhs.Substitute(replace));
    }
    if (std::optional<Expr> value = replace(*atom)) return *std::move(value);
    if (atom->kind == Atom::kSymbol) return Of(atom);
    return Axis(atom->id, atom->lhs.Substitute(replace));
  };
  Expr sum = offset_;
  for (const Term& term : terms()) {
    Expr product = term.coefficient;
    for (const AtomRef& factor : term.factors) product *= substitute(factor);
    sum += product;
  }
  return RejoinDigits(sum);
}

Expr Expr::SubstituteAxes(absl::Span<const Expr> values) const {
  if (axes() == 0) return *this;
  return Substitute([&](const Atom& atom) -> std::optional<Expr> {
    if (atom.kind != Atom::kAxis) return std::nullopt;
    return values[atom.id];
  });
}

std::optional<int64_t> Expr::Evaluate(absl::Span<const int64_t> symbols,
                                      absl::Span<const int64_t> axes) const {
  if (terms_ == nullptr) return offset_;
  return EvaluateWith(*this, [&](const Atom& atom) -> std::optional<int64_t> {
    const auto values = atom.kind == Atom::kSymbol ? symbols : axes;
    if (static_cast<size_t>(atom.id) >= values.size()) return std::nullopt;
    return values[atom.id];
  });
}

int64_t Expr::Hint() const {
  const auto hint = [](const Atom& atom) -> std::optional<int64_t> {
    return atom.kind == Atom::kSymbol ? atom.range.hint : 0;
  };
  return EvaluateWith(*this, hint).value_or(0);
}

std::string Expr::ToString() const {
  std::string text;
  for (const Term& term : terms()) {
    std::string factors;
    for (const AtomRef& factor : term.factors) {
      absl::StrAppend(&factors, "*", AtomToString(*factor));
    }
    AppendSigned(text, term.coefficient, factors);
  }
  if (offset_ != 0 || text.empty()) AppendSigned(text, offset_, "");
  return text;
}

bool operator==(const Expr& a, const Expr& b) {
  if (a.offset_ != b.offset_) return false;
  if (a.terms_ == b.terms_) return true;
  return a.terms_ && b.terms_ && a.terms_->hash == b.terms_->hash &&
         Compare(a, b) == 0;
}

Expr operator+(const Expr& a, const Expr& b) {
  const int64_t offset = WrappingAdd(a.offset_, b.offset_);
  if (a.terms_ == nullptr || b.terms_ == nullptr) {
    Expr sum = a.terms_ ? a : b;
    sum.offset_ = offset;
    return sum;
  }
  std::vector<Term> terms = a.terms_->list;
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return Expr::Sum(std::move(terms), offset);
}

Expr operator-(const Expr& a, const Expr& b) { return a + b * -1; }

Expr operator*(const Expr& a, const Expr& b) {
  if (a == 1) return b;
  if (b == 1) return a;
  const int64_t offset = WrappingMul(a.offset_, b.offset_);
  if (a.terms_ == nullptr && b.terms_ == nullptr) return offset;
  std::vector<Term> terms;
  for (const Term& left : a.terms()) {
    for (const Term& right : b.terms()) terms.push_back(Multiply(left, right));
    if (b.offset_ != 0) terms.push_back(Multiply(left, {b.offset_}));
  }
  for (const Term& right : b.terms()) {
    if (a.offset_ != 0) terms.push_back(Multiply({a.offset_}, right));
  }
  return Expr::Sum(std::move(terms), offset);
}

Expr Product(absl::Span<const Expr> factors) {
  Expr product = 1;
  for (const Expr& factor : factors) product *= factor;
  return product;
}

}  // namespace sirocco
