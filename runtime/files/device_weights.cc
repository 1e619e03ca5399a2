#include "runtime/files/device_weights.h"

#include <algorithm>

#include "symbolic/status.h"

namespace sirocco {
namespace {

absl::StatusOr<std::shared_ptr<void>> Upload(const StoredTensor& storage,
                                             DeviceId id, Runtime& runtime,
                                             Host& host) {
  SIROCCO_ASSIGN_OR_RETURN(const auto device, runtime.GetDevice(id));
  SIROCCO_ASSIGN_OR_RETURN(auto memory, device->Allocate(storage.bytes));
  SIROCCO_ASSIGN_OR_RETURN(const auto call, device->Begin(host, 0));
  SIROCCO_RETURN_IF_ERROR(
      call->Copy(memory.get(), id, storage.data, DeviceId(), storage.bytes));
  // Other streams will read it, and only a copy to the CPU is sure to wait.
  char first = 0;
  SIROCCO_RETURN_IF_ERROR(call->Copy(&first, DeviceId(), memory.get(), id,
                                     std::min<int64_t>(storage.bytes, 1)));
  return memory;
}

}  // namespace

absl::StatusOr<void*> DeviceWeights::Find(const SavedFile& file, int weight,
                                          DeviceId device, Runtime& runtime,
                                          Host& host) {
  if (device.kind == DeviceId::kCpu) return file.Weight(weight).data;
  const StoredTensor* storage = file.storages[weight];
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<void>& copy = copies_[{storage, device}];
  if (copy == nullptr) {
    SIROCCO_ASSIGN_OR_RETURN(copy, Upload(*storage, device, runtime, host));
  }
  return static_cast<char*>(copy.get()) +
         file.program.weights[weight].byte_offset;
}

}  // namespace sirocco
