#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "kernels/cuda/footprint.h"
#include "kernels/cuda/pointwise.h"
#include "kernels/cuda/tuning.h"

namespace sirocco {
namespace {

// The two sides of a tile: along one the stores are contiguous, and along the
// other the staged loads.
enum Side : uint8_t { kStoreSide, kLoadSide };

struct Transposition {
  std::array<int, 2> axes = {};  // By Side.
  std::array<int, 2> lanes = {1, 1};
  std::vector<CudaAssumptions> alignments;  // By Side.
  std::vector<MemoryAccess> staged;
  std::vector<MemoryAccess> direct;
};

struct TileShape {
  std::array<int, 2> sides = {};  // By Side.
  int threads = 0;

  int area() const { return sides[0] * sides[1]; }
};

std::optional<int> ContiguousAxis(const Kernel& kernel,
                                  const MemoryAccess& access) {
  for (int axis = kernel.rank() - 1; axis >= 0; --axis) {
    if (access.IsContiguousAlong(axis)) return axis;
  }
  return std::nullopt;
}

// A tile is square unless one extent is short.
std::array<int, 2> TileSides(const Kernel& kernel, std::array<int, 2> axes,
                             int area) {
  const auto fit = [&](Side side, int64_t limit) {
    return static_cast<int>(
        std::min(PowerOfTwoAtLeast(kernel.extents[axes[side]].Hint()), limit));
  };
  const int square = 1 << ((std::bit_width<unsigned>(area) - 1) / 2);
  const int store_side = fit(kStoreSide, area / fit(kLoadSide, square));
  return {store_side, fit(kLoadSide, area / store_side)};
}

std::optional<Transposition> FindTransposition(const Kernel& kernel,
                                               const Footprint& footprint) {
  const std::optional<int> store_axis =
      ContiguousAxis(kernel, footprint.accesses().back());
  if (!store_axis) return std::nullopt;
  Transposition found = {.axes = {*store_axis, -1}};
  int staged_bytes = 0;  // Of one point.
  for (const MemoryAccess& access : footprint.accesses()) {
    const std::optional<int> axis = ContiguousAxis(kernel, access);
    // At worst, there is a word of padding for every two elements.
    const int bytes =
        access.element_bytes + std::max(access.element_bytes, 4) / 2;
    const bool fits = (staged_bytes + bytes) * CudaTuning::kSmallTile <=
                      CudaTuning::kTileBytes;
    if (access.is_store() || access.gathered_axes != 0 || !axis || !fits ||
        axis == store_axis || !access.address.UsesAxis(*store_axis) ||
        (!found.staged.empty() && axis != found.axes[kLoadSide])) {
      found.direct.push_back(access);
      continue;
    }
    found.axes[kLoadSide] = *axis;
    found.staged.push_back(access);
    staged_bytes += bytes;
  }
  if (found.staged.empty()) return std::nullopt;
  const auto sides = TileSides(kernel, found.axes, CudaTuning::kSmallTile);
  if (sides[0] * sides[1] < CudaTuning::kLeastTile) return std::nullopt;
  return found;
}

// One word of padding spreads a column over the banks.
int Pitch(const TileShape& shape, int element_bytes) {
  return shape.sides[kLoadSide] + std::max(4 / element_bytes, 1);
}

std::vector<Expr> TileCounts(const Kernel& kernel,
                             const Transposition& transposition,
                             const TileShape& shape) {
  std::vector<Expr> counts = kernel.extents;
  for (const Side side : {kStoreSide, kLoadSide}) {
    Expr& count = counts[transposition.axes[side]];
    count = CeilDiv(count, shape.sides[side]);
  }
  return counts;
}

class TileEmitter {
 public:
  TileEmitter(LoopFunction& function, const Transposition& transposition,
              const TileShape& shape)
      : function_(function),
        code_(function.code()),
        kernel_(function.kernel()),
        transposition_(transposition),
        shape_(shape),
        corner_(function.Split(function.BlockIndex(),
                               TileCounts(kernel_, transposition, shape))) {
    for (const Side side : {kStoreSide, kLoadSide}) {
      Value& position = corner_[transposition.axes[side]];
      position = position * shape.sides[side];
    }
    for (const MemoryAccess& access : transposition.staged) {
      tiles_.push_back(function.SharedArray(
          kernel_.nodes[access.load].dtype,
          shape.sides[kStoreSide] * Pitch(shape, access.element_bytes)));
    }
  }

