#include "kernels/cuda/contraction_tiles.h"

#include <algorithm>
#include <utility>

namespace sirocco::cuda_contraction {
namespace {

// The 16-byte pieces that cover every bank once.
constexpr int kPiecesAcrossBanks = 8;

Access AlignedRun(DType dtype, int lanes) {
  return {.alignment = std::min(lanes * ByteSize(dtype), kWidestAccessBytes)};
}

RunForm TileForm(const Study& study, NodeId operand, const Tile& tile,
                 int threads) {
  const int share = tile.rows * tile.columns / threads;
  const bool is_transposed =
      PrefersAxis(study, operand, tile.row_axis, tile.column_axis);
  return OperandForm(study, operand,
                     is_transposed ? tile.row_axis : tile.column_axis,
                     share & -share);
}

// A run on its way into a tile.
class TileRun {
 public:
  TileRun(LoopFunction& function, const OperandTile& source, Value index,
          const Axes& origin)
      : code_(function.code()),
        source_(source),
        run_(function, source.operand, source.form,
             Locate(function, index, origin)) {}

  void WriteTo(Value shared) {
    const Value run = run_.GetIf(inside_);
    const int piece =
        IsTransposed() ? 1 : std::min(run.lanes, WidestLanes(run.dtype));
    for (int lane = 0; lane < run.lanes; lane += piece) {
      WriteShared(IsTransposed()
                      ? source_.tile.At(shared, row_ + lane, column_)
                      : source_.tile.At(shared, row_, column_ + lane),
                  code_.Slice(run, lane, piece));
    }
  }

 private:
  bool IsTransposed() const {
    return source_.form.axis == source_.tile.row_axis;
  }

  // In a transposed tile, only a sector's worth of threads follow the operand's
  // memory. The rest follow the tile's, and so spread over the banks.
  Axes Locate(LoopFunction& function, Value index, const Axes& origin) {
    const Tile& tile = source_.tile;
    const int lanes = source_.form.lanes;
    if (IsTransposed()) {
      const int along = Tuning::kMaxLanes / lanes;
      const Value rest = code_.DivUnsigned(index, along);
      column_ = code_.ModUnsigned(rest, tile.columns);
      row_ = ((code_.DivUnsigned(rest, tile.columns) * along) +
              code_.ModUnsigned(index, along)) *
             lanes;
    } else {
      row_ = code_.DivUnsigned(index, tile.columns / lanes);
      column_ = code_.ModUnsigned(index, tile.columns / lanes) * lanes;
    }
    Axes axes = origin;
    inside_ = function.True();
    const auto place = [&](int axis, Value step, int size) {
      const Value position = origin[axis] + step;
      inside_ = inside_ & IsInside(function, position, axis, size);
      axes[axis] = Clamp(function, position, axis, size,
                         axis == source_.form.axis ? lanes : 1);
    };
    place(tile.row_axis, row_, tile.rows);
    place(tile.column_axis, column_, tile.columns);
    return axes;
  }

  CodeBuilder& code_;
  const OperandTile& source_;
  Value row_, column_, inside_;
  OperandRun run_;
};

}  // namespace

Value Tile::Swizzle(Value row, DType dtype) const {
  return (row.code->DivUnsigned(row, swizzled_rows) &
          (kPiecesAcrossBanks - 1)) *
         WidestLanes(dtype);
}

Value Tile::At(Value shared, Value row, Value column) const {
  CodeBuilder& code = *shared.code;
  if (swizzled_rows > 0) column = column ^ Swizzle(row, shared.dtype);
  return code.Offset(code.Offset(shared, offset), (row * pitch) + column);
}

OperandTile::OperandTile(const Study& study, NodeId operand, const Tile& tile,
                         int threads)
    : operand(operand),
      tile(tile),
      form(TileForm(study, operand, tile, threads)) {}

Value LoadShared(Value pointer, int lanes) {
  return pointer.code->Load(pointer, lanes, AlignedRun(pointer.dtype, lanes));
}

void WriteShared(Value pointer, Value run) {
  pointer.code->Write(pointer, run, AlignedRun(run.dtype, run.lanes));
}

void LoadTiles(LoopFunction& function, int threads, Value shared,
               absl::Span<const OperandTile* const> tiles, const Axes& origin) {
  const Value thread = function.ThreadIndex();
  const auto start = [&](const OperandTile& source, Value first, int count,
                         std::vector<TileRun>& runs) {
    for (int run = 0; run < count; ++run) {
      runs.emplace_back(function, source, first + (run * threads), origin);
    }
  };
  const auto runs_of = [&](const OperandTile& source) {
    return source.tile.rows * source.tile.columns / source.form.lanes / threads;
  };
  // The tiles that a thread can hold at once share one wait for memory.
  std::vector<TileRun> held;
  std::vector<std::pair<const OperandTile*, int>> looped;
  for (const OperandTile* source : tiles) {
    const int count = runs_of(*source);
    const int most = AffordableRuns(function.kernel(), source->operand,
                                    source->form.lanes, Tuning::kManyLoads);
    if (count <= most) {
      start(*source, thread, count, held);
    } else {
      looped.emplace_back(source, std::min(most, count & -count));
    }
  }
  for (TileRun& run : held) run.WriteTo(shared);
  for (const auto& loop : looped) {
    const OperandTile& source = *loop.first;
    function.code().For(thread, runs_of(source) * threads,
                        loop.second * threads, [&](Value first) {
                          std::vector<TileRun> runs;
                          start(source, first, loop.second, runs);
                          for (TileRun& run : runs) run.WriteTo(shared);
                        });
  }
}

void StoreTile(LoopFunction& function, int threads, Value shared,
               const Tile& tile, const RunForm& form, const Axes& origin) {
  CodeBuilder& code = function.code();
  const int per_row = tile.columns / form.lanes;
  function.AssumeAlignment(form.assumptions);
  code.For(function.ThreadIndex(), tile.rows * per_row, threads, [&](Value i) {
    const Value row = code.DivUnsigned(i, per_row);
    const Value column = code.ModUnsigned(i, per_row) * form.lanes;
    const Value m = origin[tile.row_axis] + row;
    const Value n = origin[tile.column_axis] + column;
    code.If(IsInside(function, m, tile.row_axis, tile.rows) &
                IsInside(function, n, tile.column_axis, tile.columns),
            [&] {
              BodyEmitter body(
                  function.frame(),
                  {With(origin, {{tile.row_axis, m}, {tile.column_axis, n}}),
                   form.axis, form.lanes});
              EmitEpilogue(
                  function, body,
                  LoadShared(tile.At(shared, row, column), form.lanes));
            });
  });
}

}  // namespace sirocco::cuda_contraction
