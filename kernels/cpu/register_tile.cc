#include "kernels/cpu/register_tile.h"

#include <llvm-c/Core.h>

#include <algorithm>
#include <optional>

#include "kernels/cpu/bf16_pairs.h"

namespace sirocco {
namespace {

// Past this many rows, a few wasted ones cost less than compiling another tile.
constexpr int64_t kManyRows = 256;

Value AddressBits(Value pointer) {
  CodeBuilder& code = *pointer.code;
  return {.code = &code,
          .ref = LLVMBuildPtrToInt(code.builder(), pointer.ref,
                                   code.Type(DType::kI64), "")};
}

// The widths, in vectors, of the panels that `columns` can be cut into.
std::vector<int> PanelWidths(const Expr& columns, int lanes, int regular,
                             bool one_block) {
  std::vector<int> widths;
  if (!columns.constant()) {
    if (one_block && regular == 2) return {2, 3};
    for (int width = 1; width <= regular; ++width) widths.push_back(width);
    return widths;
  }
  const int64_t total = StepsToCover(*columns.constant(), lanes);
  const int rest = static_cast<int>(total % regular);
  if (total <= regular) return {std::max(static_cast<int>(total), 1)};
  if (rest == 0) return {regular};
  // A tile of one vector has too few sums to hide the latency of an FMA, so a
  // lone vector joins the panel before it.
  if (rest > 1 || !one_block) return {rest, regular};
  if (total == regular + 1) return {regular + 1};
  return {regular, regular + 1};
}

bool NeedsShortTiles(const Expr& rows) {
  const std::optional<int64_t> count = rows.constant();
  if (!count) return true;
  const int64_t rest = *count % TileSet::kRows;
  return *count < kManyRows && rest != 0 && rest <= TileSet::kShortRows;
}

// How many of `count` rows go to tall tiles, so that with short tiles after
// them at most one row is wasted.
Value TallRows(Value count) {
  static_assert(TileSet::kRows == 6 && TileSet::kShortRows == 4);
  CodeBuilder& code = *count.code;
  const Value even = count + (count & 1);
  const Value rest = code.ModUnsigned(even, TileSet::kRows);
  return code.Max(even - code.Select(rest == 2, code.Int(8), rest), 0);
}

// The sums of one tile, in registers.
class Tile {
 public:
  Tile(const PanelProduct& product, Value first_row, int rows, int vectors,
       int lanes)
      : product_(product),
        code_(*first_row.code),
        first_row_(first_row),
        rows_(rows),
        vectors_(vectors),
        lanes_(lanes),
        sums_(rows * vectors) {
    for (int r = 0; r < rows; ++r) {
      // Rows past the end repeat the last one.
      const Value row = code_.Min(first_row + r, product.row_count - 1);
      row_starts_.push_back(code_.Offset(
          product.rows, product.row_offsets
                            ? code_.Load(code_.Offset(product.row_offsets, row))
                            : row * product.row_stride));
    }
    for (Variable& sum : sums_) {
      sum = Variable(AsNumbers(code_.Float(0, product.panel.dtype, lanes)));
    }
  }

  // The processor cannot foresee the jump to the next tile's rows.
  void PrefetchNextRows() const {
    if (product_.row_offsets) return;
    for (const Value start : row_starts_) {
      EmitPrefetch(code_.Offset(start, product_.row_stride * rows_), 1);
    }
  }

  void PrefetchDestinations() const {
    for (const auto& [data, row_offsets] : product_.destinations) {
      const Value offsets = code_.Offset(row_offsets, first_row_);
      for (int r = 0; r < rows_; ++r) {
        const Value row =
            code_.Offset(data, code_.Load(code_.Offset(offsets, r)));
        // The line that a panel starts in came with the panel before it.
        const int line = kCacheLineBytes / ByteSize(data.dtype);
        for (int last = (vectors_ * lanes_) - 1; last >= 0; last -= line) {
          EmitPrefetch(code_.Offset(row, last), 1, /*to_write=*/true);
        }
      }
    }
  }

  // Adds the products at depth `k` + `step`.
  void Accumulate(Value k, int step) const {
    const int width = std::max(product_.panel_stride, vectors_ * lanes_);
    const Value panel = code_.Offset(product_.panel, k * width);
    std::vector<Value> columns(vectors_);
    for (int v = 0; v < vectors_; ++v) {
      columns[v] =
          code_.Load(code_.Offset(panel, step * width + v * lanes_), lanes_);
    }
    Accumulate(k, step, columns);
  }

