#include "tools/cli/elements.h"

#include <array>
#include <charconv>
#include <cstdint>
#include <cstring>

namespace sirocco::cli {
namespace {

// Calls `visit` with a zero of the C++ type that serves the dtype. An element
// is that type's last bytes: all of them, but for bf16.
template <typename Visit>
auto WithType(DLDataType dtype, Visit visit) {
  if (dtype.code == kDLBfloat) return visit(float{});
  if (dtype.code == kDLFloat) {
    if (dtype.bits == 16) return visit(_Float16{});
    return dtype.bits == 32 ? visit(float{}) : visit(double{});
  }
  if (dtype.code != kDLInt) return visit(uint8_t{});
  if (dtype.bits == 8) return visit(int8_t{});
  if (dtype.bits == 16) return visit(int16_t{});
  return dtype.bits == 32 ? visit(int32_t{}) : visit(int64_t{});
}

template <typename T>
char* BytesOf(T& value, DLDataType dtype) {
  return reinterpret_cast<char*>(&value) + sizeof(T) - dtype.bits / 8;
}

// The shortest text that reads back as `value`.
template <typename T>
std::string Shortest(T value) {
  std::array<char, 32> text = {};
  return {text.data(), std::to_chars(text.begin(), text.end(), value).ptr};
}
std::string Shortest(_Float16 value) {
  return Shortest(static_cast<float>(value));
}

}  // namespace

std::string DTypeName(DLDataType dtype) {
  if (dtype.code == kDLBool) return "bool";
  const char* family = dtype.code == kDLBfloat  ? "bf"
                       : dtype.code == kDLFloat ? "f"
                       : dtype.code == kDLInt   ? "i"
                                                : "u";
  return family + std::to_string(dtype.bits);
}

std::string ElementText(const char* element, DLDataType dtype) {
  if (dtype.code == kDLBool) return *element != 0 ? "true" : "false";
  return WithType(dtype, [&](auto value) {
    std::memcpy(BytesOf(value, dtype), element, dtype.bits / 8);
    return Shortest(value);
  });
}

void StoreElement(double value, DLDataType dtype, char* element) {
  WithType(dtype, [&](auto typed) {
    typed = static_cast<decltype(typed)>(value);
    std::memcpy(element, BytesOf(typed, dtype), dtype.bits / 8);
  });
}

}  // namespace sirocco::cli
