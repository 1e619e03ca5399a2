// Copies of a file's weights on GPUs.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "runtime/files/saved_file.h"
#include "runtime/program.h"

namespace sirocco {

// Each storage is copied when it is first needed. Safe to use from many
// threads.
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
