// Single elements of any dtype that Sirocco has.
#pragma once

#include <dlpack/dlpack.h>

#include <string>

namespace sirocco::cli {

inline bool IsFloat(DLDataType dtype) {
  return dtype.code == kDLFloat || dtype.code == kDLBfloat;
}

// "bool", "u8", "bf16", "f32" and so on.
std::string DTypeName(DLDataType dtype);
std::string ElementText(const char* element, DLDataType dtype);
// The dtype must hold `value` exactly.
void StoreElement(double value, DLDataType dtype, char* element);

}  // namespace sirocco::cli
