#include "tools/cli/npy_header.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

#include "tools/cli/arrays.h"

namespace sirocco::cli {
namespace {

constexpr int64_t kMaxElements = int64_t{1} << 59;

struct Descriptor {
  std::string_view code;
  DLDataType dtype;
};
// NumPy has no bf16. That of ml_dtypes is saved as two opaque bytes.
constexpr std::array<Descriptor, 10> kDescriptors = {{{"b1", kBool},
                                                      {"u1", kDTypeOf<uint8_t>},
                                                      {"i1", kDTypeOf<int8_t>},
                                                      {"i2", kDTypeOf<int16_t>},
                                                      {"i4", kI32},
                                                      {"i8", kI64},
                                                      {"f2", kF16},
                                                      {"V2", kBF16},
                                                      {"f4", kF32},
                                                      {"f8", kF64}}};

// The start of `text`, fit for a terminal.
std::string Excerpt(std::string_view text) {
  constexpr size_t kMaxShown = 24;
  std::string shown(text.substr(0, kMaxShown));
  std::ranges::replace_if(
      shown, [](char c) { return c < ' ' || c > '~'; }, '?');
  return "'" + shown + "'";
}

[[noreturn]] void RefuseDType(const std::string& what) {
  throw Error("the array's dtype is " + what +
                  "; convert it to bool, uint8, int8, int16, int32, int64, "
                  "float16, bfloat16, float32 or float64",
              SIROCCO_UNIMPLEMENTED);
}

class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  NpyHeader Parse() {
    std::set<std::string_view> keys;
    Expect("{");
    Items("}", [&] {
      const std::string_view key = String();
      if (!keys.insert(key).second) {
        throw Error("the header gives " + Excerpt(key) + " twice");
      }
      Expect(":");
      Value(key);
    });
    SkipSpace();
    if (!rest_.empty()) Fail("its end");
    if (keys.size() != 3) {
      throw Error("the header must give descr, fortran_order and shape");
    }
    return header_;
  }

 private:
  void Value(std::string_view key) {
    if (key == "descr") return DType();
    if (key == "shape") return Shape();
    if (key != "fortran_order") {
      throw Error("the header has the unknown key " + Excerpt(key));
    }
    header_.fortran_order = Accept("True");
    if (!header_.fortran_order && !Accept("False")) Fail("True or False");
  }

  void DType() {
    if (Accept("[") || Accept("(")) RefuseDType("a structure");
    const std::string_view text = String();
    const bool has_order = text.find_first_of("<>|=") == 0;
    const auto* found = std::ranges::find(
        kDescriptors, text.substr(has_order ? 1 : 0), &Descriptor::code);
    if (found == kDescriptors.end()) RefuseDType(Excerpt(text));
    header_.dtype = found->dtype;
    header_.big_endian = text.starts_with('>');
  }

  void Shape() {
    int64_t extent = 1;  // As if no size were 0, so that strides fit too.
    Expect("(");
    Items(")", [&] {
      if (header_.shape.size() == SIROCCO_MAX_RANK) {
        throw Error("the array has more than " +
                    std::to_string(SIROCCO_MAX_RANK) + " axes");
      }
      const int64_t size = Size();
      if (size > kMaxElements / extent) {
        throw Error("the array has more than 2^59 elements");
      }
      extent *= std::max<int64_t>(size, 1);
      header_.shape.push_back(size);
    });
  }

  int64_t Size() {
    SkipSpace();
    int64_t size = 0;
    const auto [end, error] =
        std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
    if (error != std::errc() || size < 0) Fail("a size");
    rest_.remove_prefix(end - rest_.data());
    Accept("L");  // As Python 2 wrote it.
    return size;
  }

  std::string_view String() {
    const bool is_single = Accept("'");
    if (!is_single && !Accept("\"")) Fail("a string");
    const size_t end = rest_.find(is_single ? '\'' : '"');
    if (end == std::string_view::npos) Fail("a string that ends");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  template <typename Read>
  void Items(std::string_view close, Read read) {
    while (!Accept(close)) {
      read();
      if (!Accept(",")) return Expect(close);
    }
  }

  void SkipSpace() {
    rest_.remove_prefix(
        std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }
  bool Accept(std::string_view text) {
    SkipSpace();
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }
  void Expect(std::string_view text) {
    if (!Accept(text)) Fail(Excerpt(text));
  }
  [[noreturn]] void Fail(const std::string& expected) const {
    throw Error("the header is damaged: expected " + expected + ", got " +
                Excerpt(rest_));
  }

  std::string_view rest_;
  NpyHeader header_;
};

}  // namespace

NpyHeader NpyHeader::Parse(std::string_view text) {
  return HeaderParser(text).Parse();
}

std::string NpyHeader::Format(const DLTensor& tensor) {
  for (const auto& [code, dtype] : kDescriptors) {
    if (dtype.code != tensor.dtype.code || dtype.bits != tensor.dtype.bits) {
      continue;
    }
    return std::string("{'descr': '") + (dtype.bits == 8 ? "|" : "<") +
           std::string(code) + "', 'fortran_order': False, 'shape': (" +
           JoinSizes(ShapeOf(tensor)) + (tensor.ndim == 1 ? ",), }" : "), }");
  }
  throw Error("a .npy file cannot hold this dtype", SIROCCO_UNIMPLEMENTED);
}

}  // namespace sirocco::cli
