#include "symbolic/dtype.h"

#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>

#include "absl/strings/str_cat.h"

namespace sirocco {
namespace {

struct DTypeInfo {
  absl::string_view name;
  int bytes;
  int precision;  // Bits of magnitude that it holds exactly.
};
constexpr std::array<DTypeInfo, 10> kDTypes = {{
    {"bool", 1, 1},
    {"u8", 1, 8},
    {"i8", 1, 7},
    {"i16", 2, 15},
    {"i32", 4, 31},
    {"i64", 8, 63},
    {"f16", 2, 11},
    {"bf16", 2, 8},
    {"f32", 4, 24},
    {"f64", 8, 53},
}};

const DTypeInfo& Info(DType dtype) { return kDTypes[static_cast<int>(dtype)]; }

uint16_t ToBF16Bits(float value) {
  if (std::isnan(value)) return 0x7FC0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

float FromBF16Bits(uint32_t bits) { return std::bit_cast<float>(bits << 16); }

double RoundTo(DType dtype, double value) {
  if (dtype == DType::kF64) return value;
  const auto single = static_cast<float>(value);
  if (dtype == DType::kBF16) return FromBF16Bits(ToBF16Bits(single));
  if (dtype == DType::kF16) return static_cast<_Float16>(single);
  return single;
}

// x86 converts through 32 bits for the narrow types, and gives the lowest value
// when out of range.
int64_t Truncate(double value, DType dtype) {
  const bool is_wide = dtype == DType::kI64 || dtype == DType::kU8;
  const double limit = is_wide ? 0x1p63 : 0x1p31;
  const double whole = std::trunc(value);
  return static_cast<int64_t>(whole >= -limit && whole < limit ? whole
                                                               : -limit);
}

}  // namespace

int ByteSize(DType dtype) { return Info(dtype).bytes; }

bool IsLossless(DType from, DType to) {
  if (from == to) return true;
  if (IsFloat(from)) return IsFloat(to) && ByteSize(to) > ByteSize(from);
  if (IsSignedInteger(from) && to == DType::kU8) return false;
  return Info(to).precision >= Info(from).precision;
}

absl::string_view Name(DType dtype) { return Info(dtype).name; }

std::optional<DType> ParseDType(absl::string_view name) {
  for (size_t i = 0; i < kDTypes.size(); ++i) {
    if (kDTypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

Scalar Scalar::FromInt(int64_t value, DType dtype) {
  if (IsFloat(dtype)) {
    // Straight to f32, since going through f64 would round twice.
    return FromDouble(dtype == DType::kF64 ? static_cast<double>(value)
                                           : static_cast<float>(value),
                      dtype);
  }
  Scalar scalar;
  scalar.dtype_ = dtype;
  const int unused = 64 - 8 * ByteSize(dtype);
  if (dtype == DType::kBool) {
    scalar.integer_ = value != 0;
  } else if (dtype == DType::kU8) {
    scalar.integer_ = value & 0xFF;
  } else {
    scalar.integer_ = (value << unused) >> unused;
  }
  return scalar;
}

Scalar Scalar::FromDouble(double value, DType dtype) {
  if (dtype == DType::kBool) return FromBool(value != 0);
  if (!IsFloat(dtype)) return FromInt(Truncate(value, dtype), dtype);
  Scalar scalar;
  scalar.dtype_ = dtype;
  scalar.real_ = RoundTo(dtype, value);
  return scalar;
}

Scalar Scalar::Load(const void* address, DType dtype) {
  uint64_t bits = 0;
  std::memcpy(&bits, address, ByteSize(dtype));
  switch (dtype) {
    case DType::kF16:
      return FromDouble(std::bit_cast<_Float16>(static_cast<uint16_t>(bits)),
                        dtype);
    case DType::kBF16:
      return FromDouble(FromBF16Bits(bits), dtype);
    case DType::kF32:
      return FromDouble(std::bit_cast<float>(static_cast<uint32_t>(bits)),
                        dtype);
    case DType::kF64:
      return FromDouble(std::bit_cast<double>(bits), dtype);
    default:
      return FromInt(static_cast<int64_t>(bits), dtype);
  }
}

Scalar Scalar::Lowest(DType dtype) {
  if (IsFloat(dtype)) return FromDouble(-INFINITY, dtype);
  return FromInt(IsSignedInteger(dtype) ? ~Highest(dtype).ToInt() : 0, dtype);
}

Scalar Scalar::Highest(DType dtype) {
  if (IsFloat(dtype)) return FromDouble(INFINITY, dtype);
  return FromInt(
      static_cast<int64_t>((uint64_t{1} << Info(dtype).precision) - 1), dtype);
}

int64_t Scalar::ToInt() const {
  return IsFloat(dtype_) ? Truncate(real_, DType::kI64) : integer_;
}

double Scalar::ToDouble() const {
  return IsFloat(dtype_) ? real_ : static_cast<double>(integer_);
}

Scalar Scalar::Cast(DType dtype) const {
  return IsFloat(dtype_) ? FromDouble(real_, dtype) : FromInt(integer_, dtype);
}

uint64_t Scalar::Bits() const {
  switch (dtype_) {
    case DType::kF16:
      return std::bit_cast<uint16_t>(static_cast<_Float16>(real_));
    case DType::kBF16:
      return ToBF16Bits(static_cast<float>(real_));
    case DType::kF32:
      return std::bit_cast<uint32_t>(static_cast<float>(real_));
    case DType::kF64:
      return std::bit_cast<uint64_t>(real_);
    default:
      return integer_ & (~uint64_t{0} >> (64 - 8 * ByteSize(dtype_)));
  }
}

void Scalar::Store(void* address) const {
  const uint64_t bits = Bits();
  std::memcpy(address, &bits, ByteSize(dtype_));
}

std::string Scalar::ToString() const {
  if (dtype_ == DType::kBool) return integer_ != 0 ? "true" : "false";
  if (!IsFloat(dtype_)) return absl::StrCat(integer_);
  std::array<char, 32> digits;
  char* end = dtype_ == DType::kF64
                  ? std::to_chars(digits.begin(), digits.end(), real_).ptr
                  : std::to_chars(digits.begin(), digits.end(),
                                  static_cast<float>(real_))
                        .ptr;
  std::string text(digits.data(), end);
  if (text.find_first_of(".en") == std::string::npos) text += ".0";
  return text;
}

std::string DeviceId::ToString() const {
  return kind == kCpu ? "cpu" : absl::StrCat("cuda:", index);
}

}  // namespace sirocco
