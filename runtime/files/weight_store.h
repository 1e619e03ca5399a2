// Lays a program's weights out in its file, with shared memory stored once.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "runtime/files/safetensors.h"
#include "runtime/files/saved_program.h"
#include "runtime/program.h"

namespace sirocco {

class WeightStore {
 public:
  // Gives the weight's position, which is the same for tied weights. Its memory
  // must last until Write.
  absl::StatusOr<int> Add(const std::string& name, const TensorRef& tensor);
  // After the last Add.
  std::vector<SavedWeight> LayOut();
  // After LayOut, writes the whole file.
  absl::Status Write(const std::string& path, absl::string_view program,
                     Runtime& runtime, Host& host) const;

 private:
  struct Region {
    DeviceId device;
    uintptr_t begin = 0;
    uintptr_t end = 0;
  };
  struct Storage {
    Region region;
    std::vector<int> weights;
    StoredTensor entry;
  };
  using Identity = std::tuple<DeviceId, void*, DType, std::vector<int64_t>,
                              std::vector<int64_t>>;

  void MergeOverlaps();
  StoredTensor Describe(const Storage& storage) const;
  static absl::Status Append(const Region& region, Runtime& runtime, Host& host,
                             AppendBytes append);

  std::map<Identity, int> positions_;
  std::vector<SavedWeight> weights_;
  std::vector<Region> regions_;  // By weight.
  std::vector<Storage> storages_;
};

}  // namespace sirocco