  void Accumulate(Value k, int step, absl::Span<const Value> columns) const {
    const Value table = product_.depth_offsets;
    const Value turn =
        table ? code_.Load(code_.Offset(code_.Offset(table, k), step))
              : product_.depth_stride * k;
    for (int r = 0; r < rows_; ++r) {
      Value element = code_.Offset(row_starts_[r], turn);
      if (!table) element = code_.Offset(element, product_.depth_stride * step);
      const Value factor = Broadcast(element);
      for (int v = 0; v < vectors_; ++v) {
        const Variable& sum = sums_[r * vectors_ + v];
        sum.Set(product_.pairs != nullptr && product_.rows.dtype == DType::kBF16
                    ? AddPairProducts(*product_.pairs, columns[v], factor,
                                      sum.Get())
                    : code_.MulAdd(AsNumbers(factor), AsNumbers(columns[v]),
                                   sum.Get()));
      }
    }
  }

  void Store() const {
    Value row = product_.sums.At(first_row_, 0);
    for (int r = 0; r < rows_; ++r) {
      for (int v = 0; v < vectors_; ++v) {
        const Value target = code_.Offset(row, v * lanes_);
        Value sum = sums_[r * vectors_ + v].Get();
        if (product_.accumulate) {
          sum = sum + AsNumbers(code_.Load(target, lanes_));
        }
        code_.Write(target, code_.Bitcast(sum, target.dtype));
      }
      row = code_.Offset(row, product_.sums.stride);
    }
  }

 private:
  Value AsNumbers(Value elements) const {
    return product_.pairs != nullptr ? code_.Bitcast(elements, DType::kF32)
                                     : elements;
  }

  Value Broadcast(Value pointer) const {
    const Value element = CodeBuilder::PointerAs(pointer, product_.panel.dtype);
    return code_.Splat(
        code_.Load(element, 1, {.alignment = ByteSize(pointer.dtype)}), lanes_);
  }

