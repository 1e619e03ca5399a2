// Files for the readers that take a path.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <string>

#include "absl/strings/str_cat.h"
#include "runtime/files/safetensors.h"
#include "runtime/files/saved_program.h"
#include "tests/fuzz/fuzzer.h"

namespace sirocco {

// The path of a file in memory, which holds `bytes` until the next call.
inline std::string FileHolding(absl::string_view bytes) {
  static const int kFile = memfd_create("input", 0);
  Require(ftruncate(kFile, 0) == 0 &&
              pwrite(kFile, bytes.data(), bytes.size(), 0) == std::ssize(bytes),
          "cannot write the input");
  return absl::StrCat("/proc/self/fd/", kFile);
}

// It has no checksum, and one tensor named "storage" for weights to lie in.
inline std::string SirFileOf(absl::string_view program) {
  constexpr int64_t kStorageBytes = 64;
  const int64_t size = std::ssize(program);
  const std::vector<StoredTensor> tensors = {
      {"storage", DType::kU8, {kStorageBytes}, kStorageBytes},
      {kProgramTensor, DType::kU8, {size}, size}};
  return absl::StrCat(SafetensorsHeader({{kVersionKey, "1"}}, tensors).value(),
                      std::string(kStorageBytes, '\0'), program);
}

}  // namespace sirocco
