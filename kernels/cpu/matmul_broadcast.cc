// A matmul of register tiles with vectors along m, for a `b` that runs along k,
// as a linear layer's weights do. Its elements are broadcast from where they
// lie, so only `a` and the result are transposed.
#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>

#include "kernels/cpu/cpu_function.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/matmul_streams.h"
#include "kernels/cpu/matmul_tasks.h"
#include "kernels/cpu/register_tile.h"

namespace sirocco {
namespace {

enum Parameter : uint8_t {
  kWork,
  kDepthBlock,
  kSumsStride,
  kSumsSize,
  kPanels,
  kStage,
  kSums,
  kSpare,
  kLeftoverRows,
  kLeftoverProducts,
  kLeftoverSums,
  kLeftoverStride,
};

// What a task does. One that does both keeps its panels to itself. Otherwise a
// first phase packs all of `a` once, into the shared scratch.
enum Work : uint8_t { kPack = 1, kMultiply = 2, kBoth = kPack | kMultiply };

constexpr int kStripRows = TileSet::kStripRows;
constexpr int64_t kDepthGranule = 32;
// In rows of a panel. A longer chain of additions would round more than a BLAS
// does.
constexpr int64_t kDepthLimit = 384;
// Past this, the panels would be a copy worth counting, and out of every cache.
constexpr int64_t kMostSharedBytes = 16 << 20;

const Node& DotOf(const Kernel& kernel) {
  return kernel.nodes[kernel.Find(Node::kDot)];
}

// The dtype whose values go two steps along k to a lane, if any. bf16 has an
// instruction for that. With f32, a few rows fill more of a wide vector, and
// make enough vectors to keep the multipliers busy.
std::optional<DType> PairedDType(const Kernel& kernel,
                                 const CpuMachine& machine) {
  constexpr int64_t kMostF32Rows = 32;
  const Node& dot = DotOf(kernel);
  const NodeId a = dot.operands[0];
  if (RunsAlong(kernel, a, kernel.m_axis(), kernel.k_axis())) {
    return std::nullopt;
  }
  if (machine.bf16_pairs && kernel.nodes[a].dtype == DType::kBF16) {
    return DType::kBF16;
  }
  if (dot.dtype == DType::kF32 && machine.vector_bytes == kCacheLineBytes &&
      kernel.extents[kernel.m_axis()].Hint() <= kMostF32Rows) {
    return DType::kF32;
  }
  return std::nullopt;
}

// What a lane of a panel, or of the sums, passes for.
DType LaneDType(const Kernel& kernel, const CpuMachine& machine) {
  return PairedDType(kernel, machine) == DType::kF32 ? DType::kF64
                                                     : DotOf(kernel).dtype;
}

// How many of the last rows are better off as dot products, since they would
// fill at most half of a vector.
Expr LeftoverRows(const Kernel& kernel, const CpuMachine& machine) {
  constexpr int64_t kMostRows = 128;
  constexpr int64_t kLeastDepth = 128;
  const Expr& m = kernel.extents[kernel.m_axis()];
  if (m.Hint() > kMostRows || kernel.InnerCount().Hint() < kLeastDepth ||
      PairedDType(kernel, machine) == DType::kBF16 ||
      OperandCost(kernel, DotOf(kernel).operands[1]) > 0) {
    return 0;
  }
  const int lanes = machine.Lanes(LaneDType(kernel, machine));
  const auto if_positive = [](const Expr& x) { return Min(Max(x, 0), 1); };
  const Expr rest = Mod(m, lanes);
  // A tile of one vector would have too few sums.
  return rest * if_positive(Expr(lanes / 2 + 1) - rest) *
         if_positive(m - 2 * lanes);
}

// What is settled when compiling.
struct BroadcastMatmul {
  BroadcastMatmul(const Kernel& kernel, const CpuMachine& machine)
      : machine(machine),
        dot(kernel.Find(Node::kDot)),
        a(kernel.nodes[dot].operands[0]),
        b(kernel.nodes[dot].operands[1]),
        result_dtype(kernel.nodes[dot].dtype),
        dtype(LaneDType(kernel, machine)),
        lanes(machine.Lanes(dtype)),
        pairs(PairedDType(kernel, machine)),
        operand_dtype(pairs.value_or(dtype)),
        depth_step(pairs ? 2 : 1),
        b_in_place(IsMatrixInMemory(kernel, b, operand_dtype, kernel.n_axis(),
                                    kernel.k_axis()) &&
                   Mod(kernel.extents[kernel.k_axis()], depth_step) == 0),
        leftover_rows(LeftoverRows(kernel, machine)),
        tiles(machine, dtype, kernel.extents[kernel.n_axis()],
              kernel.extents[kernel.m_axis()] - leftover_rows, true),
        // Whole strips, and whole vectors for the epilogue.
        n_granule(std::lcm(kStripRows, machine.Lanes(result_dtype))) {}

