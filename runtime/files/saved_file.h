// A .sir file that has been mapped and checked.
#pragma once

#include <string>
#include <vector>

#include "runtime/files/safetensors.h"
#include "runtime/files/saved_program.h"

namespace sirocco {

struct SavedFile {
  static absl::StatusOr<SavedFile> Read(const std::string& path);

  // The weight where it lies in the file.
  TensorRef Weight(int position) const;

  int version = 0;
  Safetensors contents;
  SavedProgram program;
  std::vector<const StoredTensor*> storages;  // By weight.
};

}  // namespace sirocco
