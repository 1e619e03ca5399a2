// How a product on the matrix units is cut into blocks, and those into warps.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "kernels/cuda/matrix_units.h"

namespace sirocco::cuda_contraction {

struct UnitTile {
  static constexpr int kSharedFloats = (48 << 10) / sizeof(float);

  int rows;
  int columns;
  int bands;   // Of rows, each with warps of its own.
  int shares;  // The warps among which a band shares k.
  int runs;    // Along k, for one warp in one step.

  int threads() const { return bands * shares * kWarpSize; }
  int band_rows() const { return rows / bands; }
  int warp_depth() const { return runs * kUnitDepth; }
  int64_t step() const { return int64_t{shares} * warp_depth(); }
  // Of the sums in shared memory. An odd count of units avoids bank conflicts.
  constexpr int pitch() const {
    return ((columns / kUnitColumns) | 1) * kUnitColumns;
  }
  int epilogue_lanes() const {
    return static_cast<int>(std::clamp<int64_t>(
        PowerOfTwoAtLeast(rows * columns / threads()), 2, kUnitRun));
  }
  std::vector<TiledAxis> axes(const Kernel& kernel) const {
    return {{kernel.m_axis(), rows}, {kernel.n_axis(), columns}};
  }
};

inline constexpr std::array<UnitTile, 7> kUnitTiles = {{{16, 16, 1, 16, 4},
                                                        {16, 32, 1, 8, 3},
                                                        {32, 24, 1, 8, 3},
                                                        {32, 32, 1, 8, 2},
                                                        {32, 32, 1, 4, 2},
                                                        {64, 24, 1, 4, 3},
                                                        {64, 32, 2, 2, 2}}};

static_assert(std::ranges::all_of(kUnitTiles, [](const UnitTile& tile) {
  return tile.shares * tile.rows * tile.pitch() <= UnitTile::kSharedFloats;
}));

// The quickest tile at these sizes, or none if the library is quicker.
const UnitTile* ChooseUnitTile(const Kernel& kernel, const CudaMachine& machine,
                               Symbols symbols);

}  // namespace sirocco::cuda_contraction