  CpuMachine machine;
  NodeId dot;
  NodeId a;
  NodeId b;
  DType result_dtype;
  DType dtype;  // As LaneDType gives it.
  int lanes;
  std::optional<DType> pairs;
  DType operand_dtype;  // As the tiles read it.
  int depth_step;       // Positions along k in one element of a panel.
  bool b_in_place;
  Expr leftover_rows;
  TileSet tiles;
  int64_t n_granule;
};

// Multiplies a task's leftover rows with each strip of `b` while that is in L1.
class LeftoverEmitter {
 public:
  LeftoverEmitter(const BroadcastMatmul& matmul, const BlockTask& task)
      : matmul_(matmul),
        task_(task),
        blocks_(task.blocks.In(matmul.machine, matmul.result_dtype)),
        code_(blocks_.code()),
        rows_(task.m),
        tiled_(task.m) {
    if (matmul.leftover_rows == 0) return;
    const Expr& m = blocks_.kernel().extents[task.m.axis];
    const Value first = blocks_.frame().Emit(m - matmul.leftover_rows);
    tiled_.count = code_.Min(first - task.m.begin, task.m.count);
    rows_ = {.axis = task.m.axis,
             .begin = first,
             .count = task.m.count - tiled_.count};
    tiled_.multiple = m.constant() ? matmul.lanes : 1;
    const Value stride = task.Parameter(kLeftoverStride);
    const auto scratch = [&](int index) {
      return CodeBuilder::PointerAs(task.Scratch(index), matmul.result_dtype);
    };
    few_ = {scratch(kLeftoverRows), task.Parameter(kDepthBlock)};
    products_ = {scratch(kLeftoverProducts), stride};
    sums_ = {scratch(kLeftoverSums), stride};
  }

  // The task's other rows.
  const AxisRange& tiled() const { return tiled_; }

  void Clear() const {
    IfAny([&] { blocks_.Clear(sums_.data, rows_.count * sums_.stride); });
  }
  void BeginDepth(const AxisRange& depth) const {
    IfAny([&] { blocks_.PackStraight(matmul_.a, rows_, depth, few_); });
  }
  void Multiply(const AxisRange& strip, const AxisRange& depth) const {
    const auto multiply = [&](int64_t most_rows) {
      AxisRange rows = rows_;
      rows.limit = most_rows;
      const Value column = strip.begin - task_.n.begin;
      EmitStreamedProduct(blocks_,
                          {.few = few_,
                           .rows = rows,
                           .node = matmul_.b,
                           .wide = strip,
                           .depth = depth,
                           .products = products_.From(code_.Int(0), column),
                           .is_cached = true});
    };
    IfAny([&] {
      if (const auto known = matmul_.leftover_rows.constant())
        return multiply(*known);
      code_.If(
          rows_.count <= 2, [&] { multiply(2); },
          [&] { multiply(matmul_.lanes / 2); });
    });
  }
  void EndDepth() const {
    IfAny([&] {
      AddTo(blocks_, sums_.data, products_.data, rows_.count * sums_.stride);
    });
  }
  // Puts the sums beside those of the tiles, which are transposed.
  void MoveTo(const Matrix& sums) const {
    IfAny([&] {
      code_.For(code_.Int(0), rows_.count, 1, [&](Value row) {
        code_.For(code_.Int(0), task_.n.count, 1, [&](Value column) {
          code_.Write(sums.At(column, tiled_.count + row),
                      code_.Load(sums_.At(row, column)));
        });
      });
    });
  }