  void Emit() {
    ForRunsAlong(kLoadSide,
                 [&](auto runs, auto places) { Fill(runs, places); });
    function_.Barrier();
    ForRunsAlong(kStoreSide,
                 [&](auto runs, auto places) { Drain(runs, places); });
  }

 private:
  using Place = std::array<Value, 2>;  // In the tile, by Side.

  Place PlaceOf(Side along, int run) {
    const int lanes = transposition_.lanes[along];
    const int per_line = shape_.sides[along] / lanes;
    const Value thread = function_.ThreadIndex();
    const int start = run * shape_.threads;
    Place place;
    place[along] = ((thread & (per_line - 1)) + (start % per_line)) * lanes;
    place[1 - along] = code_.DivUnsigned(thread, per_line) + (start / per_line);
    return place;
  }

  Value IsInside(const Place& place) {
    Value inside = function_.True();
    for (const Side side : {kStoreSide, kLoadSide}) {
      const int axis = transposition_.axes[side];
      inside =
          inside & function_.Below(corner_[axis] + place[side],
                                   kernel_.extents[axis], shape_.sides[side]);
    }
    return inside;
  }

  // As with RunStart, a run outside the domain repeats the thread's first.
  void ForRunsAlong(
      Side along,
      absl::FunctionRef<void(absl::Span<BodyEmitter>, absl::Span<const Place>)>
          body) {
    const int lanes = transposition_.lanes[along];
    function_.AssumeAlignment(transposition_.alignments[along]);
    const Place first = PlaceOf(along, 0);
    code_.If(IsInside(first), [&] {
      std::vector<BodyEmitter> runs;
      std::vector<Place> places;
      for (int run = 0; run < shape_.area() / lanes / shape_.threads; ++run) {
        Place place = PlaceOf(along, run);
        const Value inside = run == 0 ? function_.True() : IsInside(place);
        Point point = {corner_, transposition_.axes[along], lanes};
        for (const Side side : {kStoreSide, kLoadSide}) {
          place[side] = code_.Select(inside, place[side], first[side]);
          Value& position = point.axes[transposition_.axes[side]];
          position = position + place[side];
        }
        runs.emplace_back(function_.frame(), std::move(point));
        places.push_back(place);
      }
      body(absl::MakeSpan(runs), places);
    });
  }

  Value Slot(size_t tile, const Place& place, int row) {
    const int pitch = Pitch(shape_, transposition_.staged[tile].element_bytes);
    return code_.Offset(code_.Offset(tiles_[tile], place[kStoreSide] * pitch +
                                                       place[kLoadSide]),
                        row * pitch);
  }

  void Fill(absl::Span<BodyEmitter> runs, absl::Span<const Place> places) {
    for (const MemoryAccess& access : transposition_.staged) {
      function_.EmitLoads(runs, {access.load});
    }
    for (size_t tile = 0; tile < tiles_.size(); ++tile) {
      const MemoryAccess& access = transposition_.staged[tile];
      const int run_bytes =
          access.element_bytes * transposition_.lanes[kLoadSide];
      const int alignment =
          std::max(std::min(run_bytes, 4), access.element_bytes);
      for (size_t run = 0; run < runs.size(); ++run) {
        code_.Write(Slot(tile, places[run], 0), runs[run].Emit(access.load),
                    {.alignment = alignment});
      }
    }
  }

