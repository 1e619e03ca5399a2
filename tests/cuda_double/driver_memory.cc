// Allocations and copies.
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "symbolic/status.h"
#include "tests/cuda_double/driver.h"

namespace sirocco::cuda_double {
namespace {

uint64_t AddressOf(const void* pointer) {
  return reinterpret_cast<uint64_t>(pointer);
}

// A copy can reach every device, and memory that the driver knows nothing of.
absl::StatusOr<std::byte*> ReachForCopy(const Memory& memory, uint64_t address,
                                        size_t bytes, bool is_known) {
  if (!is_known) return reinterpret_cast<std::byte*>(address);
  if (Allocation* allocation = memory.Find(address, bytes)) {
    return allocation->Data(address, bytes);
  }
  return absl::OutOfRangeError("a graph ran a copy that touches freed memory");
}

}  // namespace

CUresult Driver::Allocate(size_t bytes, int device, uint64_t& address) {
  SIROCCO_RETURN_IF_CUDA_ERROR(CheckAllowedDuringCapture());
  if (bytes == 0) return Breach(CUDA_ERROR_INVALID_VALUE, "the size is 0");
  if (bytes > Memory::kMaxBytes ||
      (device != Allocation::kHost &&
       std::cmp_greater(memory_.live_bytes() + bytes, options_.memory_bytes))) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  address = memory_.Allocate(bytes, device);
  ++counters_.allocations;
  counters_.live_bytes = memory_.live_bytes();
  return CUDA_SUCCESS;
}

CUresult Driver::Free(uint64_t address, bool on_host) {
  SIROCCO_RETURN_IF_CUDA_ERROR(CheckAllowedDuringCapture());
  if (address == 0) return CUDA_SUCCESS;
  const Allocation* allocation = memory_.Find(address, 0);
  if (!allocation || allocation->address() != address ||
      on_host != (allocation->device() == Allocation::kHost)) {
    return Breach(CUDA_ERROR_INVALID_VALUE,
                  "no live allocation of this kind starts at the address");
  }
  memory_.Free(*allocation);
  counters_.live_bytes = memory_.live_bytes();
  return CUDA_SUCCESS;
}

CUresult Driver::MemAlloc(CUdeviceptr* address, size_t bytes) {
  uint64_t start = 0;
  SIROCCO_RETURN_IF_CUDA_ERROR(Allocate(bytes, CurrentDevice(), start));
  *address = start;
  return CUDA_SUCCESS;
}

CUresult Driver::MemFree(CUdeviceptr address) {
  return Free(address, /*on_host=*/false);
}

// With unified addressing, all of it is mapped and portable.
CUresult Driver::MemHostAlloc(void** pointer, size_t bytes,
                              unsigned /*flags*/) {
  uint64_t start = 0;
  SIROCCO_RETURN_IF_CUDA_ERROR(Allocate(bytes, Allocation::kHost, start));
  *pointer = reinterpret_cast<void*>(start);
  return CUDA_SUCCESS;
}

CUresult Driver::MemHostGetDevicePointer(CUdeviceptr* address, void* pointer,
                                         unsigned flags) {
  if (flags != 0) return Breach(CUDA_ERROR_INVALID_VALUE, "it takes no flags");
  // Asking about pageable memory breaks no rule.
  if (!memory_.FindOn(Allocation::kHost, AddressOf(pointer), 1)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  *address = AddressOf(pointer);
  return CUDA_SUCCESS;
}

CUresult Driver::MemFreeHost(void* pointer) {
  return Free(AddressOf(pointer), /*on_host=*/true);
}

CUresult Driver::CheckRange(uint64_t address, size_t bytes) {
  if (bytes == 0 || memory_.Find(address, bytes)) return CUDA_SUCCESS;
  return Breach(CUDA_ERROR_INVALID_VALUE,
                absl::StrCat("a range of ", bytes, " bytes ",
                             memory_.Explain(CurrentDevice(), address, bytes)));
}

CUresult Driver::CheckHostRange(const void* pointer, size_t bytes,
                                CUstream stream) {
  if (Memory::IsDeviceAddress(AddressOf(pointer))) {
    return Breach(CUDA_ERROR_INVALID_VALUE,
                  "the host's side of the copy is device memory");
  }
  if (memory_.Find(AddressOf(pointer), 1)) {
    return CheckRange(AddressOf(pointer), bytes);
  }
  Stream* found = nullptr;
  SIROCCO_RETURN_IF_CUDA_ERROR(FindStream(stream, found));
  if (!found->capture) return CUDA_SUCCESS;
  return Invalidate(*found->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                    "a captured copy needs pinned host memory");
}

CUresult Driver::Copy(uint64_t to, uint64_t from, size_t bytes,
                      CUstream stream) {
  if (bytes == 0) return CUDA_SUCCESS;
  if (to < from + bytes && from < to + bytes) {
    return Breach(CUDA_ERROR_INVALID_VALUE, "the two ranges overlap");
  }
  const bool knows_to = memory_.Find(to, bytes);
  const bool knows_from = memory_.Find(from, bytes);
  return SubmitTask(stream, [=, this]() -> absl::Status {
    SIROCCO_ASSIGN_OR_RETURN(std::byte * target,
                             ReachForCopy(memory_, to, bytes, knows_to));
    SIROCCO_ASSIGN_OR_RETURN(const std::byte* source,
                             ReachForCopy(memory_, from, bytes, knows_from));
    std::memcpy(target, source, bytes);
    return absl::OkStatus();
  });
}

CUresult Driver::Fill(CUdeviceptr to, uint32_t value, size_t unit, size_t count,
                      CUstream stream) {
  if (to % unit != 0) {
    return Breach(CUDA_ERROR_INVALID_VALUE, "the address is misaligned");
  }
  SIROCCO_RETURN_IF_CUDA_ERROR(CheckRange(to, unit * count));
  return SubmitTask(stream, [=, this]() -> absl::Status {
    SIROCCO_ASSIGN_OR_RETURN(std::byte * target,
                             ReachForCopy(memory_, to, unit * count, true));
    for (size_t i = 0; i < count; ++i)
      std::memcpy(target + i * unit, &value, unit);
    return absl::OkStatus();
  });
}

CUresult Driver::MemsetD8Async(CUdeviceptr to, unsigned char value,
                               size_t count, CUstream stream) {
  return Fill(to, value, sizeof(value), count, stream);
}

CUresult Driver::MemsetD32Async(CUdeviceptr to, unsigned value, size_t count,
                                CUstream stream) {
  return Fill(to, value, sizeof(value), count, stream);
}

CUresult Driver::MemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes,
                                 CUstream stream) {
  SIROCCO_RETURN_IF_CUDA_ERROR(CheckRange(to, bytes));
  SIROCCO_RETURN_IF_CUDA_ERROR(CheckHostRange(from, bytes, stream));
  return Copy(to, AddressOf(from), bytes, stream);
}

CUresult Driver::MemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes,
                                 CUstream stream) {
  SIROCCO_RETURN_IF_CUDA_ERROR(CheckHostRange(to, bytes, stream));
  SIROCCO_RETURN_IF_CUDA_ERROR(CheckRange(from, bytes));
  return Copy(AddressOf(to), from, bytes, stream);
}

CUresult Driver::MemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                                 CUstream stream) {
  SIROCCO_RETURN_IF_CUDA_ERROR(CheckRange(to, bytes));
  SIROCCO_RETURN_IF_CUDA_ERROR(CheckRange(from, bytes));
  return Copy(to, from, bytes, stream);
}

CUresult Driver::MemcpyPeerAsync(CUdeviceptr to, CUcontext to_context,
                                 CUdeviceptr from, CUcontext from_context,
                                 size_t bytes, CUstream stream) {
  for (const auto& [address, context] :
       {std::pair(to, to_context), std::pair(from, from_context)}) {
    const Allocation* allocation = memory_.Find(address, bytes);
    if (allocation && (allocation->device() == Allocation::kHost ||
                       contexts_[allocation->device()].handle != context)) {
      return Breach(CUDA_ERROR_INVALID_VALUE,
                    "an address does not belong to its context");
    }
  }
  return MemcpyDtoDAsync(to, from, bytes, stream);
}

}  // namespace sirocco::cuda_double
