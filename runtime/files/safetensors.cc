#include "runtime/files/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "runtime/files/byte_layout.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

using Json = nlohmann::json;

constexpr int64_t kLengthBytes = 8;
constexpr int64_t kMaxHeaderBytes = 100'000'000;  // As the format says.
constexpr const char* kMetadata = "__metadata__";

// In the order of DType.
constexpr std::array<absl::string_view, 10> kDTypeNames = {
    "BOOL", "U8", "I8", "I16", "I32", "I64", "F16", "BF16", "F32", "F64"};

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

std::string Shown(absl::string_view text) {
  return absl::StrCat("'", absl::CHexEscape(text.substr(0, 200)), "'");
}

absl::StatusOr<std::vector<int64_t>> ReadCounts(const Json& entry,
                                                const char* key) {
  const auto is_count = [](const Json& item) {
    return item.is_number_unsigned() && item.get<uint64_t>() <= kMaxTensorBytes;
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || list->size() > kMaxRank ||
      !std::all_of(list->begin(), list->end(), is_count)) {
    return Invalid("'", key, "' must be a list of at most ", kMaxRank,
                   " integers from 0 to 2^56");
  }
  return list->get<std::vector<int64_t>>();
}

absl::StatusOr<DType> ReadDType(const Json& entry) {
  const auto name = entry.find("dtype");
  if (name == entry.end() || !name->is_string()) {
    return Invalid("it has no dtype");
  }
  const auto& text = name->get_ref<const std::string&>();
  const auto* known = std::ranges::find(kDTypeNames, absl::string_view(text));
  if (known != kDTypeNames.end()) {
    return static_cast<DType>(known - kDTypeNames.begin());
  }
  return absl::UnimplementedError(
      absl::StrCat("its dtype is ", Shown(text),
                   "; expected BOOL, U8, I8 to I64, F16, BF16, F32 or F64"));
}

absl::StatusOr<StoredTensor> ReadEntry(const Json& entry,
                                       absl::Span<char> payload) {
  StoredTensor tensor;
  SIROCCO_ASSIGN_OR_RETURN(tensor.dtype, ReadDType(entry));
  SIROCCO_ASSIGN_OR_RETURN(tensor.shape, ReadCounts(entry, "shape"));
  SIROCCO_ASSIGN_OR_RETURN(const auto span, ReadCounts(entry, "data_offsets"));
  if (IsTooLarge(tensor.shape, tensor.dtype)) {
    return Invalid("it has too many elements");
  }
  tensor.bytes = CountBytes(tensor.shape, tensor.dtype);
  if (span.size() != 2 || span[1] - span[0] != tensor.bytes) {
    return Invalid("its offsets must span ", tensor.bytes, " bytes");
  }
  if (span[1] > std::ssize(payload)) {
    return Invalid("the file is truncated, and ends before this tensor does");
  }
  tensor.data = payload.data() + span[0];
  return tensor;
}

absl::StatusOr<Metadata> ReadMetadata(const Json& entry) {
  const auto is_text = [](const Json& item) { return item.is_string(); };
  if (entry.is_null()) return Metadata();
  if (!entry.is_object() || !std::all_of(entry.begin(), entry.end(), is_text)) {
    return Invalid("the metadata must map text to text");
  }
  return entry.get<Metadata>();
}

absl::Status CheckNoGaps(absl::Span<const StoredTensor> tensors,
                         absl::Span<char> payload) {
  const char* next = payload.data();
  for (const StoredTensor& tensor : tensors) {
    if (tensor.data != next) {
      return Invalid("tensor ", Shown(tensor.name),
                     " does not start where the one before it ends");
    }
    next += tensor.bytes;
  }
  if (next == payload.end()) return absl::OkStatus();
  return Invalid(payload.end() - next, " bytes follow the last tensor");
}

