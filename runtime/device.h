// What the executor needs from a kind of processor.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/kernel.h"
#include "compiler/target.h"
#include "runtime/host.h"

namespace sirocco {

class LaunchObserver;

inline constexpr int64_t kArenaAlignment = 256;

// A kernel's machine code, which lives as long as this object.
class DeviceKernel {
 public:
  virtual ~DeviceKernel() = default;

  bool from_disk = false;  // The disk cache had it, so nothing was compiled.
};

// One step of a plan, at known sizes.
struct Launch {
  std::shared_ptr<const DeviceKernel> kernel;
  std::vector<int> buffers;  // Positions in the call's table of pointers.
  std::vector<int64_t> symbols;
  // The error for a failed kCheck node. It owns all that it needs.
  std::function<absl::Status(int fault, int64_t culprit)> describe_fault;
  // For each buffer, a number that it shares with all that it may overlap. A
  // device may run launches side by side if these allow it.
  struct Access {
    int memory;
    bool writes;
  };
  std::vector<Access> accesses;
};

// Consecutive launches on one device, prepared for one set of sizes. Many
// threads may run it at once.
class Segment {
 public:
  virtual ~Segment() = default;
};

// One call's use of a device. Destroying it gives the arena back.
class DeviceCall {
 public:
  virtual ~DeviceCall() = default;

  // Aligned to kArenaAlignment, and this call's alone.
  virtual void* arena() = 0;
  // A GPU only queues the work, and reports a fault from a later call.
  virtual absl::Status Run(const Segment& segment,
                           absl::Span<void* const> pointers) = 0;
  // As Run, and with the same results, but one launch at a time. A device that
  // cannot tell its launches apart shows none.
  virtual absl::Status RunObserved(const Segment& segment,
                                   absl::Span<void* const> pointers,
                                   LaunchObserver& /*observer*/) {
    return Run(segment, pointers);
  }
  // Copies between this device and memory at `from` or `to`, in order with the
  // launches. CPU memory is free for other use on return.
  virtual absl::Status Copy(void* to, DeviceId to_device, const void* from,
                            DeviceId from_device, int64_t bytes) = 0;
};

// Every method is safe to call from many threads.
class Device {
 public:
  virtual ~Device() = default;

  virtual const Target& target() const = 0;
  // The code serves every value of the kernel's symbols. `name` is an
  // identifier, for profilers.
  virtual absl::StatusOr<std::shared_ptr<const DeviceKernel>> Compile(
      const Kernel& kernel, const std::string& name) = 0;
  // The kernel's assembly or PTX. It needs no such device in the machine.
  virtual absl::StatusOr<std::string> Code(const Kernel& kernel,
                                           const std::string& name) = 0;

  // `in_arena[i]` says whether pointer i lies at a fixed place in the arena.
  // The others are inputs and outputs, which may move between calls.
  virtual absl::StatusOr<std::unique_ptr<Segment>> Prepare(
      std::vector<Launch> launches, const std::vector<bool>& in_arena) = 0;
  virtual absl::StatusOr<std::unique_ptr<DeviceCall>> Begin(
      Host& host, int64_t arena_bytes) = 0;
  // A GPU's memory, for hosts that bring no allocator. It may outlive the
  // device, and dropping it waits for the work that is queued.
  virtual absl::StatusOr<std::shared_ptr<void>> Allocate(int64_t /*bytes*/) {
    return absl::InternalError("the CPU's tensors come from the heap");
  }
  // Frees idle arenas and scratch. Called when a program is dropped.
  virtual void Trim() = 0;
};

}  // namespace sirocco
