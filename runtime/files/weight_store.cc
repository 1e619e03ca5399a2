#include "runtime/files/weight_store.h"

#include <algorithm>
#include <numeric>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "runtime/files/byte_layout.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

constexpr int64_t kAlignment = 64;
constexpr size_t kDownloadBytes = 64 << 20;

int64_t PaddingAfter(int64_t bytes) { return -bytes & (kAlignment - 1); }

std::string FreeName(const std::string& wanted,
                     absl::flat_hash_set<std::string>& taken) {
  const bool is_reserved =
      absl::StartsWith(wanted, "sirocco.") || wanted == "__metadata__";
  const std::string stem = is_reserved ? "#" + wanted : wanted;
  std::string name = stem;
  for (int copy = 2; !taken.insert(name).second; ++copy) {
    name = absl::StrCat(stem, "#", copy);
  }
  return name;
}

}  // namespace

absl::StatusOr<int> WeightStore::Add(const std::string& name,
                                     const TensorRef& tensor) {
  const std::optional<ByteRange> range = BytesReached(tensor);
  if (!range) {
    return absl::InvalidArgumentError(
        absl::StrCat("weight '", name, "' has no valid layout"));
  }
  SavedWeight weight{.name = name,
                     .byte_offset = -range->begin,
                     .dtype = tensor.dtype,
                     .shape = {tensor.shape.begin(), tensor.shape.end()},
                     .strides = {tensor.strides.begin(), tensor.strides.end()}};
  const auto [known, is_new] = positions_.try_emplace(
      {tensor.device, tensor.data, tensor.dtype, weight.shape, weight.strides},
      weights_.size());
  if (is_new) {
    const auto first = reinterpret_cast<uintptr_t>(tensor.data);
    regions_.push_back(
        {tensor.device, first + range->begin, first + range->end});
    weights_.push_back(std::move(weight));
  }
  return known->second;
}

// Storages are left in the order of their first weights, so that the file does
// not depend on addresses.
void WeightStore::MergeOverlaps() {
  std::vector<int> order(weights_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int weight) {
    return std::pair(regions_[weight].device, regions_[weight].begin);
  });
  for (const int weight : order) {
    const Region& region = regions_[weight];
    if (storages_.empty() || storages_.back().region.device != region.device ||
        storages_.back().region.end <= region.begin) {
      storages_.push_back({region});
    }
    Storage& storage = storages_.back();
    storage.region.end = std::max(storage.region.end, region.end);
    storage.weights.push_back(weight);
    weights_[weight].byte_offset += region.begin - storage.region.begin;
  }
  for (Storage& storage : storages_) std::ranges::sort(storage.weights);
  std::ranges::sort(storages_, {},
                    [](const Storage& each) { return each.weights[0]; });
}

// A weight that is its whole storage looks to other readers as it did to the
// host.
StoredTensor WeightStore::Describe(const Storage& storage) const {
  const int64_t bytes = storage.region.end - storage.region.begin;
  for (const int index : storage.weights) {
    const SavedWeight& weight = weights_[index];
    const TensorRef layout = weight.layout();
    if (BytesReached(layout)->end == bytes &&
        (bytes == 0 || IsRowMajor(layout))) {
      return {weight.name, weight.dtype, weight.shape, bytes};
    }
  }
  const SavedWeight& first = weights_[storage.weights[0]];
  const DType dtype =
      bytes % ByteSize(first.dtype) == 0 ? first.dtype : DType::kU8;
  return {first.name, dtype, {bytes / ByteSize(dtype)}, bytes};
}

std::vector<SavedWeight> WeightStore::LayOut() {
  MergeOverlaps();
  absl::flat_hash_set<std::string> taken;
  for (Storage& storage : storages_) {
    storage.entry = Describe(storage);
    storage.entry.name = FreeName(storage.entry.name, taken);
    for (const int weight : storage.weights) {
      weights_[weight].storage = storage.entry.name;
    }
  }
  return weights_;
}

absl::Status WeightStore::Append(const Region& region, Runtime& runtime,
                                 Host& host, AppendBytes append) {
  const absl::string_view memory(reinterpret_cast<const char*>(region.begin),
                                 region.end - region.begin);
  if (region.device.kind == DeviceId::kCpu) return append(memory);
  SIROCCO_ASSIGN_OR_RETURN(const auto device, runtime.GetDevice(region.device));
  SIROCCO_ASSIGN_OR_RETURN(const auto call, device->Begin(host, 0));
  std::string bytes;
  for (size_t done = 0; done < memory.size(); done += bytes.size()) {
    bytes.resize(std::min(memory.size() - done, kDownloadBytes));
    SIROCCO_RETURN_IF_ERROR(call->Copy(bytes.data(), DeviceId(),
                                       memory.data() + done, region.device,
                                       std::ssize(bytes)));
    SIROCCO_RETURN_IF_ERROR(append(bytes));
  }
  return absl::OkStatus();
}

absl::Status WeightStore::Write(const std::string& path,
                                absl::string_view program, Runtime& runtime,
                                Host& host) const {
  std::vector<StoredTensor> entries;
  const auto add = [&](const StoredTensor& entry) {
    entries.push_back(entry);
    const int64_t padding = PaddingAfter(entry.bytes);
    if (padding == 0) return;
    entries.push_back({absl::StrCat("sirocco.padding.", entries.size()),
                       DType::kU8,
                       {padding},
                       padding});
  };
  add({kProgramTensor, DType::kU8, {std::ssize(program)}, std::ssize(program)});
  for (const Storage& storage : storages_) add(storage.entry);
  SIROCCO_ASSIGN_OR_RETURN(
      const std::string header,
      SafetensorsHeader({{kVersionKey, absl::StrCat(kFormatVersion)},
                         {kChecksumKey, Checksum(program)}},
                        entries));
  return ReplaceFile(path, Durability::kOnDisk, [&](AppendBytes append) {
    const auto pad = [&](int64_t bytes) {
      return append(std::string(PaddingAfter(bytes), '\0'));
    };
    SIROCCO_RETURN_IF_ERROR(append(header));
    SIROCCO_RETURN_IF_ERROR(append(program));
    SIROCCO_RETURN_IF_ERROR(pad(std::ssize(program)));
    for (const Storage& storage : storages_) {
      SIROCCO_RETURN_IF_ERROR(Append(storage.region, runtime, host, append));
      SIROCCO_RETURN_IF_ERROR(pad(storage.entry.bytes));
    }
    return absl::OkStatus();
  });
}

}  // namespace sirocco