 private:
  void IfAny(absl::FunctionRef<void()> then) const {
    if (matmul_.leftover_rows != 0) code_.If(rows_.count > 0, then);
  }

  const BroadcastMatmul& matmul_;
  const BlockTask& task_;
  const BlockEmitter blocks_;
  CodeBuilder& code_;
  AxisRange rows_;
  AxisRange tiled_;
  Matrix few_;
  Matrix products_;
  Matrix sums_;
};

class BroadcastEmitter {
 public:
  BroadcastEmitter(const BroadcastMatmul& matmul, const BlockTask& task)
      : matmul_(matmul),
        tiles_(matmul.tiles),
        task_(task),
        blocks_(task.blocks),
        operands_(blocks_.In(matmul.machine, matmul.operand_dtype)),
        code_(blocks_.code()),
        leftovers_(matmul, task),
        m_(leftovers_.tiled()),
        k_(WholeAxis(blocks_.frame(), blocks_.kernel().k_axis())),
        work_(task.Parameter(kWork)),
        depth_block_(task.Parameter(kDepthBlock)),
        stage_{
            CodeBuilder::PointerAs(task.Scratch(kStage), matmul.operand_dtype),
            depth_block_},
        sums_{task.Scratch(kSums), task.Parameter(kSumsStride)} {}

  void Emit() const {
    // A task that only packs has one block of k where the others have one of n.
    const Value only_packs = work_ == kPack;
    const Value first = code_.Select(only_packs, task_.n.begin, 0);
    const Value end = code_.Select(only_packs, first + 1, k_.count);
    blocks_.Clear(sums_.data, task_.Parameter(kSumsSize));
    leftovers_.Clear();
    code_.For(first, end, depth_block_, [&](Value start) {
      const AxisRange depth = k_.Part(start, depth_block_, kDepthGranule);
      const Value panels = PanelsAt(start);
      code_.If(work_ != kMultiply, [&] { Pack(depth, panels); });
      code_.If(~only_packs, [&] { Multiply(depth, panels); });
    });
    code_.If(~only_packs, [&] {
      const Matrix sums = matmul_.pairs == DType::kF32 ? AddUpPairs() : sums_;
      leftovers_.MoveTo(sums);
      blocks_.In(matmul_.machine, matmul_.result_dtype)
          .Finish(matmul_.dot, task_.n, task_.m, sums,
                  CodeBuilder::PointerAs(task_.Scratch(kSpare),
                                         matmul_.result_dtype));
    });
  }

 private:
  // In place.
  Matrix AddUpPairs() const {
    const Value sums = CodeBuilder::PointerAs(sums_.data, DType::kF32);
    const int lanes = operands_.lanes();
    code_.For(code_.Int(0), task_.Parameter(kSumsSize), lanes, [&](Value at) {
      const Value low = code_.Load(code_.Offset(sums, at * 2), lanes);
      const Value high = code_.Load(code_.Offset(sums, at * 2 + lanes), lanes);
      const auto every_other = [&](int first) {
        std::vector<int> picks(lanes);
        for (int i = 0; i < lanes; ++i) picks[i] = 2 * i + first;
        return code_.Shuffle(low, high, picks);
      };
      code_.Write(code_.Offset(sums, at), every_other(0) + every_other(1));
    });
    return {sums, sums_.stride};
  }

  Value PanelRows(Value positions) const {
    return code_.DivUnsigned(positions + (matmul_.depth_step - 1),
                             matmul_.depth_step);
  }

  Value PanelsAt(Value depth) const {
    const Value whole_depth = PanelRows(RoundUpTo(k_.count, depth_block_));
    const Value shared = code_.Offset(
        task_.function.SharedScratch(matmul_.dtype),
        task_.m.begin * whole_depth + PanelRows(depth) * sums_.stride);
    return code_.Select(work_ == kBoth, task_.Scratch(kPanels), shared);
  }

