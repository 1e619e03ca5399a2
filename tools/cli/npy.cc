#include "tools/cli/npy.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "tools/cli/arrays.h"
#include "tools/cli/npy_header.h"

namespace sirocco::cli {
namespace {

constexpr int64_t kMaxHeaderBytes = 1 << 16;

// What is left in a stream that can say; else 0.
int64_t KnownRest(std::istream& stream) {
  const std::streampos here = stream.tellg();
  if (here < 0) return 0;
  const std::streampos end = stream.seekg(0, std::ios::end).tellg();
  stream.seekg(here);
  return end - here;
}

std::vector<char> Read(std::istream& stream, int64_t count, const char* what) {
  const int64_t first_step = std::max(KnownRest(stream), kMaxHeaderBytes);
  std::vector<char> bytes;
  while (std::ssize(bytes) < count) {
    const int64_t have = std::ssize(bytes);
    bytes.resize(std::min(count, have + std::max(have, first_step)));
    stream.read(bytes.data() + have, std::ssize(bytes) - have);
    if (stream.fail() || (std::ssize(bytes) < count && stream.peek() < 0)) {
      const int64_t found =
          stream.fail() ? have + stream.gcount() : std::ssize(bytes);
      throw Error("the file is cut short: it has " + std::to_string(found) +
                  " of the " + std::to_string(count) + " bytes of its " + what);
    }
  }
  return bytes;
}

NpyHeader ReadHeader(std::istream& stream) {
  std::string magic(kNpyMagic.size(), '\0');
  stream.read(magic.data(), std::ssize(magic));
  if (magic != kNpyMagic) throw Error("this is not a .npy file");
  const std::vector<char> version = Read(stream, 2, "version");
  const int major = static_cast<uint8_t>(version[0]);
  const int minor = static_cast<uint8_t>(version[1]);
  if (major < 1 || major > 3 || minor != 0) {
    throw Error("the .npy format is version " + std::to_string(major) + "." +
                    std::to_string(minor) + "; expected 1.0, 2.0 or 3.0",
                SIROCCO_UNIMPLEMENTED);
  }
  int64_t length = 0;
  std::ranges::copy(Read(stream, major == 1 ? 2 : 4, "header's length"),
                    reinterpret_cast<char*>(&length));
  if (length > kMaxHeaderBytes) throw Error("the header is longer than 64 KiB");
  const std::vector<char> text = Read(stream, length, "header");
  return NpyHeader::Parse({text.data(), text.size()});
}

void SwapBytes(std::vector<char>& bytes, int64_t width) {
  for (auto element = bytes.begin(); element != bytes.end(); element += width) {
    std::reverse(element, element + width);
  }
}

std::vector<char> FromFortranOrder(NpyHeader header, std::vector<char>& bytes) {
  std::vector<int64_t> strides =
      RowMajorStrides(std::vector(header.shape.rbegin(), header.shape.rend()));
  std::ranges::reverse(strides);
  return RowMajorBytes({.data = bytes.data(),
                        .device = kCpu,
                        .ndim = static_cast<int32_t>(strides.size()),
                        .dtype = header.dtype,
                        .shape = header.shape.data(),
                        .strides = strides.data()});
}

}  // namespace

Array ReadNpy(std::istream& stream) {
  NpyHeader header = ReadHeader(stream);
  const int64_t width = header.dtype.bits / 8;
  std::vector<char> bytes =
      Read(stream, ElementCount(header.shape) * width, "data");
  if (stream.peek() >= 0) {
    throw Error("the file goes on after the " + std::to_string(bytes.size()) +
                " bytes of data that its header describes");
  }
  if (header.big_endian) SwapBytes(bytes, width);
  if (header.fortran_order) bytes = FromFortranOrder(header, bytes);
  if (header.dtype.code == kDLBool) {
    // NumPy takes any other byte for true. Kernels expect 0 or 1.
    for (char& byte : bytes) byte = static_cast<char>(byte != 0);
  }
  return MakeArray(header.dtype, std::move(header.shape), std::move(bytes));
}

void WriteNpy(const DLTensor& tensor, std::ostream& stream) {
  constexpr size_t kAlignment = 64;
  constexpr size_t kBeforeHeader = kNpyMagic.size() + 4;
  std::string header = NpyHeader::Format(tensor);
  header.append(kAlignment - 1 - (kBeforeHeader + header.size()) % kAlignment,
                ' ');
  header += '\n';
  stream << kNpyMagic << '\1' << '\0' << static_cast<char>(header.size() % 256)
         << static_cast<char>(header.size() / 256) << header;
  const std::vector<char> bytes = RowMajorBytes(tensor);
  stream.write(bytes.data(), std::ssize(bytes));
}

}  // namespace sirocco::cli
