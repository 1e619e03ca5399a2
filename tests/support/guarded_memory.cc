#include "tests/support/guarded_memory.h"

#include <sys/mman.h>

#include <array>
#include <cstring>
#include <new>

namespace sirocco {
namespace {

constexpr int64_t kPage = 4096;
constexpr unsigned char kGarbage = 0xF5;

int64_t RoundUp(int64_t value, int64_t unit) {
  return (value + unit - 1) / unit * unit;
}

// `bytes` is less than a page.
bool IsGarbage(const std::byte* data, int64_t bytes) {
  static constexpr auto kGarbagePage = [] {
    std::array<unsigned char, kPage> page = {};
    page.fill(kGarbage);
    return page;
  }();
  return std::memcmp(data, kGarbagePage.data(), bytes) == 0;
}

}  // namespace

std::byte* MapGuarded(int64_t bytes, GuardedEnd end, int64_t alignment) {
  const int64_t usable = RoundUp(bytes, kPage);
  void* const mapping = mmap(nullptr, usable + 2 * kPage, PROT_NONE,
                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  std::byte* const first = static_cast<std::byte*>(mapping) + kPage;
  mprotect(first, usable, PROT_READ | PROT_WRITE);
  std::memset(first, kGarbage, usable);
  if (end == GuardedEnd::kFront) return first;
  return first + usable - RoundUp(bytes, alignment);
}

bool UnmapGuarded(std::byte* block, int64_t bytes) {
  const int64_t usable = RoundUp(bytes, kPage);
  const int64_t before = reinterpret_cast<intptr_t>(block) % kPage;
  std::byte* const first = block - before;
  const bool is_intact = IsGarbage(first, before) &&
                         IsGarbage(block + bytes, usable - before - bytes);
  munmap(first - kPage, usable + 2 * kPage);
  return is_intact;
}

}  // namespace sirocco