  Matrix Panel(Value panels, Value start, Value width) const {
    return {code_.Offset(panels, start * PanelRows(depth_block_)), width};
  }

  void Pack(const AxisRange& depth, Value panels) const {
    tiles_.ForEachPanel(m_.count, [&](Value start, Value width) {
      const AxisRange rows = m_.Part(start, width, matmul_.lanes);
      const Matrix panel = Panel(panels, start, width);
      if (matmul_.pairs) return PackPairs(rows, depth, panel);
      blocks_.Pack(matmul_.a, depth, rows, panel);
    });
  }

  void PackPairs(const AxisRange& rows, const AxisRange& depth,
                 const Matrix& panel) const {
    const Value zero = code_.Int(0);
    const Matrix pairs{task_.Scratch(kStage), PanelRows(depth_block_)};
    code_.For(zero, rows.count, matmul_.lanes, [&](Value row) {
      const AxisRange strip = rows.Part(row, matmul_.lanes);
      operands_.PackStraight(matmul_.a, strip, depth, stage_);
      blocks_.TransposeStrip(pairs, strip.count, PanelRows(depth.count),
                             panel.From(zero, row));
    });
  }

  void Multiply(const AxisRange& depth, Value panels) const {
    leftovers_.BeginDepth(depth);
    code_.For(code_.Int(0), task_.n.count, kStripRows, [&](Value row) {
      const AxisRange strip = task_.n.Part(row, kStripRows);
      const Matrix rows = RowsOf(strip, depth);
      const std::optional<Prefetcher> next = PrefetchAfter(row, depth);
      tiles_.ForEachPanel(m_.count, [&](Value start, Value width) {
        tiles_.Multiply(
            {.rows = rows.data,
             .row_stride = rows.stride,
             .depth_stride = code_.Int(matmul_.depth_step),
             .row_count = strip.count,
             .panel = Panel(panels, start, width).data,
             .width = width,
             .depth = PanelRows(depth.count),
             .depth_multiple = depth.multiple % matmul_.depth_step == 0
                                   ? depth.multiple / matmul_.depth_step
                                   : 1,
             .sums = sums_.From(row, start),
             .accumulate = true,
             .prefetcher = next ? &*next : nullptr,
             .prefetches = next ? PrefetchesPerTurn() : 0,
             .pairs = matmul_.pairs ? &matmul_.machine : nullptr});
      });
      leftovers_.Multiply(strip, depth);
    });
    leftovers_.EndDepth();
  }

  Matrix RowsOf(const AxisRange& strip, const AxisRange& depth) const {
    if (matmul_.b_in_place) return *blocks_.Locate(matmul_.b, strip, depth);
    operands_.PackStraight(matmul_.b, strip, depth, stage_);
    return stage_;
  }

  int PrefetchesPerTurn() const {
    const Kernel& kernel = blocks_.kernel();
    const DType stored =
        MainLoad(kernel, matmul_.b, task_.n.axis, k_.axis)->dtype;
    return tiles_.PrefetchesPerTurn(kernel.extents[task_.m.axis].Hint(),
                                    ByteSize(stored) * matmul_.depth_step);
  }

  // A walk over the strip of `b` that follows the one at `row`.
  std::optional<Prefetcher> PrefetchAfter(Value row,
                                          const AxisRange& depth) const {
    const auto [strip, along] =
        task_.SliceAfter(row, kStripRows, depth, depth_block_);
    const std::optional<Matrix> rows = blocks_.Locate(matmul_.b, strip, along);
    if (!rows) return std::nullopt;
    const Value turns =
        tiles_.Turns(m_.count * PanelRows(depth.count) * kStripRows);
    return Prefetcher(*rows, strip.count, along.count,
                      turns * PrefetchesPerTurn());
  }

