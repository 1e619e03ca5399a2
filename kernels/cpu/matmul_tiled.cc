// A matmul of register tiles. A task keeps a block of `a` in L2 and passes thin
// slices of `b` over it, prefetching each slice during the one before. So `b`,
// usually weights, comes from memory once and no copy of it is kept.
#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/cpu/cpu_function.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/matmul_operands.h"
#include "kernels/cpu/matmul_tasks.h"
#include "kernels/cpu/register_tile.h"

namespace sirocco {
namespace {

enum Parameter : uint8_t {
  kDepthBlock,
  kSumsStride,
  kSumsSize,
  kPackedA,
  kPackedB,
  kSums,
  kSpare,
  kRowOffsets,
  kDepthOffsets,
  kStoreOffsets,  // And on, for each of TiledMatmul::prefetched.
};

constexpr int64_t kDepthGranule = 16;
// A longer chain of additions would round more than a BLAS does.
constexpr int64_t kDepthLimit = 384;
constexpr int64_t kShallowDepth = 256;

bool IsShallow(const Kernel& kernel) {
  const int64_t depth = kernel.InnerCount().constant().value_or(0);
  return 0 < depth && depth <= kShallowDepth;
}

// Whether a narrow column of the result stays within a few pages.
bool HasShortRows(const Kernel& kernel) {
  constexpr int64_t kMostColumns = 1024;
  return kernel.extents[kernel.n_axis()].Hint() <= kMostColumns;
}

// Whether copying `b` into panels takes a share of the time worth hiding.
bool PackingShows(const Kernel& kernel, const CpuMachine& machine) {
  constexpr int64_t kMostRows = 128;
  const Node& dot = kernel.nodes[kernel.Find(Node::kDot)];
  return kernel.extents[kernel.m_axis()].Hint() <= kMostRows &&
         kernel.extents[kernel.n_axis()].Hint() >=
             TileSet::PanelWidth(machine, dot.dtype) &&
         OperandCost(kernel, dot.operands[1]) == 0;
}

// Whether the rows of `a` fall into so few sets of the caches that a copy pays.
bool RowsCollide(const Kernel& kernel, NodeId a) {
  constexpr int64_t kHalfPageBytes = 2048;
  constexpr int64_t kFewestColumns = 512;
  const Node& load = kernel.nodes[a];
  const int64_t stride = load.expr.Stride(kernel.m_axis()).value_or(1).Hint();
  return stride * ByteSize(load.dtype) % kHalfPageBytes == 0 &&
         kernel.extents[kernel.n_axis()].Hint() >= kFewestColumns;
}

// The first few stores that run along n.
std::vector<Store> StoresAlongN(const Kernel& kernel) {
  constexpr size_t kMostStores = 2;
  std::vector<Store> stores;
  for (const Store& store : kernel.stores) {
    if (stores.size() < kMostStores &&
        store.address.Stride(kernel.n_axis()) == Expr(1)) {
      stores.push_back(store);
    }
  }
  return stores;
}

// What is settled when compiling.
struct TiledMatmul {
  TiledMatmul(const Kernel& kernel, const CpuMachine& machine)
      : machine(machine),
        dot(kernel.Find(Node::kDot)),
        a(kernel.nodes[dot].operands[0]),
        b(kernel.nodes[dot].operands[1]),
        dtype(kernel.nodes[dot].dtype),
        windows(WindowedOperand::Find(kernel)),
        packed(
            PackedOperand::Find(kernel, TileSet::PanelWidth(machine, dtype))),
        is_shallow(IsShallow(kernel)),
        by_panels(is_shallow && HasShortRows(kernel)),
        prefetched(by_panels ? StoresAlongN(kernel) : std::vector<Store>()),
        a_in_place(IsMatrixInMemory(kernel, a, dtype, kernel.m_axis(),
                                    kernel.k_axis()) &&
                   !RowsCollide(kernel, a)),
        b_runs_along_n(RunsAlong(kernel, b, kernel.n_axis(), kernel.k_axis())),
        first_tile_packs(b_runs_along_n && PackingShows(kernel, machine)),
        tiles(machine, dtype, kernel.extents[kernel.m_axis()],
              kernel.extents[kernel.n_axis()]) {}

