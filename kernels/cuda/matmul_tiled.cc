// A block multiplies square tiles through shared memory, and each of its
// threads keeps a smaller square of sums.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/contraction_tiles.h"
#include "kernels/cuda/matmul.h"

namespace sirocco::cuda_contraction {
namespace {

constexpr int kThreadsPerSide = 16;
constexpr int kThreads = kThreadsPerSide * kThreadsPerSide;
constexpr int kSmallSide = 32;
constexpr int kLargeSide = 64;
constexpr int kOperandTileBytes = 8 << 10;
constexpr int kUnrolledDepth = 8;

struct TiledShape {
  OperandTile a;  // Both have a row for each k.
  OperandTile b;
  Tile result;  // Takes their place.
  RunForm epilogue;

  std::vector<TiledAxis> axes() const {
    return {{result.row_axis, result.rows},
            {result.column_axis, result.columns}};
  }
};

TiledShape ChooseShape(const Study& study, int side) {
  const Kernel& kernel = *study.kernel;
  const DType dtype = SumType(kernel);
  const auto depth = static_cast<int>(std::clamp<int64_t>(
      PowerOfTwoAtLeast(kernel.InnerCount().Hint()), kUnrolledDepth,
      kOperandTileBytes / ByteSize(dtype) / side));
  const int pitch = side + WidestLanes(dtype);
  const Tile a = {kernel.k_axis(), kernel.m_axis(), depth, side, pitch};
  const Tile b = {kernel.k_axis(), kernel.n_axis(), depth, side,
                  pitch,           a.end()};
  return {{study, OperandOf(kernel, 0), a, kThreads},
          {study, OperandOf(kernel, 1), b, kThreads},
          {kernel.m_axis(), kernel.n_axis(), side, side, side},
          EpilogueForm(study, WidestLanes(dtype))};
}

void EmitTiled(LoopFunction& function, const TiledShape& shape) {
  CodeBuilder& code = function.code();
  const Kernel& kernel = function.kernel();
  const int side = shape.result.rows / kThreadsPerSide;
  const int depth = shape.a.tile.rows;
  const Value shared = function.SharedArray(
      SumType(kernel), std::max(shape.b.tile.end(), shape.result.end()));
  const Axes origin = TileOrigin(function, function.BlockIndex(), shape.axes());
  const Value thread = function.ThreadIndex();
  const Value row = code.DivUnsigned(thread, kThreadsPerSide) * side;
  const Value column = code.ModUnsigned(thread, kThreadsPerSide) * side;
  std::vector<Variable> sums;
  sums.reserve(side);
  for (int i = 0; i < side; ++i) {
    sums.emplace_back(code.Float(0, shared.dtype, side));
  }
  const auto multiply = [&](Value first) {
    for (int k = 0; k < kUnrolledDepth; ++k) {
      const Value a = LoadShared(shape.a.tile.At(shared, first + k, row), side);
      const Value b =
          LoadShared(shape.b.tile.At(shared, first + k, column), side);
      for (int i = 0; i < side; ++i) {
        sums[i].Set(code.MulAdd(b, code.Lane(a, i), sums[i].Get()));
      }
    }
  };
  code.For(function.Index(0), function.frame().Emit(kernel.InnerCount()), depth,
           [&](Value k) {
             LoadTiles(function, kThreads, shared, {&shape.a, &shape.b},
                       With(origin, {{kernel.k_axis(), k}}));
             function.Barrier();
             code.For(function.Index(0), depth, kUnrolledDepth, multiply);
             function.Barrier();
           });
  for (int i = 0; i < side; ++i) {
    WriteShared(shape.result.At(shared, row + i, column), sums[i].Get());
  }
  function.Barrier();
  StoreTile(function, kThreads, shared, shape.result, shape.epilogue, origin);
}

Method MakeMethod(const Study& study, int side) {
  const TiledShape shape = ChooseShape(study, side);
  const Kernel& kernel = *study.kernel;
  const Expr shorter =
      Min(kernel.extents[kernel.m_axis()], kernel.extents[kernel.n_axis()]);
  return {{shape.a.form, shape.b.form, shape.epilogue},
          {{absl::StrCat("tiles", side), kThreads, 0,
            [shape](LoopFunction& function) { EmitTiled(function, shape); }}},
          [side, shorter, tiles = TileCount(kernel, shape.axes()),
           machine = study.machine](
              const CudaLaunchFacts& facts) -> std::optional<CudaLaunchPlan> {
            const int64_t blocks = SizeAt(tiles, facts.symbols);
            if (side == kLargeSide &&
                (blocks < machine.multiprocessors ||
                 SizeAt(shorter, facts.symbols) <= kSmallSide)) {
              return std::nullopt;
            }
            return CudaLaunchPlan{{CudaGrid{.blocks = {blocks, 1, 1}}}};
          }};
}

}  // namespace

std::vector<Method> TiledMatmulMethods(const Study& study) {
  return {MakeMethod(study, kLargeSide), MakeMethod(study, kSmallSide)};
}

}  // namespace sirocco::cuda_contraction
