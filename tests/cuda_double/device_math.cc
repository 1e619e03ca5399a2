#include "tests/cuda_double/device_math.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>

#include <cmath>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace sirocco::cuda_double {
namespace {

float Flush(float x) {
  return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x;
}

template <float (*kFunction)(float)>
float Flushing(float x) {
  return Flush(kFunction(Flush(x)));
}

template <typename T>
T Rsqrt(T x) {
  return 1 / std::sqrt(static_cast<long double>(x));
}

template <typename T>
T PowI(T x, int exponent) {
  return std::pow(x, exponent);
}

float Reciprocal(float x) { return 1 / x; }
float Divide(float a, float b) { return a / b; }

// As on hardware, a huge divisor has a reciprocal of zero.
float DivideFast(float a, float b) {
  return std::abs(b) > 0x1p126F ? a * std::copysign(0.0F, b) : a / b;
}
float DivideFastFlushing(float a, float b) {
  return Flush(DivideFast(Flush(a), Flush(b)));
}
float PowFast(float a, float b) { return std::exp2(b * std::log2(a)); }

template <typename Function>
void* Address(Function* function) {
  return reinterpret_cast<void*>(function);
}

void* Find(const absl::flat_hash_map<absl::string_view, void*>& table,
           absl::string_view name) {
  const auto found = table.find(name);
  return found == table.end() ? nullptr : found->second;
}

void* FindIntrinsic(absl::string_view name) {
  // LLVM spells some with ".f" and some with ".f32".
  return Find({{"ex2.approx.f", Address(exp2f)},
               {"ex2.approx.ftz.f", Address(Flushing<exp2f>)},
               {"lg2.approx.f", Address(log2f)},
               {"lg2.approx.ftz.f", Address(Flushing<log2f>)},
               {"sin.approx.f", Address(sinf)},
               {"sin.approx.ftz.f", Address(Flushing<sinf>)},
               {"cos.approx.f", Address(cosf)},
               {"cos.approx.ftz.f", Address(Flushing<cosf>)},
               {"sqrt.approx.f", Address(sqrtf)},
               {"sqrt.approx.ftz.f", Address(Flushing<sqrtf>)},
               {"rsqrt.approx.f", Address(Rsqrt<float>)},
               {"rsqrt.approx.ftz.f", Address(Flushing<Rsqrt<float>>)},
               {"rcp.approx.ftz.f", Address(Flushing<Reciprocal>)},
               {"div.approx.f", Address(DivideFast)},
               {"div.approx.ftz.f", Address(DivideFastFlushing)},
               {"div.full", Address(Divide)}},
              absl::StrReplaceAll(name, {{".f32", ".f"}}));
}

void* FindLibdeviceFunction(absl::string_view name) {
  if (void* own = Find({{"rsqrt", Address(Rsqrt<double>)},
                        {"rsqrtf", Address(Rsqrt<float>)},
                        {"powi", Address(PowI<double>)},
                        {"powif", Address(PowI<float>)},
                        {"fast_fdividef", Address(DivideFast)},
                        {"fast_powf", Address(PowFast)}},
                       name)) {
    return own;
  }
  absl::ConsumePrefix(&name, "fast_");
  static void* const kLibm = dlopen(LIBM_SO, RTLD_NOW);
  return dlsym(kLibm, std::string(name).c_str());
}

}  // namespace

void* FindDeviceMath(absl::string_view name) {
  if (absl::ConsumePrefix(&name, "llvm.nvvm.")) return FindIntrinsic(name);
  if (absl::ConsumePrefix(&name, "__nv_")) return FindLibdeviceFunction(name);
  return nullptr;
}

}  // namespace sirocco::cuda_double
