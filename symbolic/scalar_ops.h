// The elementwise functions that statements and kernels share.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "symbolic/dtype.h"

namespace sirocco {

// Operands share one dtype unless a comment says otherwise. Integers wrap.
enum class ScalarOp : uint8_t {
  // Floats and integers.
  kAdd,
  kSub,
  kMul,
  kNeg,
  kAbs,
  kMin,  // NaN wins. Also for bool.
  kMax,
  // The four divisions are total on integers: a divisor of 0 gives 0, which
  // lowering reports as a fault, and the lowest value by -1 wraps.
  kFloorDiv,  // Python's //, on floats too.
  kTruncDiv,
  kMod,   // Python's %.
  kFmod,  // C's % and fmod.
  kPow,   // A negative integer exponent gives 0, unless the base is 1 or -1.

  // Integers; the first four also bool.
  kAnd,
  kOr,
  kXor,
  kNot,
  kShiftLeft,   // Gives 0 if the count is negative or past the width.
  kShiftRight,  // Gives the sign in those cases.

  // Any dtype, giving bool.
  kEq,
  kNe,
  kLt,
  kLe,
  kGt,
  kGe,

  kWhere,  // (bool, a, b)

  // Floats, giving bool.
  kIsNan,
  kIsInf,
  kIsFinite,

  // Floats.
  kDiv,
  kFma,  // a * b + c, rounded once.
  kSqrt,
  kRsqrt,
  kCeil,
  kFloor,
  kTrunc,
  kRound,  // Ties to even.
  kExp,
  kExp2,
  kExpm1,
  kLog,
  kLog2,
  kLog10,
  kLog1p,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kTanh,
  kAsinh,
  kAcosh,
  kAtanh,
  kErf,
  kErfc,
  kLgamma,
  kGamma,
  kCopySign,
  kAtan2,
  kHypot,
  kRemainder,  // IEEE's.
  kLibmPow,    // These two have libm's bits, as Python's numbers do.
  kLibmLog2,
  kPowI,   // (float, i32)
  kLdexp,  // (float, i32)
  kModfFraction,
  kModfWhole,
  kFrexpMantissa,
  kFrexpExponent,  // Gives i32.
};

struct ScalarOpDef {
  // The dtypes that the main operand may have.
  enum Accepts : uint8_t { kBools = 1, kIntegers = 2, kFloats = 4 };
  enum class Signature : uint8_t {
    kSame,         // Operands and result share a dtype.
    kPredicate,    // The result is bool.
    kSelect,       // The first operand is bool; the second is the main one.
    kI32Exponent,  // The second operand is i32.
    kI32Result,
  };

  ScalarOp op;
  absl::string_view name;  // Such as "floor_div". Also the statement op's name.
  int arity;
  uint8_t accepts;
  Signature signature;
  // Rough cycles per vector, for the fuser: 1 for add, 15 for exp.
  int cost;
  // Floats are computed in double and rounded to the result's dtype.
  Scalar (*reference)(absl::Span<const Scalar> operands);

  // Given the dtype of the main operand.
  DType ResultType(DType main) const;
  int main_operand() const { return signature == Signature::kSelect ? 1 : 0; }
};

// In the order of ScalarOp.
absl::Span<const ScalarOpDef> ScalarOpTable();
const ScalarOpDef& Def(ScalarOp op);

// Whether `op` on integers faults when its second operand is 0.
constexpr bool IsIntegerDivision(ScalarOp op) {
  return op >= ScalarOp::kFloorDiv && op <= ScalarOp::kFmod;
}

// kAdd, kMul, kMin or kMax, if `name` is that of one.
std::optional<ScalarOp> CombiningOpNamed(absl::string_view name);
// One of those four, or for bool the logical op that means the same.
constexpr ScalarOp CombiningOpOn(DType dtype, ScalarOp op) {
  using enum ScalarOp;
  if (dtype != DType::kBool) return op;
  return op == kAdd || op == kMax ? kOr : kAnd;
}

// The result of reducing nothing by kAdd, kMul, kMin or kMax.
Scalar ReductionIdentity(ScalarOp op, DType dtype);

}  // namespace sirocco
