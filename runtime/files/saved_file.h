// A .sir file that has been mapped and checked.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "runtime/files/safetensors.h"
#include "runtime/files/saved_program.h"
#include "runtime/program.h"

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

// Copies of a file's storages on GPUs, each made when it is first needed. Safe
// to use from many threads.
class DeviceWeights {
 public:
  // Gives the weight's first element on `device`.
  absl::StatusOr<void*> Find(const SavedFile& file, int weight, DeviceId device,
                             Runtime& runtime, Host& host);

 private:
  std::mutex mutex_;
  std::map<std::pair<const StoredTensor*, DeviceId>, std::shared_ptr<void>>
      copies_;
};

}  // namespace sirocco
