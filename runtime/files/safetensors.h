// The safetensors format: a JSON header, then tensors with no gaps between.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/files/mapped_file.h"
#include "symbolic/tensor_ref.h"

namespace sirocco {

// Row-major.
struct StoredTensor {
  std::string name;
  DType dtype = DType::kU8;
  std::vector<int64_t> shape;
  int64_t bytes = 0;
  char* data = nullptr;  // Once it has been read.
};

using Metadata = std::map<std::string, std::string>;

struct Safetensors {
  static absl::StatusOr<Safetensors> Read(const std::string& path);

  MappedFile file;
  Metadata metadata;
  std::vector<StoredTensor> tensors;  // In the order in which they lie.
};

// What comes before the tensors' bytes. Its size is a multiple of 64.
absl::StatusOr<std::string> SafetensorsHeader(
    const Metadata& metadata, absl::Span<const StoredTensor> tensors);

// Of tensors in CPU memory, with any strides.
absl::Status WriteSafetensors(
    const std::string& path,
    std::vector<std::pair<std::string, TensorRef>> tensors);

}  // namespace sirocco
