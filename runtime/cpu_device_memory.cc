#include "runtime/cpu_device_memory.h"

#include <malloc.h>
#include <sys/mman.h>

#include "absl/strings/str_format.h"

namespace sirocco {
namespace {

constexpr int64_t kPageBytes = 4 << 10;
constexpr int64_t kHugePageBytes = 2 << 20;
constexpr int64_t kLargeBytes = 16 << 20;
constexpr int64_t kAddressSpaceBytes = int64_t{1} << 56;

// Maps `bytes` at a multiple of `alignment`, or gives null.
std::byte* MapAligned(int64_t bytes, int64_t alignment) {
  const int64_t slack = alignment - kPageBytes;
  void* const mapped = mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const int64_t before = -reinterpret_cast<intptr_t>(mapped) & (alignment - 1);
  std::byte* const start = static_cast<std::byte*>(mapped) + before;
  if (before > 0) munmap(mapped, before);
  if (before < slack) munmap(start + bytes, slack - before);
  return start;
}

absl::Status OutOfMemory(int64_t bytes) {
  return absl::ResourceExhaustedError(absl::StrFormat(
      "out of memory on the CPU: the call needs %d bytes to work in", bytes));
}

}  // namespace

absl::Status PageBlock::Grow(int64_t bytes) {
  if (bytes > kAddressSpaceBytes) return OutOfMemory(bytes);
  // Headroom for a block that grows again and again, as a sequence does.
  const int64_t wanted = capacity_ > 0 ? bytes + bytes / 8 : bytes;
  Free();
  // Such a block replaces the temporaries of the call that was recorded, which
  // malloc would keep resident.
  if (wanted >= kLargeBytes) malloc_trim(0);
  const bool huge =
      pages_ == Pages::kHugeIfLarge && wanted >= kHugePageBytes / 2;
  const int64_t page = huge ? kHugePageBytes : kPageBytes;
  const int64_t capacity = (wanted + page - 1) / page * page;
  data_ = MapAligned(capacity, page);
  if (data_ == nullptr) return OutOfMemory(bytes);
  capacity_ = capacity;
  if (huge) madvise(data_, capacity_, MADV_HUGEPAGE);
  return absl::OkStatus();
}

void PageBlock::Free() {
  if (data_ != nullptr) munmap(data_, capacity_);
  data_ = nullptr;
  capacity_ = 0;
}

}  // namespace sirocco