absl::Status Parse(Safetensors& contents) {
  const absl::Span<char> bytes(contents.file.data.get(), contents.file.size);
  uint64_t length = 0;
  // The format's own library lets a writer pad the header in front.
  if (std::ssize(bytes) <= kLengthBytes ||
      !absl::StrContains("{ \t\r\n", bytes[kLengthBytes])) {
    return Invalid("it does not start as a .sir or safetensors file does");
  }
  std::memcpy(&length, bytes.data(), kLengthBytes);
  if (length > kMaxHeaderBytes) return Invalid("its header is over 100 MB");
  if (length > bytes.size() - kLengthBytes) {
    return Invalid("the file is truncated, and ends before its header does");
  }
  const auto text = bytes.subspan(kLengthBytes, length);
  const auto payload = bytes.subspan(kLengthBytes + length);
  const Json header = Json::parse(text.begin(), text.end(), nullptr,
                                  /*allow_exceptions=*/false);
  if (!header.is_object()) return Invalid("its header is not valid JSON");
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name == kMetadata) {
      SIROCCO_ASSIGN_OR_RETURN(contents.metadata, ReadMetadata(entry));
      continue;
    }
    absl::StatusOr<StoredTensor> tensor = ReadEntry(entry, payload);
    if (!tensor.ok()) return Annotate(tensor.status(), "tensor " + Shown(name));
    contents.tensors.emplace_back(*std::move(tensor)).name = name;
  }
  std::ranges::stable_sort(contents.tensors, {}, [](const StoredTensor& each) {
    return std::pair(each.data, each.bytes);
  });
  return CheckNoGaps(contents.tensors, payload);
}

// Appends the elements from `axis` on, in row-major order.
void Gather(const TensorRef& tensor, size_t axis, const char* first,
            std::string& bytes) {
  const int item = ByteSize(tensor.dtype);
  if (axis == tensor.shape.size()) {
    bytes.append(first, item);
    return;
  }
  for (int64_t i = 0; i < tensor.shape[axis]; ++i) {
    Gather(tensor, axis + 1, first + i * tensor.strides[axis] * item, bytes);
  }
}

absl::Status AppendElements(const TensorRef& tensor, AppendBytes append) {
  const auto* first = static_cast<const char*>(tensor.data);
  const size_t size = CountBytes(tensor.shape, tensor.dtype);
  if (size == 0 || IsRowMajor(tensor)) return append({first, size});
  std::string bytes;
  bytes.reserve(size);
  Gather(tensor, 0, first, bytes);
  return append(bytes);
}

}  // namespace

absl::StatusOr<Safetensors> Safetensors::Read(const std::string& path) {
  Safetensors contents;
  SIROCCO_ASSIGN_OR_RETURN(contents.file, MappedFile::Open(path));
  const absl::Status status = Parse(contents);
  if (!status.ok()) return Annotate(status, path);
  return contents;
}

absl::StatusOr<std::string> SafetensorsHeader(
    const Metadata& metadata, absl::Span<const StoredTensor> tensors) {
  Json header = Json::object();
  if (!metadata.empty()) header[kMetadata] = metadata;
  int64_t offset = 0;
  for (const StoredTensor& tensor : tensors) {
    if (tensor.name == kMetadata || header.contains(tensor.name)) {
      return Invalid("the name ", Shown(tensor.name), " is taken");
    }
    header[tensor.name] = {
        {"dtype", std::string(kDTypeNames[static_cast<int>(tensor.dtype)])},
        {"shape", tensor.shape},
        {"data_offsets", Json::array({offset, offset + tensor.bytes})}};
    offset += tensor.bytes;
  }
  std::string text(kLengthBytes, '\0');
  try {
    text += header.dump();
  } catch (const Json::type_error&) {
    return Invalid("the names of tensors must be UTF-8");
  }
  text.resize((text.size() + 63) / 64 * 64, ' ');
  const uint64_t length = text.size() - kLengthBytes;
  if (length > kMaxHeaderBytes) return Invalid("there are too many tensors");
  std::memcpy(text.data(), &length, kLengthBytes);
  return text;
}

absl::Status WriteSafetensors(
    const std::string& path,
    std::vector<std::pair<std::string, TensorRef>> tensors) {
  // The widest come first, so that every element is aligned.
  std::ranges::stable_sort(tensors, {}, [](const auto& named) {
    return -ByteSize(named.second.dtype);
  });
  std::vector<StoredTensor> entries;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.device.kind != DeviceId::kCpu || !BytesReached(tensor)) {
      return Invalid("tensor ", Shown(name),
                     " must be in CPU memory, and have a valid layout");
    }
    entries.push_back({name,
                       tensor.dtype,
                       {tensor.shape.begin(), tensor.shape.end()},
                       CountBytes(tensor.shape, tensor.dtype)});
  }
  SIROCCO_ASSIGN_OR_RETURN(const auto header, SafetensorsHeader({}, entries));
  return ReplaceFile(path, Durability::kCached, [&](AppendBytes append) {
    SIROCCO_RETURN_IF_ERROR(append(header));
    for (const auto& named : tensors) {
      SIROCCO_RETURN_IF_ERROR(AppendElements(named.second, append));
    }
    return absl::OkStatus();
  });
}

}  // namespace sirocco
