// The arithmetic of a warp's mma.m16n8k16, with PTX's layout of fragments.
#pragma once

#include <array>
#include <cstdint>

#include "absl/types/span.h"
#include "symbolic/dtype.h"

namespace sirocco::cuda_double {

// What one thread gives. Each integer holds two halves that are neighbours in
// k.
struct TileFragments {
  std::array<uint32_t, 4> a;
  std::array<uint32_t, 2> b;
  std::array<float, 4> sums;
};

inline std::array<float, 4> SumsOfLane(DType dtype,
                                       absl::Span<const TileFragments> warp,
                                       int lane) {
  const auto half = [dtype](uint32_t pair, int k) {
    const auto bits = static_cast<uint16_t>(pair >> (k % 2 * 16));
    return Scalar::Load(&bits, dtype).ToDouble();
  };
  std::array<float, 4> sums;
  for (int i = 0; i < 4; ++i) {
    const int column = (lane % 4 * 2) + (i % 2);
    double sum = warp[lane].sums[i];
    for (int k = 0; k < 16; ++k) {
      const int member = k % 8 / 2;
      sum += half(warp[(lane / 4 * 4) + member].a[(k / 8 * 2) + (i / 2)], k) *
             half(warp[(column * 4) + member].b[k / 8], k);
    }
    sums[i] = static_cast<float>(sum);
  }
  return sums;
}

}  // namespace sirocco::cuda_double
