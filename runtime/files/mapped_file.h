// Reading a file by mapping it, and replacing one all at once.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace sirocco {

// A private mapping: writing to it leaves the file as it is.
struct MappedFile {
  static absl::StatusOr<MappedFile> Open(const std::string& path);

  std::shared_ptr<char> data;  // Null if the file is empty.
  int64_t size = 0;
};

using AppendBytes = absl::FunctionRef<absl::Status(absl::string_view)>;

enum class Durability : uint8_t { kCached, kOnDisk };

// Has `fill` append to a new file, which takes the place of the old one only if
// all goes well. Those who have mapped the old one keep it.
absl::Status ReplaceFile(const std::string& path, Durability durability,
                         absl::FunctionRef<absl::Status(AppendBytes)> fill);

}  // namespace sirocco