  CpuMachine machine;
  NodeId dot;
  NodeId a;
  NodeId b;
  DType dtype;
  std::optional<WindowedOperand> windows;
  std::optional<PackedOperand> packed;
  bool is_shallow;  // One block covers k, so the sums are written just once.
  // Each panel's epilogue runs at once, on sums in L1, and writes to lines that
  // the tiles have fetched. It would otherwise take as long as the products.
  bool by_panels;
  std::vector<Store> prefetched;
  bool a_in_place;
  bool b_runs_along_n;
  bool first_tile_packs;
  TileSet tiles;
};

class TiledEmitter {
 public:
  TiledEmitter(const TiledMatmul& matmul, const BlockTask& task)
      : matmul_(matmul),
        tiles_(matmul.tiles),
        task_(task),
        blocks_(task.blocks),
        code_(blocks_.code()),
        k_(WholeAxis(blocks_.frame(), blocks_.kernel().k_axis())),
        depth_block_(task.Parameter(kDepthBlock)),
        sums_{task.Scratch(kSums), task.Parameter(kSumsStride)} {}

  void Emit() const {
    if (!matmul_.is_shallow) {
      blocks_.Clear(sums_.data, task_.Parameter(kSumsSize));
    }
    const Expr n = blocks_.kernel().Axis(task_.n.axis);
    for (int i = 0; i < std::ssize(matmul_.prefetched); ++i) {
      blocks_.Tabulate(matmul_.prefetched[i].address - n, task_.m,
                       Table(kStoreOffsets + i));
    }
    if (const auto& windows = matmul_.windows) {
      blocks_.Tabulate(windows->row_offset, task_.m, Table(kRowOffsets));
    }
    code_.For(code_.Int(0), k_.count, depth_block_, [&](Value start) {
      AddBlock(k_.Part(start, depth_block_, kDepthGranule));
    });
    if (matmul_.by_panels) return;
    blocks_.Finish(matmul_.dot, task_.m, task_.n, sums_, task_.Scratch(kSpare));
  }

 private:
  Value Table(int which) const {
    return CodeBuilder::PointerAs(task_.Scratch(which), DType::kI64);
  }

  // Each slice of `b` is a panel, and the rows are those of `a`.
  void AddBlock(const AxisRange& depth) const {
    const Matrix rows = RowsOfA(depth);
    tiles_.ForEachPanel(task_.n.count, [&](Value start, Value width) {
      const AxisRange columns = task_.n.Part(start, tiles_.panel_width());
      PanelProduct product = ProductOf(rows, depth, width);
      product.sums = matmul_.by_panels
                         ? Matrix{sums_.data, code_.Int(tiles_.panel_width())}
                         : sums_.From(code_.Int(0), start);
      product.destinations = DestinationsAt(columns.begin);
      ProvidePanel(depth, columns, product);
      const std::optional<Prefetcher> next =
          PrefetchAfter(start, tiles_.panel_width(), depth);
      product.prefetcher = next ? &*next : nullptr;
      tiles_.Multiply(product);
      if (!matmul_.by_panels) return;
      blocks_.Finish(matmul_.dot, task_.m, columns, product.sums,
                     task_.Scratch(kSpare));
    });
  }

  void ProvidePanel(const AxisRange& depth, const AxisRange& columns,
                    PanelProduct& product) const {
    if (const auto& packed = matmul_.packed) {
      product.panel = packed->At(blocks_, columns.begin, depth.begin);
      product.panel_stride = tiles_.panel_width();
      return;
    }
    product.panel = task_.Scratch(kPackedB);
    const auto pack = [&] {
      blocks_.Pack(matmul_.b, depth, columns, {product.panel, product.width});
    };
    if (!matmul_.first_tile_packs) return pack();
    const Value is_whole = columns.count == tiles_.panel_width();
    code_.If(is_whole, [&] { PackInFirstTile(depth, columns, product); }, pack);
    product.first_row = code_.Select(is_whole, code_.Int(TileSet::kRows), 0);
  }

