// The header of a .npy file: a Python dict that describes the array.
#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace sirocco::cli {

struct NpyHeader {
  // Throws an Error, also if the array's size would not fit an int64_t.
  static NpyHeader Parse(std::string_view text);
  // Of a little-endian array in row-major order.
  static std::string Format(const DLTensor& tensor);

  DLDataType dtype = {};
  bool big_endian = false;
  bool fortran_order = false;
  std::vector<int64_t> shape;
};

}  // namespace sirocco::cli
