// The part of BodyEmitter that emits integer expressions. Arithmetic wraps and
// no division traps, so a point outside the domain is harmless.
#include <limits>
#include <optional>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "kernels/body_emitter.h"

namespace sirocco {
namespace {

bool ProvablyInt32(const Expr& expr) {
  constexpr int64_t kLimit = std::numeric_limits<int32_t>::max();
  return ProvablyAtMost(expr, kLimit) && ProvablyAtMost(-kLimit, expr);
}

// Whether wrapping 32-bit arithmetic gets `expr` right, given that its own
// value fits: the operands of divisions and comparisons must fit too.
bool OperandsAreInt32(const Expr& expr) {
  for (const Term& term : expr.terms()) {
    for (const AtomRef& atom : term.factors) {
      if (atom->kind == Atom::kSymbol || atom->kind == Atom::kAxis) continue;
      for (const Expr* operand : {&atom->lhs, &atom->rhs}) {
        if (!ProvablyInt32(*operand) || !OperandsAreInt32(*operand)) {
          return false;
        }
      }
    }
  }
  return true;
}

Value Lookup(CodeBuilder& code, absl::Span<const Value> values,
             const Atom& variable, DType dtype) {
  if (variable.id < static_cast<int>(values.size()) && values[variable.id]) {
    return code.Convert(values[variable.id], dtype);
  }
  return code.Fail(
      absl::StrCat("the schedule gave no value for ",
                   variable.kind == Atom::kAxis ? "axis " : "symbol ",
                   variable.id),
      dtype);
}

}  // namespace

Value BodyEmitter::Emit(const Expr& address) {
  return EmitExpr(address, frame_->index_type, /*all_lanes=*/false);
}

Value BodyEmitter::EmitLanes(const Expr& address) {
  return EmitExpr(address, frame_->index_type, /*all_lanes=*/true);
}

// Unlike an address, the value need not fit the index type.
Value BodyEmitter::EmitIndex(const Expr& expr) {
  const bool narrow = ProvablyInt32(expr) && OperandsAreInt32(expr);
  return frame_->code.Convert(
      EmitExpr(expr, narrow ? DType::kI32 : DType::kI64, /*all_lanes=*/true),
      DType::kI64);
}

Value BodyEmitter::EmitExpr(const Expr& expr, DType dtype, bool all_lanes) {
  CodeBuilder& code = frame_->code;
  if (expr.terms().empty()) return code.Int(expr.offset(), dtype);
  all_lanes = all_lanes && (expr.axes() & VectorAxisBit()) != 0;
  const std::tuple key(expr, dtype, all_lanes);
  if (const auto found = expressions_.find(key); found != expressions_.end()) {
    return found->second;
  }
  const std::optional<Expr> stride =
      all_lanes ? expr.Stride(point_.vector_axis) : std::nullopt;
  Value value;
  if (stride) {
    const Value steps =
        code.Iota(dtype, point_.lanes) * EmitExpr(*stride, dtype, false);
    value = EmitExpr(expr, dtype, false) + steps;
  } else if (const Atom* atom = expr.AsAtom()) {
    value = EmitAtom(*atom, dtype, all_lanes);
  } else {
    value = EmitSum(expr, dtype, all_lanes);
  }
  expressions_.emplace(key, value);
  return value;
}

// Adds the terms with the earliest axes first, and likewise multiplies, so that
// as much as possible can be hoisted out of inner loops.
Value BodyEmitter::EmitSum(const Expr& expr, DType dtype, bool all_lanes) {
  const auto by_axes = [](const auto& a, const auto& b) {
    return a.first < b.first;
  };
  std::vector<std::pair<uint64_t, Value>> terms;
  for (const Term& term : expr.terms()) {
    std::vector<std::pair<uint64_t, Value>> factors;
    for (const AtomRef& atom : term.factors) {
      factors.emplace_back(atom->axes,
                           EmitExpr(Expr::Of(atom), dtype, all_lanes));
    }
    absl::c_stable_sort(factors, by_axes);
    Value product = factors[0].second;
    if (term.coefficient != 1) product = product * term.coefficient;
    for (size_t i = 1; i < factors.size(); ++i) {
      product = product * factors[i].second;
    }
    terms.emplace_back(factors.back().first, product);
  }
  absl::c_stable_sort(terms, by_axes);
  Value sum = terms[0].second;
  for (size_t i = 1; i < terms.size(); ++i) sum = sum + terms[i].second;
  return expr.offset() == 0 ? sum : sum + expr.offset();
}

Value BodyEmitter::EmitAtom(const Atom& atom, DType dtype, bool all_lanes) {
  CodeBuilder& code = frame_->code;
  switch (atom.kind) {
    case Atom::kSymbol:
      return Lookup(code, frame_->symbols, atom, dtype);
    case Atom::kAxis:
      return Lookup(code, point_.axes, atom, dtype);
    case Atom::kMin:
    case Atom::kMax: {
      const Value a = EmitExpr(atom.lhs, dtype, all_lanes);
      const Value b = EmitExpr(atom.rhs, dtype, all_lanes);
      return atom.kind == Atom::kMin ? code.Min(a, b) : code.Max(a, b);
    }
    default:
      return EmitDivision(atom, dtype, all_lanes);
  }
}

Value BodyEmitter::EmitDivision(const Atom& atom, DType dtype, bool all_lanes) {
  CodeBuilder& code = frame_->code;
  // Vectors divide by a constant several times faster in 32 bits.
  const bool narrow =
      all_lanes && ProvablyInt32(atom.lhs) && ProvablyInt32(atom.rhs);
  const DType width = narrow ? DType::kI32 : dtype;
  const Value a = code.Convert(EmitExpr(atom.lhs, dtype, all_lanes), width);
  const Value b =
      code.Max(code.Convert(EmitExpr(atom.rhs, dtype, all_lanes), width), 1);
  Value quotient;
  if (ProvablyNonNegative(atom.lhs)) {
    if (atom.kind == Atom::kMod) {
      return code.Convert(code.ModUnsigned(a, b), dtype);
    }
    quotient = code.DivUnsigned(a, b);
  } else {
    // For negative a, a // b is ~(~a / b).
    const Value sign = a >> ((8 * ByteSize(width)) - 1);
    quotient = code.DivUnsigned(a ^ sign, b) ^ sign;
  }
  return code.Convert(atom.kind == Atom::kMod ? a - (quotient * b) : quotient,
                      dtype);
}

}  // namespace sirocco