  void PackInFirstTile(const AxisRange& depth, const AxisRange& columns,
                       const PanelProduct& product) const {
    constexpr int kRowsAhead = 8;
    const std::optional<Matrix> source =
        blocks_.Locate(matmul_.b, depth, columns);
    tiles_.FillAndMultiply(product, [&](Value k, int column) {
      if (source &&
          column * ByteSize(source->data.dtype) % kCacheLineBytes == 0) {
        EmitPrefetch(source->At(k + kRowsAhead, column), 1);
      }
      return blocks_.Read(matmul_.b, depth, k, columns, code_.Int(column), {});
    });
  }

  std::vector<PanelProduct::Destination> DestinationsAt(Value column) const {
    std::vector<PanelProduct::Destination> destinations;
    for (int i = 0; i < std::ssize(matmul_.prefetched); ++i) {
      const Value data = blocks_.frame().buffers[matmul_.prefetched[i].buffer];
      destinations.push_back(
          {code_.Offset(data, column), Table(kStoreOffsets + i)});
    }
    return destinations;
  }

  Matrix RowsOfA(const AxisRange& depth) const {
    if (const auto& windows = matmul_.windows) {
      blocks_.Tabulate(windows->depth_offset, depth, Table(kDepthOffsets));
      return {blocks_.frame().buffers[windows->buffer], {}};
    }
    if (matmul_.a_in_place) return *blocks_.Locate(matmul_.a, task_.m, depth);
    const Matrix rows{task_.Scratch(kPackedA), depth_block_};
    blocks_.Pack(matmul_.a, task_.m, depth, rows);
    return rows;
  }

  PanelProduct ProductOf(const Matrix& rows, const AxisRange& depth,
                         Value width) const {
    return {.rows = rows.data,
            .row_stride = rows.stride,
            .depth_stride = code_.Int(1),
            .row_offsets = matmul_.windows ? Table(kRowOffsets) : Value(),
            .depth_offsets = matmul_.windows ? Table(kDepthOffsets) : Value(),
            .row_count = task_.m.count,
            .width = width,
            .depth = depth.count,
            .depth_multiple = depth.multiple,
            .accumulate = !matmul_.is_shallow,
            .prefetches = PrefetchesPerTurn()};
  }

  int PrefetchesPerTurn() const {
    return tiles_.PrefetchesPerTurn(
        blocks_.kernel().extents[task_.m.axis].Hint(), ByteSize(matmul_.dtype));
  }

  // A walk over the slice of `b` that follows the one at `start`.
  std::optional<Prefetcher> PrefetchAfter(Value start, int64_t length,
                                          const AxisRange& depth) const {
    auto [lines, along] = task_.SliceAfter(start, length, depth, depth_block_);
    const Value steps = tiles_.Turns(task_.m.count * depth.count * length) *
                        PrefetchesPerTurn();
    if (const auto& packed = matmul_.packed) {
      return Prefetcher(
          {packed->At(blocks_, lines.begin, along.begin), code_.Int(0)},
          code_.Int(1), along.count * length, steps);
    }
    if (matmul_.b_runs_along_n) std::swap(lines, along);
    const std::optional<Matrix> slice = blocks_.Locate(matmul_.b, lines, along);
    if (!slice) return std::nullopt;
    return Prefetcher(*slice, lines.count, along.count, steps);
  }

