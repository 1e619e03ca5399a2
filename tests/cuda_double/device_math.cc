#include "tests/cuda_double/device_math.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>

#include <cmath>
#include <string>

#include "absl/strings/strip.h"

namespace sirocco::cuda_double {
namespace {

template <typename T>
T Rsqrt(T x) {
  return 1 / std::sqrt(static_cast<long double>(x));
}

template <typename T>
T PowI(T x, int exponent) {
  return std::pow(x, exponent);
}

// As on hardware, a huge divisor has a reciprocal of zero.
float DivideFast(float a, float b) {
  return std::abs(b) > 0x1p126F ? a * std::copysign(0.0F, b) : a / b;
}

// As on hardware, a negative base gives NaN.
float PowFast(float a, float b) { return std::exp2(b * std::log2(a)); }

template <typename Function>
void* Address(Function* function) {
  return reinterpret_cast<void*>(function);
}

}  // namespace

void* FindDeviceMath(absl::string_view name) {
  if (!absl::ConsumePrefix(&name, "__nv_")) return nullptr;
  if (name == "rsqrt") return Address(Rsqrt<double>);
  if (name == "rsqrtf") return Address(Rsqrt<float>);
  if (name == "powi") return Address(PowI<double>);
  if (name == "powif") return Address(PowI<float>);
  if (name == "fast_fdividef") return Address(DivideFast);
  if (name == "fast_powf") return Address(PowFast);
  absl::ConsumePrefix(&name, "fast_");
  static void* const kLibm = dlopen(LIBM_SO, RTLD_NOW);
  return dlsym(kLibm, std::string(name).c_str());
}

}  // namespace sirocco::cuda_double
