// The double's device memory and mapped host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace sirocco::cuda_double {

enum class AccessKind : uint8_t { kLoad, kInvariantLoad, kStore, kAtomic };

constexpr bool Writes(AccessKind kind) { return kind >= AccessKind::kStore; }

// Writes a pattern that is NaN in every float type and large in every integer.
void FillWithGarbage(std::byte* data, size_t bytes);

// Launches are numbered from 1. Those from `overlaps_from` on may still be
// running when launch `number` starts.
struct LaunchOrder {
  uint64_t number = 0;
  uint64_t overlaps_from = 0;
};

class Allocation {
 public:
  static constexpr int kHost = -1;

  // Host memory is found at its own address, whatever `address` says.
  Allocation(uint64_t address, uint64_t bytes, int device);

  uint64_t address() const { return address_; }
  uint64_t bytes() const { return bytes_; }
  int device() const { return device_; }
  bool Holds(uint64_t address, uint64_t bytes) const {
    const uint64_t offset = address - address_;
    return offset <= bytes_ && bytes <= bytes_ - offset;
  }

  // Where the host keeps a range that this holds.
  std::byte* Data(uint64_t address, uint64_t bytes);
  // Notes a kernel's access. Returns what is wrong with it, or null.
  const char* Record(uint64_t address, uint64_t bytes, AccessKind kind,
                     const LaunchOrder& launch, bool has_waited);

 private:
  // What one launch did to 64 bytes, with a bit for each.
  struct History {
    uint64_t launch;
    uint64_t written;
    uint64_t assumed_invariant;
    uint64_t written_by_overlapping;
  };
  struct Free {
    void operator()(void* data) const { std::free(data); }
  };

  uint64_t address_;
  uint64_t bytes_;
  int device_;
  // The three below cost nothing where a large allocation is never touched.
  std::unique_ptr<std::byte[], Free> data_;
  std::unique_ptr<History[], Free> history_;
  std::vector<uint8_t> chunk_is_filled_;
};

class Memory {
 public:
  static constexpr uint64_t kMaxBytes = uint64_t{1} << 35;

  static bool IsDeviceAddress(uint64_t address) { return address >> 62 == 1; }

  // Aligned to 256 bytes, which is all that the driver promises.
  uint64_t Allocate(uint64_t bytes, int device);
  void Free(const Allocation& allocation);

  // The live allocation that holds the range, or null.
  Allocation* Find(uint64_t address, uint64_t bytes) const;
  // The same, if `device` can reach it.
  Allocation* FindOn(int device, uint64_t address, uint64_t bytes) const;
  // Why FindOn gave null.
  std::string Explain(int device, uint64_t address, uint64_t bytes) const;
  // FindOn and Data, or an error from Explain.
  absl::StatusOr<std::byte*> Reach(int device, uint64_t address,
                                   uint64_t bytes) const;

  int64_t live_bytes() const { return live_bytes_; }

 private:
  Allocation* Nearest(uint64_t address) const;

  // Each has a window of addresses to itself. Freed ones are null.
  std::vector<std::unique_ptr<Allocation>> on_device_;
  std::map<uint64_t, std::unique_ptr<Allocation>> on_host_;
  int64_t live_bytes_ = 0;
};

}  // namespace sirocco::cuda_double