  const PanelProduct& product_;
  CodeBuilder& code_;
  Value first_row_;
  int rows_;
  int vectors_;
  int lanes_;
  std::vector<Value> row_starts_;
  std::vector<Variable> sums_;
};

}  // namespace

void EmitPrefetch(Value pointer, int level, bool to_write) {
  CodeBuilder& code = *pointer.code;
  const Value write = code.Int(to_write ? 1 : 0, DType::kI32);
  const Value locality = code.Int(4 - level, DType::kI32);
  const Value data = code.Int(1, DType::kI32);
  code.Call("llvm.prefetch.p0", {pointer, write, locality, data});
}

Prefetcher::Prefetcher(const Matrix& matrix, Value rows, Value columns,
                       Value steps) {
  CodeBuilder& code = *rows.code;
  const int element_bytes = ByteSize(matrix.data.dtype);
  const Value skew = AddressBits(matrix.data) & (kCacheLineBytes - 1);
  const Value row_bytes =
      RoundUpTo(code.Max(columns, 1) * element_bytes + skew, kCacheLineBytes);
  start_ = code.Offset(CodeBuilder::PointerAs(matrix.data, DType::kU8), -skew);
  position_step_ = code.Min(StepsToCover(rows * row_bytes, code.Max(steps, 1)),
                            kCacheLineBytes);
  row_step_ = StepsToCover(position_step_ << 32, row_bytes);
  gap_ = matrix.stride * element_bytes - row_bytes;
  position_ = Variable(code.Int(0));
  row_ = Variable(code.Int(0));
}

void Prefetcher::Step() const {
  const Value position = position_.Get();
  const Value row = row_.Get();
  EmitPrefetch(start_.code->Offset(start_, position + (row >> 32) * gap_));
  position_.Set(position + position_step_);
  row_.Set(row + row_step_);
}

int TileSet::PanelWidth(const CpuMachine& machine, DType dtype) {
  // Each vector of width takes a register per row and one for the panel.
  return (machine.vector_registers - 1) / (kRows + 1) * machine.Lanes(dtype);
}

TileSet::TileSet(const CpuMachine& machine, DType dtype, const Expr& rows,
                 const Expr& columns, bool one_block)
    : lanes_(machine.Lanes(dtype)),
      vectors_(PanelWidth(machine, dtype) / lanes_),
      unroll_(vectors_ > 2 ? 2 : 4),
      widths_(PanelWidths(columns, lanes_, vectors_, one_block)),
      short_tiles_(NeedsShortTiles(rows)) {}

Value TileSet::Turns(Value products) const {
  return products.code->DivUnsigned(products, ProductsPerTurn());
}

int TileSet::PrefetchesPerTurn(int64_t rows, int element_bytes) const {
  constexpr int kMostPrefetches = 4;
  const int64_t bytes =
      ProductsPerTurn() * element_bytes / std::max<int64_t>(rows, kRows);
  return static_cast<int>(std::clamp<int64_t>(
      StepsToCover(bytes, kCacheLineBytes), 1, kMostPrefetches));
}

void TileSet::ForEachPanel(
    Value columns,
    absl::FunctionRef<void(Value start, Value width)> body) const {
  CodeBuilder& code = *columns.code;
  const int widest = widths_.back() * lanes_;
  if (widths_.size() == 1) {
    code.For(code.Int(0), columns, widest,
             [&](Value start) { body(start, code.Int(widest)); });
    return;
  }
  const Value padded = RoundUpTo(columns, lanes_);
  const Variable next(code.Int(0));
  code.While([&] { return next.Get() < padded; },
             [&] {
               const Value start = next.Get();
               const Value rest = padded - start;
               const Value width =
                   code.Select(rest <= widest, code.Max(rest, least_width()),
                               code.Int(panel_width()));
               body(start, width);
               next.Set(start + width);
             });
}

void TileSet::Multiply(const PanelProduct& product) const {
  if (widths_.size() == 1) {
    MultiplyAtWidth(product, widths_.front());
    return;
  }
  for (const int vectors : widths_) {
    product.width.code->If(product.width == vectors * lanes_,
                           [&] { MultiplyAtWidth(product, vectors); });
  }
}

void TileSet::FillAndMultiply(const PanelProduct& product,
                              PanelSource source) const {
  CodeBuilder& code = *product.rows.code;
  const Tile tile(product, code.Int(0), kRows, vectors_, lanes_);
  tile.PrefetchDestinations();
  tile.PrefetchNextRows();
  const Matrix panel{product.panel, code.Int(panel_width())};
  code.For(code.Int(0), product.depth, 1, [&](Value k) {
    std::vector<Value> columns(vectors_);
    for (int v = 0; v < vectors_; ++v) columns[v] = source(k, v * lanes_);
    for (int v = 0; v < vectors_; ++v) {
      code.Write(panel.At(k, v * lanes_), columns[v]);
    }
    tile.Accumulate(k, 0, columns);
  });
  tile.Store();
}

void TileSet::MultiplyAtWidth(const PanelProduct& product, int vectors) const {
  CodeBuilder& code = *product.rows.code;
  const auto emit_tiles = [&](Value begin, Value end, int rows) {
    code.For(begin, end, rows,
             [&](Value row) { EmitTile(product, row, rows, vectors); });
  };
  const Value first = product.first_row ? product.first_row : code.Int(0);
  if (vectors > vectors_) {
    emit_tiles(first, product.row_count, kShortRows);
  } else if (short_tiles_ && vectors > 1) {
    const Value tall = first + TallRows(code.Max(product.row_count - first, 0));
    emit_tiles(first, tall, kRows);
    emit_tiles(tall, product.row_count, kShortRows);
  } else {
    emit_tiles(first, product.row_count, kRows);
  }
}

void TileSet::EmitTile(const PanelProduct& product, Value first_row, int rows,
                       int vectors) const {
  CodeBuilder& code = *first_row.code;
  const Tile tile(product, first_row, rows, vectors, lanes_);
  tile.PrefetchDestinations();
  // Unrolled, a short tile with tables leads LLVM to spill its factors.
  const bool unrolled = product.prefetcher != nullptr &&
                        (rows == kRows || !product.depth_offsets);
  Value done = code.Int(0);
  if (unrolled) {
    tile.PrefetchNextRows();
    done = product.depth & -unroll_;
    code.For(code.Int(0), done, unroll_, [&](Value k) {
      for (int i = 0; i < product.prefetches; ++i) product.prefetcher->Step();
      for (int step = 0; step < unroll_; ++step) tile.Accumulate(k, step);
    });
  }
  if (!unrolled || product.depth_multiple % unroll_ != 0) {
    code.For(done, product.depth, 1, [&](Value k) { tile.Accumulate(k, 0); });
  }
  tile.Store();
}

}  // namespace sirocco