  void Drain(absl::Span<BodyEmitter> runs, absl::Span<const Place> places) {
    for (size_t tile = 0; tile < tiles_.size(); ++tile) {
      for (size_t run = 0; run < runs.size(); ++run) {
        std::vector<Value> lanes(transposition_.lanes[kStoreSide]);
        for (int lane = 0; lane < std::ssize(lanes); ++lane) {
          lanes[lane] = code_.Load(Slot(tile, places[run], lane));
        }
        runs[run].Set(transposition_.staged[tile].load, code_.FromLanes(lanes));
      }
    }
    function_.EmitStores(runs, kernel_.stores);
  }

  LoopFunction& function_;
  CodeBuilder& code_;
  const Kernel& kernel_;
  const Transposition& transposition_;
  TileShape shape_;
  std::vector<Value> corner_;
  std::vector<Value> tiles_;
};

TileShape ShapeOfArea(const Kernel& kernel, const Transposition& transposition,
                      int area) {
  TileShape shape = {TileSides(kernel, transposition.axes, area)};
  shape.threads =
      std::min(shape.area() / std::max(transposition.lanes[kStoreSide],
                                       transposition.lanes[kLoadSide]),
               CudaTuning::kBlock);
  return shape;
}

bool FitsSharedMemory(const Transposition& transposition,
                      const TileShape& shape) {
  int bytes = 0;
  for (const MemoryAccess& access : transposition.staged) {
    bytes += shape.sides[kStoreSide] * Pitch(shape, access.element_bytes) *
             access.element_bytes;
  }
  return bytes <= CudaTuning::kTileBytes;
}

}  // namespace

bool HasTransposedOperands(const Kernel& kernel) {
  return FindTransposition(kernel, Footprint(kernel)).has_value();
}

VariantChooser TransposeStrategy(const std::shared_ptr<const Kernel>& kernel,
                                 const CudaMachine& machine,
                                 CudaAssumptions& assumptions) {
  const Footprint footprint(*kernel);
  Transposition transposition = *FindTransposition(*kernel, footprint);
  const auto sides =
      TileSides(*kernel, transposition.axes, CudaTuning::kSmallTile);
  for (const Side side : {kStoreSide, kLoadSide}) {
    const int axis = transposition.axes[side];
    transposition.lanes[side] = footprint.AssumeLanes(
        side == kLoadSide ? transposition.staged : transposition.direct, axis,
        std::min({footprint.WidestLanes(axis), sides[side],
                  CudaTuning::kLeastTile / kWarpSize}),
        /*has_tail=*/false, assumptions);
    transposition.alignments.push_back(assumptions);
    assumptions.WithdrawPromises();
  }
  const TileShape small =
      ShapeOfArea(*kernel, transposition, CudaTuning::kSmallTile);
  const TileShape large =
      ShapeOfArea(*kernel, transposition, CudaTuning::kLargeTile);
  const bool large_fits = FitsSharedMemory(transposition, large) &&
                          footprint.cost() * (large.area() / large.threads) <=
                              CudaTuning::kUnrolledCost;
  return [=](const SizeClass& sizes) {
    const bool is_large =
        sizes.outer / large.area() * large.threads >=
        machine.multiprocessors * CudaTuning::kSaturatingThreads;
    const TileShape shape = is_large && large_fits ? large : small;
    const std::vector<Expr> counts = TileCounts(*kernel, transposition, shape);
    return CudaVariant{
        .label = absl::StrCat("tile", shape.sides[0], "x", shape.sides[1]),
        .kernel = kernel,
        .threads = shape.threads,
        .divisors = counts,
        .emit =
            [transposition, shape](LoopFunction& function, int) {
              TileEmitter(function, transposition, shape).Emit();
            },
        .plan =
            [tiles = Product(counts)](absl::Span<const int64_t> symbols) {
              return CudaLaunchPlan{
                  {CudaGrid{.blocks = {SizeAt(tiles, symbols), 1, 1}}}};
            }};
  };
}

}  // namespace sirocco