  const BroadcastMatmul& matmul_;
  const TileSet& tiles_;
  const BlockTask& task_;
  const BlockEmitter& blocks_;
  const BlockEmitter operands_;
  CodeBuilder& code_;
  const LeftoverEmitter leftovers_;
  const AxisRange& m_;
  AxisRange k_;
  Value work_;
  Value depth_block_;
  Matrix stage_;  // A strip of an operand, evaluated.
  Matrix sums_;
};

// Plans the phases of one launch.
class BroadcastPlanner {
 public:
  BroadcastPlanner(const BroadcastMatmul& matmul, const ProductSizes& sizes,
                   int threads)
      : matmul_(matmul),
        sizes_(sizes),
        threads_(threads),
        l2_elements_(matmul.machine.l2_bytes / ByteSize(matmul.dtype)),
        depth_(DepthBlock()),
        rows_(RowBlock()) {}

  CpuLaunchPlan Plan() const {
    CpuLaunchPlan alone = Multiplying(kBoth);
    const int64_t shared_bytes = RoundUpTo(sizes_.m, rows_) *
                                 RoundUpTo(sizes_.k, depth_) *
                                 ByteSize(matmul_.operand_dtype);
    if (sizes_.batches > 1 || shared_bytes > kMostSharedBytes ||
        !SharingPays(alone.phases[0].tasks)) {
      return alone;
    }
    CpuLaunchPlan plan = Multiplying(kMultiply);
    const CpuLaunchPlan packing = Packing();
    plan.phases.insert(plan.phases.begin(), packing.phases[0]);
    plan.shared_scratch_bytes = shared_bytes;
    return plan;
  }

 private:
  double PackingCycles() const {
    return 8.0 * sizes_.m * sizes_.k / matmul_.lanes;
  }

  // Shared panels cost a barrier, and cross between the cores once more.
  bool SharingPays(int64_t tasks) const {
    constexpr double kBarrierCycles = 8000;
    const double repeats =
        static_cast<double>(tasks) / StepsToCover(sizes_.m, rows_) - 1;
    return PackingCycles() * (repeats / threads_ - 0.5) > kBarrierCycles;
  }

  // A panel takes at most an eighth of L2.
  int64_t DepthBlock() const {
    const int64_t limit = l2_elements_ / 8 / matmul_.tiles.panel_width();
    return EvenBlock(sizes_.k, kDepthGranule,
                     std::min(limit, kDepthLimit) * matmul_.depth_step);
  }

  // Half of L2 holds the panels.
  int64_t RowBlock() const {
    const int64_t row_bytes =
        std::max<int64_t>(depth_, 128) * ByteSize(matmul_.result_dtype);
    const int64_t limit = matmul_.machine.l2_bytes / 2 / row_bytes;
    const int64_t padded = RoundUpTo(sizes_.m, matmul_.lanes);
    return std::max<int64_t>(
        padded <= limit ? padded
                        : EvenBlock(padded, matmul_.tiles.panel_width(), limit),
        matmul_.tiles.least_width());
  }

  BlockPlanner Blocks(Work work, const ProductSizes& sizes,
                      const BlockRule& n_rule, double cycles) const {
    BlockPlanner planner(sizes, {.granule = rows_, .limit = rows_}, n_rule,
                         cycles, threads_);
    planner.SetParameter(kWork, work);
    planner.SetParameter(kDepthBlock, depth_);
    planner.SetParameter(kSumsStride, rows_);
    planner.SetParameter(kSumsSize, 0);
    // This is the last, so those that only products use are 0 until then.
    planner.SetParameter(kLeftoverStride, 0);
    planner.ReserveScratch(kPanels, work == kBoth ? rows_ * depth_ : 0,
                           matmul_.dtype);
    planner.ReserveScratch(kStage, std::max(kStripRows, matmul_.lanes) * depth_,
                           matmul_.dtype);
    return planner;
  }

  CpuLaunchPlan Packing() const {
    ProductSizes blocks = sizes_;
    blocks.n = sizes_.k;
    return Blocks(kPack, blocks, {.granule = depth_, .limit = depth_},
                  PackingCycles())
        .Finish();
  }