  const TiledMatmul& matmul_;
  const TileSet& tiles_;
  const BlockTask& task_;
  const BlockEmitter& blocks_;
  CodeBuilder& code_;
  AxisRange k_;
  Value depth_block_;
  Matrix sums_;
};

int64_t DepthBlock(const TiledMatmul& matmul, const ProductSizes& sizes) {
  if (matmul.is_shallow) return RoundUpTo(sizes.k, kDepthGranule);
  // A panel takes at most an eighth of L2.
  int64_t limit = matmul.machine.l2_bytes / 8 / ByteSize(matmul.dtype) /
                  matmul.tiles.panel_width();
  // Along n, each step of k may touch another page, and few rows hide little of
  // that cost.
  if (matmul.b_runs_along_n) {
    limit = std::min<int64_t>(limit, sizes.m <= 32 ? 128 : 256);
  }
  return EvenBlock(sizes.k, kDepthGranule, std::min(limit, kDepthLimit));
}

// Half of L2 holds the block of `a`.
int64_t RowLimit(const TiledMatmul& matmul, int64_t depth) {
  const int64_t item = ByteSize(matmul.dtype);
  const int64_t in_l2 =
      matmul.machine.l2_bytes / item / 2 / std::max<int64_t>(depth, 128);
  if (!matmul.by_panels) return in_l2;
  // The sums' share of L1. Each block packs `b` anew, unless it comes packed.
  const int64_t share = matmul.packed ? 4 : 1;
  return std::min(in_l2, matmul.machine.l1_bytes / item / share /
                             matmul.tiles.panel_width());
}

int64_t ColumnLimit(const TiledMatmul& matmul, int64_t rows) {
  if (matmul.by_panels) return SymbolRange::kNoMax;
  // A quarter of L2 holds the sums. But each block fetches `a` anew, so one
  // that is narrow costs more than sums that spill, and are seldom touched.
  constexpr int64_t kWideEnough = 768;
  const int64_t in_l2 =
      matmul.machine.l2_bytes / ByteSize(matmul.dtype) / 4 / rows;
  return matmul.packed ? in_l2 : std::max(in_l2, kWideEnough);
}

CpuLaunchPlan Plan(const TiledMatmul& matmul, const ProductSizes& sizes,
                   int threads) {
  const DType dtype = matmul.dtype;
  const int64_t lanes = matmul.machine.Lanes(dtype);
  const int64_t panel_width = matmul.tiles.panel_width();
  const int64_t depth = DepthBlock(matmul, sizes);
  const bool packs_a = !matmul.a_in_place && !matmul.windows;
  const BlockRule m_rule{.granule = TileSet::kRows,
                         .limit = RowLimit(matmul, depth),
                         .overhead = matmul.packed ? lanes / 2 : lanes};
  const BlockRule n_rule{
      .granule = panel_width,
      .limit = ColumnLimit(matmul, std::min(sizes.m, m_rule.limit)),
      .overhead = packs_a ? lanes : lanes / 2};
  const double cycles = 0.5 * sizes.batches * (sizes.m + lanes) *
                        StepsToCover(sizes.n, lanes) * (sizes.k + lanes);
  BlockPlanner planner(sizes, m_rule, n_rule, cycles, threads);

  const int64_t rows = planner.m_block();
  const int64_t columns = matmul.by_panels ? panel_width : planner.n_block();
  const int64_t sums = RoundUpTo(rows + TileSet::kRows, lanes) * columns;
  const int64_t packed_rows = RoundUpTo(rows, lanes);
  planner.SetParameter(kDepthBlock, depth);
  planner.SetParameter(kSumsStride, columns);
  planner.SetParameter(kSumsSize, sums);
  planner.ReserveScratch(kPackedA, packs_a ? packed_rows * depth : 0, dtype);
  const int64_t per_offset = sizeof(int64_t) / ByteSize(dtype);
  // The last tile reads past the last row.
  const int64_t row_table = (packed_rows + TileSet::kRows) * per_offset;
  for (int i = 0; i < std::ssize(matmul.prefetched); ++i) {
    planner.ReserveScratch(kStoreOffsets + i, row_table, dtype);
  }
  planner.ReserveScratch(kRowOffsets, row_table, dtype);
  planner.ReserveScratch(kDepthOffsets, depth * per_offset, dtype);
  planner.ReserveScratch(kPackedB, panel_width * depth, dtype);
  planner.ReserveScratch(kSums, sums, dtype);
  planner.ReserveScratch(kSpare, sums, dtype);
  return std::move(planner).Finish();
}

}  // namespace

CpuSchedule ScheduleTiledMatmul(const Kernel& kernel, const CpuMachine& machine,
                                const std::string& name, Module& module) {
  const TiledMatmul matmul(kernel, machine);
  const auto emit = [&](CpuFunctionBuilder& function) {
    ForEachBlock(function, machine, matmul.dtype, TileSet::kRows,
                 matmul.tiles.panel_width(), [&](const BlockTask& task) {
                   TiledEmitter(matmul, task).Emit();
                 });
  };
  DefineCpuFunction(module, name, kernel, machine, emit);
  return {.functions = {name},
          .plan = [matmul, extents = kernel.extents, rank = kernel.outer_rank](
                      absl::Span<const int64_t> symbols, int threads) {
            return Plan(matmul, {extents, rank, symbols}, threads);
          }};
}

}  // namespace sirocco
