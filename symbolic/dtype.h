// Element types, single values of them, and devices.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace sirocco {

// kBool takes one byte in memory, holding 0 or 1.
enum class DType : uint8_t {
  kBool,
  kU8,
  kI8,
  kI16,
  kI32,
  kI64,
  kF16,
  kBF16,
  kF32,
  kF64,
};

int ByteSize(DType dtype);
constexpr bool IsFloat(DType dtype) { return dtype >= DType::kF16; }
constexpr bool IsHalf(DType dtype) {
  return dtype == DType::kF16 || dtype == DType::kBF16;
}
// Bool is not an integer.
constexpr bool IsInteger(DType dtype) {
  return dtype >= DType::kU8 && dtype <= DType::kI64;
}
constexpr bool IsSignedInteger(DType dtype) {
  return IsInteger(dtype) && dtype != DType::kU8;
}
// The type that arithmetic on `dtype` is done in: f32 for the half types.
constexpr DType ComputeType(DType dtype) {
  return IsHalf(dtype) ? DType::kF32 : dtype;
}
// Whether every value of `from` survives a cast to `to`.
bool IsLossless(DType from, DType to);

// "bool", "u8", ..., "bf16", "f32", "f64".
absl::string_view Name(DType dtype);
std::optional<DType> ParseDType(absl::string_view name);

// One value of a dtype, always exactly representable in it.
class Scalar {
 public:
  Scalar() = default;
  // These convert as the `cast` op does.
  static Scalar FromInt(int64_t value, DType dtype = DType::kI64);
  static Scalar FromDouble(double value, DType dtype = DType::kF64);
  static Scalar FromBool(bool value) { return FromInt(value, DType::kBool); }
  static Scalar Load(const void* address, DType dtype);
  // Negative and positive infinity for the floats.
  static Scalar Lowest(DType dtype);
  static Scalar Highest(DType dtype);

  DType dtype() const { return dtype_; }
  int64_t ToInt() const;
  double ToDouble() const;
  // Floats round to nearest even, and reach the half types through f32.
  // Integers wrap. A float truncates to an integer; out of range, the result
  // is the device's own, here that of x86.
  Scalar Cast(DType dtype) const;
  void Store(void* address) const;
  // The bytes that Store writes, zero-extended.
  uint64_t Bits() const;
  // Text that parses back to the same value.
  std::string ToString() const;

  // Bitwise, so NaN equals itself and -0 differs from 0.
  friend bool operator==(const Scalar& a, const Scalar& b) {
    return a.dtype_ == b.dtype_ && a.Bits() == b.Bits();
  }

 private:
  DType dtype_ = DType::kI64;
  int64_t integer_ = 0;
  double real_ = 0;
};

struct DeviceId {
  enum Kind : uint8_t { kCpu, kCuda };
  Kind kind = kCpu;
  int index = 0;

  // "cpu" or "cuda:0".
  std::string ToString() const;
  friend auto operator<=>(const DeviceId&, const DeviceId&) = default;
};

}  // namespace sirocco
