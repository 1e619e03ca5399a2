#include "tests/kernels/math_cases.h"

#include "absl/strings/str_cat.h"

namespace sirocco {
namespace {

using enum DType;
using enum ScalarOp;

double Tolerance(ScalarOp op, DType dtype) {
  // glibc documents up to 8 ulp for these.
  if (op == kLgamma || op == kGamma) return 8;
  const bool approximates =
      (op >= kExp && op <= kErfc) || op == kPow || op == kAtan2 || op == kHypot;
  if (approximates) return 2;
  // The reference rounds the f64 function's result.
  if (op == kLibmPow || op == kLibmLog2) return dtype == kF32 ? 1 : 0;
  return op == kRsqrt ? 1 : 0;
}

bool Accepts(const ScalarOpDef& def, DType dtype) {
  if (IsHalf(dtype)) return false;
  if (dtype == kBool) return (def.accepts & ScalarOpDef::kBools) != 0;
  return (def.accepts & (IsFloat(dtype) ? ScalarOpDef::kFloats
                                        : ScalarOpDef::kIntegers)) != 0;
}

}  // namespace

MathCase OpCase(ScalarOp op, DType dtype, bool fast_math) {
  const ScalarOpDef& def = Def(op);
  std::vector<DType> inputs(def.arity, dtype);
  if (def.signature == ScalarOpDef::Signature::kSelect) inputs[0] = kBool;
  if (def.signature == ScalarOpDef::Signature::kI32Exponent) inputs[1] = kI32;
  return {
      .name = absl::StrCat(def.name, "_", Name(dtype)),
      .inputs = inputs,
      .result = def.ResultType(dtype),
      .emit = [=](const MathTarget& target,
                  auto in) { return EmitScalarOp(target, op, in, fast_math); },
      .reference = def.reference,
      .ulps = Tolerance(op, dtype)};
}

MathCase CastCase(DType from, DType to) {
  return {.name = absl::StrCat(Name(from), "_to_", Name(to)),
          .inputs = {from},
          .result = to,
          .emit = [=](const MathTarget& target,
                      auto in) { return EmitCast(target, in[0], to); },
          .reference = [=](auto in) { return in[0].Cast(to); }};
}

std::vector<MathCase> AllMathCases() {
  constexpr DType kDTypes[] = {kBool, kU8,  kI8,   kI16, kI32,
                               kI64,  kF16, kBF16, kF32, kF64};
  std::vector<MathCase> cases;
  for (const DType dtype : kDTypes) {
    for (const ScalarOpDef& def : ScalarOpTable()) {
      if (Accepts(def, dtype)) cases.push_back(OpCase(def.op, dtype));
    }
    for (const DType to : kDTypes) cases.push_back(CastCase(dtype, to));
  }
  return cases;
}

}  // namespace sirocco
