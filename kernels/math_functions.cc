#include "kernels/math_functions.h"

#include <array>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/llvm_util.h"
#include "kernels/math_double.h"
#include "kernels/math_inlined.h"
#include "kernels/math_widened.h"

namespace sirocco {
namespace {

using enum ScalarOp;

struct MathFunction {
  ScalarOp op;
  // Of the f64 function in libm, and after "__nv_" in libdevice. The f32
  // function has an "f" at the end.
  absl::string_view name;
  // libdevice's f32 function for fast math.
  absl::string_view fast;
  // Inlined f32 code for the CPU.
  Value (*inlined)(const MathTarget&, Value) = nullptr;
  bool inlines_f64 = false;
};

constexpr auto kFunctions = std::to_array<MathFunction>({
    {kExp, "exp", "fast_expf", InlineExp, true},
    {kExp2, "exp2", "", InlineExp2, true},
    {kExpm1, "expm1", "", InlineExpm1, true},
    {kLog, "log", "fast_logf", InlineLog, true},
    {kLog2, "log2", "fast_log2f", InlineLog2, true},
    {kLog10, "log10", "fast_log10f", InlineLog10, true},
    {kLog1p, "log1p", "", InlineLog1p, true},
    {kSin, "sin", "fast_sinf", InlineSin},
    {kCos, "cos", "fast_cosf", InlineCos},
    {kTan, "tan", "fast_tanf"},
    {kAsin, "asin"},
    {kAcos, "acos"},
    {kAtan, "atan"},
    {kSinh, "sinh"},
    {kCosh, "cosh"},
    {kTanh, "tanh", "", InlineTanh, true},
    {kAsinh, "asinh"},
    {kAcosh, "acosh"},
    {kAtanh, "atanh"},
    {kErf, "erf", "", InlineErf},
    {kErfc, "erfc"},
    {kLgamma, "lgamma"},
    {kGamma, "tgamma"},
    {kAtan2, "atan2"},
    {kFmod, "fmod"},
    {kHypot, "hypot"},
    {kRemainder, "remainder"},
    {kPow, "pow", "fast_powf"},
    {kLibmPow, "pow"},
    {kLibmLog2, "log2"},
    {kPowI, "powi"},
    {kLdexp, "ldexp"},
    {kFrexpMantissa, "frexp"},
    {kFrexpExponent, "frexp"},
    {kDiv, "", "fast_fdividef"},
});

const MathFunction* FindFunction(ScalarOp op) {
  for (const MathFunction& function : kFunctions) {
    if (function.op == op) return &function;
  }
  return nullptr;
}

Value CallScalar(ScalarOp op, const std::string& name,
                 std::vector<Value> arguments) {
  CodeBuilder& code = *arguments[0].code;
  if (op == kFrexpMantissa || op == kFrexpExponent) {
    arguments.push_back(code.StackArray(DType::kI32, 1));
  }
  const Value result = code.Call(name, arguments, arguments[0].dtype, 1);
  // Or LLVM would swap in other functions, which may round differently.
  LLVMAddCallSiteAttribute(result.ref, LLVMAttributeFunctionIndex,
                           MakeAttribute(code.module().context(), "nobuiltin"));
  return op == kFrexpExponent ? code.Load(arguments[1]) : result;
}

// Unrolled, so that a GPU keeps the lanes in registers.
Value CallUnrolled(ScalarOp op, const std::string& name,
                   absl::Span<const Value> operands) {
  CodeBuilder& code = *operands[0].code;
  std::vector<Value> results(operands[0].lanes);
  for (int lane = 0; lane < operands[0].lanes; ++lane) {
    std::vector<Value> arguments;
    for (const Value& operand : operands) {
      arguments.push_back(code.Lane(operand, lane));
    }
    results[lane] = CallScalar(op, name, arguments);
  }
  return code.FromLanes(results);
}

// A loop, so that a CPU saves its vector registers around only one call.
Value CallInLoop(ScalarOp op, const std::string& name,
                 absl::Span<const Value> operands) {
  CodeBuilder& code = *operands[0].code;
  const int lanes = operands[0].lanes;
  if (lanes == 1) return CallUnrolled(op, name, operands);
  std::vector<Value> arrays;
  for (const Value& operand : operands) {
    arrays.push_back(code.StackArray(operand.dtype, lanes));
    code.Write(arrays.back(), operand);
  }
  const Value results =
      code.StackArray(Def(op).ResultType(operands[0].dtype), lanes);
  code.For(code.Int(0), lanes, 1, [&](Value lane) {
    std::vector<Value> arguments;
    arguments.reserve(arrays.size());
    for (const Value& array : arrays) {
      arguments.push_back(code.Load(code.Offset(array, lane)));
    }
    code.Write(code.Offset(results, lane), CallScalar(op, name, arguments));
  });
  return code.Load(results, lanes);
}

std::string PreciseName(const MathFunction& function, DType dtype) {
  return absl::StrCat(function.name, dtype == DType::kF32 ? "f" : "");
}

Value CallLibm(ScalarOp op, absl::Span<const Value> operands) {
  return CallInLoop(op, PreciseName(*FindFunction(op), operands[0].dtype),
                    operands);
}

Value EmitOnGpu(const MathFunction& function, absl::Span<const Value> operands,
                bool fast_math) {
  const Value x = operands[0];
  fast_math = fast_math && x.dtype == DType::kF32;
  if (fast_math && function.op == kTanh) {  // tanh.approx.f32
    return Relax(x.code->Intrinsic("llvm.tanh", {x}, x.dtype),
                 LLVMFastMathApproxFunc);
  }
  const std::string name = fast_math && !function.fast.empty()
                               ? std::string(function.fast)
                               : PreciseName(function, x.dtype);
  return CallUnrolled(function.op, absl::StrCat("__nv_", name), operands);
}

Value EmitOnCpu(const MathTarget& target, const MathFunction& function,
                absl::Span<const Value> operands) {
  const Value x = operands[0];
  CodeBuilder& code = *x.code;
  const bool single = x.dtype == DType::kF32;
  if (function.inlined != nullptr && (single || function.inlines_f64)) {
    return function.inlined(target, x);
  }
  const auto formula = single ? EmitWidened : EmitDouble;
  if (const Value y = formula(target, function.op, operands)) return y;
  if (function.op == kPowI) {  // f64 holds every exponent exactly.
    return CallLibm(kPow, {x, code.Convert(operands[1], DType::kF64)});
  }
  return CallLibm(function.op, operands);
}

}  // namespace

Value EmitMathFunction(const MathTarget& target, ScalarOp op,
                       absl::Span<const Value> operands, bool fast_math) {
  const MathFunction* function = FindFunction(op);
  const Value x = operands[0];
  if (function == nullptr) {
    return x.code->Fail(
        absl::StrCat("the math table has no function ", Def(op).name), x.dtype);
  }
  return target.kind == MathTarget::kCuda
             ? EmitOnGpu(*function, operands, fast_math)
             : EmitOnCpu(target, *function, operands);
}

Value OrLibm(Value y, Value rare, ScalarOp op,
             absl::Span<const Value> operands) {
  CodeBuilder& code = *y.code;
  const Variable result(y);
  code.If(code.AnyLane(rare),
          [&] { result.Set(code.Select(rare, CallLibm(op, operands), y)); });
  return result.Get();
}

Value Relax(Value result, LLVMFastMathFlags flags) {
  if (LLVMIsAInstruction(result.ref) != nullptr &&
      LLVMCanValueUseFastMathFlags(result.ref) != 0) {
    LLVMSetFastMathFlags(result.ref, flags);
  }
  return result;
}

}  // namespace sirocco
