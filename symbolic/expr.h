// Integer expressions: the one language of sizes, strides and addresses.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/types/span.h"

namespace sirocco {

struct Atom;
using AtomRef = std::shared_ptr<const Atom>;

// `coefficient` times the product of `factors`. In an Expr there is at least
// one.
struct Term {
  int64_t coefficient = 1;
  absl::InlinedVector<AtomRef, 2> factors;
};

// What is known of a symbol when compiling. Code must be right for every value
// from `min` to `max`; `hint` is a typical value, and may only steer speed.
struct SymbolRange {
  static constexpr int64_t kNoMin = std::numeric_limits<int64_t>::min();
  static constexpr int64_t kNoMax = std::numeric_limits<int64_t>::max();
  int64_t min = 0;
  int64_t max = kNoMax;
  int64_t hint = 1;

  // "2..512", "0.." or "..".
  std::string ToString() const;
};

// An immutable polynomial over atoms, in canonical form and cheap to copy.
// Variables carry their ranges, so every operation simplifies as it builds.
class Expr {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): integers are expressions.
  Expr(int64_t value = 0) : offset_(value) {}
  // A value that is fixed during a call, such as a size. Prints as s<id>.
  static Expr Symbol(int id, SymbolRange range = {});
  // A loop variable from 0 to `extent` - 1, or 0 itself if `extent` is 1.
  // `id` is below kMaxAxes. Prints as i<id>.
  static Expr Axis(int id, const Expr& extent);
  static Expr Of(const Term& term);
  static Expr Of(const AtomRef& atom);
  static constexpr int kMaxAxes = 64;

  // The value is offset() plus the sum of terms().
  int64_t offset() const { return offset_; }
  absl::Span<const Term> terms() const;
  std::optional<int64_t> constant() const;
  // The atom, if the expression is nothing more.
  const Atom* AsAtom() const;

  // Bit i is set if axis i occurs.
  uint64_t axes() const;
  bool UsesAxis(int id) const { return ((axes() >> id) & 1) != 0; }
  // How much the value grows per step of an axis: 0 if the axis does not
  // occur, and nothing if the growth depends on any axis or is uneven.
  std::optional<Expr> Stride(int axis) const;

  // Calls `visit` on each occurrence of a symbol, the extents of axes included.
  void ForEachSymbol(absl::FunctionRef<void(const Atom&)> visit) const;
  // Replaces each symbol and axis for which `replace` gives a value.
  Expr Substitute(
      absl::FunctionRef<std::optional<Expr>(const Atom&)> replace) const;
  // Replaces axis i by `values[i]`.
  Expr SubstituteAxes(absl::Span<const Expr> values) const;

  // Variables are looked up by id. Gives nothing on overflow, on division by
  // zero, or if a variable has no value.
  std::optional<int64_t> Evaluate(absl::Span<const int64_t> symbols,
                                  absl::Span<const int64_t> axes = {}) const;
  // The value with every symbol at its hint and every axis at 0.
  int64_t Hint() const;

  // Such as "768*s0*i1 + (i0 // 12) + 3".
  std::string ToString() const;
  size_t Hash() const;
  template <typename H>
  friend H AbslHashValue(H state, const Expr& expr) {
    return H::combine(std::move(state), expr.Hash());
  }

  // Structural: equal expressions have equal values, but not the reverse.
  friend bool operator==(const Expr& a, const Expr& b);
  friend Expr operator+(const Expr& a, const Expr& b);
  friend Expr operator-(const Expr& a, const Expr& b);
  friend Expr operator*(const Expr& a, const Expr& b);
  Expr operator-() const { return *this * -1; }
  Expr& operator+=(const Expr& other) { return *this = *this + other; }
  Expr& operator*=(const Expr& other) { return *this = *this * other; }

  // Orders and merges `terms`, whose factors must each be in order.
  static Expr Sum(std::vector<Term> terms, int64_t offset);

 private:
  struct Terms;
  std::shared_ptr<const Terms> terms_;  // Null for a constant.
  int64_t offset_;
};

struct Atom {
  enum Kind : uint8_t { kSymbol, kAxis, kFloorDiv, kMod, kMin, kMax };
  Kind kind = kSymbol;
  int id = 0;         // Of a symbol or axis.
  SymbolRange range;  // Of a symbol.
  Expr lhs;           // The extent of an axis, or the first operand.
  Expr rhs;
  uint64_t axes = 0;
  size_t hash = 0;
};

// Builds an operator atom as it stands, with no simplification.
Expr RawAtom(Atom::Kind kind, const Expr& lhs, const Expr& rhs);

// Python's // and %. The divisor must be positive wherever the result is used.
Expr FloorDiv(const Expr& a, const Expr& b);
Expr Mod(const Expr& a, const Expr& b);
Expr CeilDiv(const Expr& a, const Expr& b);
Expr Min(const Expr& a, const Expr& b);
Expr Max(const Expr& a, const Expr& b);
// a / b, if `a` is `b` times a polynomial.
std::optional<Expr> ExactDiv(const Expr& a, const Expr& b);
Expr Product(absl::Span<const Expr> factors);

// The least and greatest values over all axes, in terms of symbols alone. They
// may be loose, and are missing where the ranges do not give one.
std::optional<Expr> LowerBound(const Expr& expr);
std::optional<Expr> UpperBound(const Expr& expr);

// True only if the ranges prove it; an unknown counts as no.
bool ProvablyNonNegative(const Expr& expr);
inline bool ProvablyAtMost(const Expr& a, const Expr& b) {
  return ProvablyNonNegative(b - a);
}
inline bool ProvablyLess(const Expr& a, const Expr& b) {
  return ProvablyNonNegative(b - a - 1);
}

}  // namespace sirocco
