// NumPy's .npy files. Problems are thrown as Error.
#pragma once

#include <istream>
#include <ostream>
#include <string_view>

#include "sirocco/cpp/array.h"

namespace sirocco::cli {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// Gives a row-major array in this machine's byte order. It takes memory only
// for bytes that the stream really holds, whatever the header says.
Array ReadNpy(std::istream& stream);
void WriteNpy(const DLTensor& tensor, std::ostream& stream);

}  // namespace sirocco::cli
