#include "kernels/cuda/unit_tile.h"

#include "kernels/cuda/contraction_staging.h"

namespace sirocco::cuda_contraction {
namespace {

double Microseconds(const UnitTile& tile, int64_t waves, int64_t depth) {
  const int64_t loaded = 2 * std::max(depth, tile.step()) *
                         (tile.rows + (tile.bands * tile.columns));
  const int sums = tile.shares * tile.rows * tile.columns;
  const double block =
      (static_cast<double>(loaded) / Tuning::kUnitBytesPerMicrosecond) +
      (sums / Tuning::kUnitSumsPerMicrosecond);
  return (static_cast<double>(waves) * block) +
         (static_cast<double>(DivideRoundingUp(depth, tile.step())) *
          Tuning::kUnitStepMicroseconds);
}

}  // namespace

const UnitTile* ChooseUnitTile(const Kernel& kernel, const CudaMachine& machine,
                               Symbols symbols) {
  const int64_t depth = SizeAt(kernel.InnerCount(), symbols);
  if (depth < kUnitDepth || depth % kUnitRun != 0) return nullptr;
  const UnitTile* best = nullptr;
  double least = LoadedArray(kernel, OperandOf(kernel, 0))
                     ? Tuning::kUnitMicroseconds
                     : Tuning::kUnitWindowMicroseconds;
  for (const UnitTile& tile : kUnitTiles) {
    const int64_t blocks =
        SizeAt(TileCount(kernel, tile.axes(kernel)), symbols);
    const double time = Microseconds(
        tile, DivideRoundingUp(blocks, machine.multiprocessors), depth);
    if (time >= least) continue;
    least = time;
    best = &tile;
  }
  return best;
}

}  // namespace sirocco::cuda_contraction