  // A quarter of L2 holds the sums. With nothing to pack, short blocks cost
  // little, and let the threads end together.
  CpuLaunchPlan Multiplying(Work work) const {
    const int lanes = matmul_.lanes;
    BlockRule n_rule{.granule = matmul_.n_granule,
                     .limit = l2_elements_ / 4 / rows_,
                     .overhead = 4 * lanes};
    if (work == kMultiply) {
      n_rule.limit = std::min<int64_t>(n_rule.limit, 8 * kStripRows);
      n_rule.overhead = 1;
    }
    const double cycles = 0.5 * sizes_.batches * (sizes_.m + lanes) *
                          StepsToCover(sizes_.n, lanes) * (sizes_.k + lanes);
    BlockPlanner planner = Blocks(work, sizes_, n_rule, cycles);
    const int64_t sums =
        RoundUpTo(planner.n_block() + TileSet::kRows, lanes) * rows_;
    planner.SetParameter(kSumsSize, sums);
    planner.ReserveScratch(kSums, sums, matmul_.dtype);
    planner.ReserveScratch(kSpare, sums, matmul_.dtype);
    if (matmul_.leftover_rows != 0) {
      const int64_t rows = RoundUpTo(lanes / 2, StreamedProduct::kMostRows);
      const int64_t stride = planner.n_block();
      planner.SetParameter(kLeftoverStride, stride);
      planner.ReserveScratch(kLeftoverRows, rows * depth_, matmul_.dtype);
      planner.ReserveScratch(kLeftoverProducts, rows * stride, matmul_.dtype);
      planner.ReserveScratch(kLeftoverSums, rows * stride, matmul_.dtype);
    }
    return std::move(planner).Finish();
  }

  const BroadcastMatmul& matmul_;
  const ProductSizes& sizes_;
  int threads_;
  int64_t l2_elements_;
  int64_t depth_;
  int64_t rows_;
};

}  // namespace

bool PrefersBroadcastMatmul(const Kernel& kernel, const CpuMachine& machine) {
  const Node& dot = DotOf(kernel);
  const NodeId b = dot.operands[1];
  if (!RunsAlong(kernel, b, kernel.k_axis(), kernel.n_axis())) return false;
  const std::optional<DType> pairs = PairedDType(kernel, machine);
  if (pairs == DType::kBF16) return true;
  const Expr& rows = kernel.extents[kernel.m_axis()];
  const int64_t m = rows.Hint();
  const int64_t n = kernel.extents[kernel.n_axis()].Hint();
  // Depth pays for transposing the result, and width for transposing `a`.
  constexpr int64_t kDeep = 256;
  constexpr int64_t kWide = 512;
  const bool is_deep = kernel.InnerCount().Hint() >= kDeep;
  if (m >= n) return is_deep && n >= kWide;
  if (pairs || !rows.constant() || LeftoverRows(kernel, machine) != 0 ||
      !IsMatrixInMemory(kernel, b, dot.dtype, kernel.n_axis(),
                        kernel.k_axis())) {
    return true;
  }
  // Both are costs in rows: to round up to whole vectors, or to transpose `b`.
  const int lanes = machine.Lanes(dot.dtype);
  const double tiled_row = is_deep ? 1.03 : 0.98;
  return RoundUpTo(m, lanes) < RoundUpTo(m, 2) * tiled_row + lanes / 2.0;
}

CpuSchedule ScheduleBroadcastMatmul(const Kernel& kernel,
                                    const CpuMachine& machine,
                                    const std::string& name, Module& module) {
  const BroadcastMatmul matmul(kernel, machine);
  const auto emit = [&](CpuFunctionBuilder& function) {
    ForEachBlock(
        function, machine, matmul.dtype, matmul.lanes, matmul.n_granule,
        [&](const BlockTask& task) { BroadcastEmitter(matmul, task).Emit(); });
  };
  DefineCpuFunction(module, name, kernel, machine, emit);
  return {.functions = {name},
          .plan = [matmul, extents = kernel.extents, rank = kernel.outer_rank](
                      absl::Span<const int64_t> symbols, int threads) {
            return BroadcastPlanner(matmul, {extents, rank, symbols}, threads)
                .Plan();
          }};
}

}  // namespace sirocco
