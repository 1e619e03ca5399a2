#include "tests/cuda_double/memory.h"

#include <algorithm>
#include <cstring>
#include <iterator>

#include "absl/strings/str_format.h"

namespace sirocco::cuda_double {
namespace {

// Bit 62 makes an address non-canonical, so the host cannot read through it.
constexpr uint64_t kDeviceBase = uint64_t{1} << 62;
constexpr int kWindowBits = 37;
constexpr uint64_t kAlignment = 256;
constexpr uint64_t kChunkBytes = 1 << 16;

uint64_t WindowOf(uint64_t address) {
  return (address - kDeviceBase) >> kWindowBits;
}

}  // namespace

void FillWithGarbage(std::byte* data, size_t bytes) {
  if (bytes == 0) return;
  constexpr uint64_t kPattern = 0x7FFB'7FFB'7FFB'7FFB;
  size_t done = std::min(bytes, sizeof(kPattern));
  std::memcpy(data, &kPattern, done);
  for (; done < bytes; done *= 2) {
    std::memcpy(data + done, data, std::min(done, bytes - done));
  }
}

Allocation::Allocation(uint64_t address, uint64_t bytes, int device)
    : address_(address),
      bytes_(bytes),
      device_(device),
      data_(static_cast<std::byte*>(std::aligned_alloc(
          kAlignment, (bytes / kAlignment + 1) * kAlignment))),
      history_(
          static_cast<History*>(std::calloc(bytes / 64 + 1, sizeof(History)))),
      chunk_is_filled_(bytes / kChunkBytes + 1) {
  if (device == kHost) {
    address_ = reinterpret_cast<uint64_t>(data_.get());
    Data(address_, bytes_);
  }
}

std::byte* Allocation::Data(uint64_t address, uint64_t bytes) {
  const uint64_t offset = address - address_;
  for (uint64_t start = offset / kChunkBytes * kChunkBytes;
       start < offset + bytes; start += kChunkBytes) {
    if (chunk_is_filled_[start / kChunkBytes]) continue;
    chunk_is_filled_[start / kChunkBytes] = true;
    FillWithGarbage(&data_[start], std::min(kChunkBytes, bytes_ - start));
  }
  return data_.get() + offset;
}

const char* Allocation::Record(uint64_t address, uint64_t bytes,
                               AccessKind kind, const LaunchOrder& launch,
                               bool has_waited) {
  if (Writes(kind) && !has_waited) {
    return "comes before the wait for the previous kernel";
  }
  const bool is_invariant = kind == AccessKind::kInvariantLoad;
  const uint64_t end = address - address_ + bytes;
  for (uint64_t offset = address - address_; offset < end;) {
    const uint64_t count = std::min(end - offset, 64 - offset % 64);
    const uint64_t mask = ~uint64_t{0} >> (64 - count) << (offset % 64);
    History& history = history_[offset / 64];
    offset += count;
    if (history.launch != launch.number) {
      const uint64_t pending =
          history.launch >= launch.overlaps_from
              ? history.written | history.written_by_overlapping
              : 0;
      history = {.launch = launch.number, .written_by_overlapping = pending};
    }
    if (Writes(kind)) history.written |= mask;
    if (is_invariant) history.assumed_invariant |= mask;
    if (history.written & history.assumed_invariant) {
      return "touches memory that this launch both writes and loads as "
             "invariant";
    }
    // An invariant load can move above the wait.
    if ((is_invariant || !has_waited) &&
        (history.written_by_overlapping & mask)) {
      return "can come before the wait for the kernel that writes this memory";
    }
  }
  return nullptr;
}

uint64_t Memory::Allocate(uint64_t bytes, int device) {
  // The start is in the middle of the window, so that an overrun in either
  // direction is still blamed on this allocation.
  const uint64_t start = kDeviceBase + (on_device_.size() << kWindowBits) +
                         (uint64_t{1} << (kWindowBits - 1)) + kAlignment;
  auto allocation = std::make_unique<Allocation>(start, bytes, device);
  const uint64_t address = allocation->address();
  if (device == Allocation::kHost) {
    on_host_[address] = std::move(allocation);
  } else {
    on_device_.push_back(std::move(allocation));
    live_bytes_ += bytes;
  }
  return address;
}

void Memory::Free(const Allocation& allocation) {
  const uint64_t address = allocation.address();
  if (allocation.device() == Allocation::kHost) {
    on_host_.erase(address);
  } else {
    live_bytes_ -= allocation.bytes();
    on_device_[WindowOf(address)].reset();
  }
}

Allocation* Memory::Nearest(uint64_t address) const {
  if (IsDeviceAddress(address)) {
    const uint64_t window = WindowOf(address);
    return window < on_device_.size() ? on_device_[window].get() : nullptr;
  }
  const auto after = on_host_.upper_bound(address);
  if (after == on_host_.begin()) return nullptr;
  Allocation* before = std::prev(after)->second.get();
  return before->Holds(address, 1) ? before : nullptr;
}

Allocation* Memory::Find(uint64_t address, uint64_t bytes) const {
  Allocation* nearest = Nearest(address);
  return nearest && nearest->Holds(address, bytes) ? nearest : nullptr;
}

Allocation* Memory::FindOn(int device, uint64_t address, uint64_t bytes) const {
  Allocation* found = Find(address, bytes);
  if (!found) return nullptr;
  const int home = found->device();
  return home == device || home == Allocation::kHost ? found : nullptr;
}

std::string Memory::Explain(int device, uint64_t address,
                            uint64_t bytes) const {
  const Allocation* nearest = Nearest(address);
  if (!nearest) {
    return IsDeviceAddress(address) && WindowOf(address) < on_device_.size()
               ? "is in freed memory"
               : absl::StrFormat("is at %#x, which is not device memory",
                                 address);
  }
  if (nearest->Holds(address, bytes)) {
    return absl::StrFormat("is in the memory of device %d, not device %d",
                           nearest->device(), device);
  }
  return absl::StrFormat(
      "is out of bounds, at offset %d of an allocation of %d bytes",
      static_cast<int64_t>(address - nearest->address()), nearest->bytes());
}

absl::StatusOr<std::byte*> Memory::Reach(int device, uint64_t address,
                                         uint64_t bytes) const {
  if (Allocation* allocation = FindOn(device, address, bytes)) {
    return allocation->Data(address, bytes);
  }
  return absl::OutOfRangeError(absl::StrFormat(
      "a range of %d bytes %s", bytes, Explain(device, address, bytes)));
}

}  // namespace sirocco::cuda_double
