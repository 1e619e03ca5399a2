// Memory between two pages that fault on any access.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sirocco {

// The end of a block that touches its guard page.
enum class GuardedEnd : uint8_t { kFront, kBack };

// The block starts as garbage. Its back is as near its guard as `alignment`
// lets it be.
std::byte* MapGuarded(int64_t bytes, GuardedEnd end, int64_t alignment);
// Says whether the garbage between the block and its guards was left alone.
bool UnmapGuarded(std::byte* block, int64_t bytes);

}  // namespace sirocco
