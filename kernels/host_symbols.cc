#include "kernels/host_symbols.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "symbolic/dtype.h"

namespace sirocco {
namespace {

// lgamma itself writes a global.
double LogGamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}
float LogGammaF(float x) {
  int sign = 0;
  return lgammaf_r(x, &sign);
}

// A half travels in the low bits of a float's register.
// LLVM asks to narrow a double only where going through f32 gives the same.
template <DType kHalf, typename Wide>
float Narrow(Wide value) {
  return std::bit_cast<float>(
      static_cast<uint32_t>(Scalar::FromDouble(value, kHalf).Bits()));
}
float WidenF16(float half) {
  return static_cast<float>(Scalar::Load(&half, DType::kF16).ToDouble());
}

template <typename Function>
void* Address(Function* function) {
  return reinterpret_cast<void*>(function);
}

template <typename T>
using Unary = T(T);
template <typename T>
using Binary = T(T, T);
template <typename T>
using Ternary = T(T, T, T);
template <typename T>
using Scaling = T(T, int);
template <typename T>
using Splitting = T(T, int*);
template <typename T>
using Pairing = void(T, T*, T*);

struct HostSymbol {
  absl::string_view name;
  void* address;
};

#define SIROCCO_LIBM(Shape, name)               \
  {#name, Address<Shape<double>>(::name)}, {    \
    #name "f", Address<Shape<float>>(::name##f) \
  }

}  // namespace

void* FindHostSymbol(absl::string_view name) {
  static const HostSymbol kSymbols[] = {
      SIROCCO_LIBM(Unary, acos),
      SIROCCO_LIBM(Unary, acosh),
      SIROCCO_LIBM(Unary, asin),
      SIROCCO_LIBM(Unary, asinh),
      SIROCCO_LIBM(Unary, atan),
      SIROCCO_LIBM(Unary, atanh),
      SIROCCO_LIBM(Unary, ceil),
      SIROCCO_LIBM(Unary, cos),
      SIROCCO_LIBM(Unary, cosh),
      SIROCCO_LIBM(Unary, erf),
      SIROCCO_LIBM(Unary, erfc),
      SIROCCO_LIBM(Unary, exp),
      SIROCCO_LIBM(Unary, exp2),
      SIROCCO_LIBM(Unary, expm1),
      SIROCCO_LIBM(Unary, floor),
      SIROCCO_LIBM(Unary, log),
      SIROCCO_LIBM(Unary, log10),
      SIROCCO_LIBM(Unary, log1p),
      SIROCCO_LIBM(Unary, log2),
      SIROCCO_LIBM(Unary, nearbyint),
      SIROCCO_LIBM(Unary, rint),
      SIROCCO_LIBM(Unary, round),
      SIROCCO_LIBM(Unary, roundeven),
      SIROCCO_LIBM(Unary, sin),
      SIROCCO_LIBM(Unary, sinh),
      SIROCCO_LIBM(Unary, sqrt),
      SIROCCO_LIBM(Unary, tan),
      SIROCCO_LIBM(Unary, tanh),
      SIROCCO_LIBM(Unary, tgamma),
      SIROCCO_LIBM(Unary, trunc),
      SIROCCO_LIBM(Binary, atan2),
      SIROCCO_LIBM(Binary, fmax),
      SIROCCO_LIBM(Binary, fmin),
      SIROCCO_LIBM(Binary, fmod),
      SIROCCO_LIBM(Binary, hypot),
      SIROCCO_LIBM(Binary, pow),
      SIROCCO_LIBM(Binary, remainder),
      SIROCCO_LIBM(Ternary, fma),
      SIROCCO_LIBM(Scaling, ldexp),
      SIROCCO_LIBM(Splitting, frexp),
      SIROCCO_LIBM(Pairing, sincos),
      {"lgamma", Address(LogGamma)},
      {"lgammaf", Address(LogGammaF)},
      {"memcpy", Address(::memcpy)},
      {"memmove", Address(::memmove)},
      {"memset", Address(::memset)},
      {"__extendhfsf2", Address(WidenF16)},
      {"__truncsfhf2", Address(Narrow<DType::kF16, float>)},
      {"__truncdfhf2", Address(Narrow<DType::kF16, double>)},
      {"__truncsfbf2", Address(Narrow<DType::kBF16, float>)},
  };
  for (const HostSymbol& symbol : kSymbols) {
    if (symbol.name == name) return symbol.address;
  }
  return nullptr;
}

}  // namespace sirocco
