// Attention for many query rows. A block keeps a tile of queries in shared
// memory and walks over tiles of keys and values. Threads stand in a grid:
// those of one line share some rows, and each has its own keys and columns.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_softmax.h"
#include "kernels/cuda/contraction_tiles.h"

namespace sirocco::cuda_contraction {
namespace {

constexpr int kThreads = Tuning::kSmallBlock;
constexpr int kLineThreads = 16;
constexpr int kLines = kThreads / kLineThreads;
constexpr int kSharedBytes = 48 << 10;
constexpr int kBankBytes = 128;
// What a thread takes, where it fits: rows for a small and a large grid, and
// keys.
constexpr int kFewRows = 2;
constexpr int kManyRows = 8;
constexpr int kKeys = 4;
// The multiplications in one turn of an inner loop.
constexpr int kUnrolledProducts = 128;
// Independent sums, which hide latency and each round less than one long one.
constexpr int kLeastChains = 16;

int RoundUp(int64_t value, int unit) {
  return static_cast<int>(DivideRoundingUp(value, unit) * unit);
}

struct Layout {
  int rows = 1;  // These four count what one thread has.
  int keys = 1;
  int pieces = 1;  // Of a value's row,
  int lanes = 1;   // and their columns.
  Tile query, key, value;
  Tile weights;  // Takes the key's place.
  Tile result;   // Takes any place.

  int elements() const { return std::max(value.end(), result.end()); }
};

Layout LayOut(const Kernel& kernel, int rows, int keys) {
  const DType dtype = SumType(kernel);
  const int m = kernel.m_axis();
  const int n = kernel.n_axis();
  const int j = kernel.j_axis();
  const int d = kernel.d_axis();
  const int depth =
      RoundUp(kernel.extents[d].offset(), kBankBytes / ByteSize(dtype));
  const int64_t columns =
      DivideRoundingUp(kernel.extents[n].offset(), kLineThreads);
  Layout layout = {rows, keys};
  layout.lanes = static_cast<int>(
      std::min<int64_t>(PowerOfTwoAtLeast(columns), WidestLanes(dtype)));
  layout.pieces = static_cast<int>(DivideRoundingUp(columns, layout.lanes));
  const int width = kLineThreads * layout.pieces * layout.lanes;
  rows *= kLines;
  keys *= kLineThreads;
  layout.query = {m, d, rows, depth, depth};
  layout.key = {j, d, keys, depth, depth, layout.query.end(), layout.keys};
  layout.weights = {m, j, rows, keys, keys, layout.query.end()};
  layout.value = {j,     n,
                  keys,  width,
                  width, std::max(layout.key.end(), layout.weights.end())};
  layout.result = {m, n, rows, width, width};
  return layout;
}

// The largest layout of up to `rows` for a thread, if any fits.
std::optional<Layout> FitLayout(const Kernel& kernel, int rows) {
  const int bytes = ByteSize(SumType(kernel));
  for (const int axis : {kernel.n_axis(), kernel.d_axis()}) {
    const int64_t extent = kernel.extents[axis].constant().value_or(0);
    if (extent == 0 || extent > kSharedBytes) return std::nullopt;
  }
  for (int keys = kKeys; rows > 0;) {
    const Layout layout = LayOut(kernel, rows, keys);
    const int sums = rows * std::max(keys, layout.pieces * layout.lanes);
    if (sums * bytes > Tuning::kAccumulatorBytes) {
      rows /= 2;
    } else if (layout.elements() * bytes > kSharedBytes) {
      (keys > 1 && 2 * keys > rows ? keys : rows) /= 2;
    } else {
      return layout;
    }
  }
  return std::nullopt;
}

struct TiledShape {
  Layout layout;
  OperandTile query, key, value;
  RunForm epilogue;
};

class TiledEmitter {
 public:
  TiledEmitter(LoopFunction& function, const TiledShape& shape)
      : function_(function),
        code_(function.code()),
        kernel_(function.kernel()),
        shape_(shape),
        layout_(shape.layout),
        dtype_(SumType(kernel_)),
        wide_(WidestLanes(dtype_)),
        shared_(function.SharedArray(dtype_, layout_.elements())),
        member_(function.ThreadIndex() & (kLineThreads - 1)),
        first_key_(member_ * layout_.keys),
        first_row_(code_.DivUnsigned(function.ThreadIndex(), kLineThreads) *
                   layout_.rows),
        origin_(With(TileOrigin(function, function.BlockIndex(),
                                {{kernel_.m_axis(), layout_.query.rows}}),
                     {{kernel_.n_axis(), function.Index(0)},
                      {kernel_.d_axis(), function.Index(0)}})) {}

  void Emit() {
    for (int row = 0; row < layout_.rows; ++row) {
      softmaxes_.emplace_back(function_);
      sums_.push_back(Zeros(layout_.pieces, layout_.lanes));
    }
    LoadTiles(function_, kThreads, shared_, {&shape_.query}, origin_);
    code_.For(function_.Index(0),
              KeysEnd(function_, origin_[kernel_.m_axis()], layout_.query.rows),
              layout_.key.rows, [&](Value j) { Step(j); });
    // With no keys, nothing else would part the queries from the results.
    function_.Barrier();
    for (int row = 0; row < layout_.rows; ++row) {
      const Value total = function_.ReduceAcrossThreads(
          ScalarOp::kAdd, softmaxes_[row].total(), kLineThreads);
      for (int piece = 0; piece < layout_.pieces; ++piece) {
        WriteShared(layout_.result.At(shared_, first_row_ + row, Column(piece)),
                    Normalize(sums_[row][piece].Get(), total));
      }
    }
    function_.Barrier();
    StoreTile(function_, kThreads, shared_, layout_.result, shape_.epilogue,
              origin_);
  }

 private:
  using Grid = std::vector<std::vector<Variable>>;  // By row first.

  std::vector<Variable> Zeros(int count, int lanes) {
    std::vector<Variable> zeros(count);
    for (Variable& zero : zeros) zero = Variable(code_.Float(0, dtype_, lanes));
    return zeros;
  }

  Value Column(int piece) const {
    return (member_ + (piece * kLineThreads)) * layout_.lanes;
  }

  // Calls `body` on every `wide_`th position below `end`, a multiple of 16.
  void ForEachPiece(int end, int products,
                    absl::FunctionRef<void(Value)> body) {
    const auto count = static_cast<int>(std::min<int64_t>(
        PowerOfTwoAtMost(kUnrolledProducts / (products * wide_)), 4));
    code_.For(function_.Index(0), end, count * wide_, [&](Value first) {
      for (int i = 0; i < count; ++i) body(first + (i * wide_));
    });
  }

  // Rows lie at constant offsets, which cost no arithmetic.
  std::vector<Value> LoadRows(const Tile& tile, Value row, Value column,
                              int count, int lanes) {
    const Value first = tile.At(shared_, row, column);
    std::vector<Value> runs(count);
    for (int i = 0; i < count; ++i) {
      runs[i] = LoadShared(code_.Offset(first, i * tile.pitch), lanes);
    }
    return runs;
  }

  void Step(Value j) {
    LoadTiles(function_, kThreads, shared_, {&shape_.key, &shape_.value},
              With(origin_, {{kernel_.j_axis(), j}}));
    function_.Barrier();
    const Grid dots = Dots();
    std::vector<Value> weights(layout_.rows);
    for (int row = 0; row < layout_.rows; ++row) {
      weights[row] = Weights(row, j + first_key_, dots[row]);
    }
    function_.Barrier();
    for (int row = 0; row < layout_.rows; ++row) {
      WriteShared(layout_.weights.At(shared_, first_row_ + row, first_key_),
                  weights[row]);
    }
    function_.Barrier();
    AddValues();
    function_.Barrier();
  }

  Grid Dots() {
    // A thread with few dots, as of wide heads, keeps several sums for each.
    const int chains =
        std::clamp(kLeastChains / (layout_.rows * layout_.keys), 1, wide_);
    Grid dots(layout_.rows);
    for (auto& row : dots) row = Zeros(layout_.keys, chains);
    const int depth = RoundUp(kernel_.extents[kernel_.d_axis()].offset(), 16);
    ForEachPiece(depth, layout_.rows * layout_.keys, [&](Value d) {
      const auto keys =
          LoadRows(layout_.key, first_key_, d, layout_.keys, wide_);
      const auto queries =
          LoadRows(layout_.query, first_row_, d, layout_.rows, wide_);
      for (int row = 0; row < layout_.rows; ++row) {
        for (int key = 0; key < layout_.keys; ++key) {
          const Variable& dot = dots[row][key];
          for (int lane = 0; lane < wide_; lane += chains) {
            dot.Set(code_.MulAdd(code_.Slice(queries[row], lane, chains),
                                 code_.Slice(keys[key], lane, chains),
                                 dot.Get()));
          }
        }
      }
    });
    return dots;
  }

  Value Bias(Value m, Value j) {
    const NodeId bias = OperandOf(kernel_, kBias);
    if (bias == kNoNode) return {};
    const int m_axis = kernel_.m_axis();
    const int j_axis = kernel_.j_axis();
    const Axes at = With(
        origin_, {{m_axis, Clamp(function_, m, m_axis, layout_.query.rows)},
                  {j_axis, Clamp(function_, j, j_axis, layout_.key.rows)}});
    return OperandRun(function_, bias, at).Get();
  }

  // Of this thread's keys. The row's sums move to its new peak.
  Value Weights(int row, Value first, absl::Span<const Variable> dots) {
    const Value m = origin_[kernel_.m_axis()] + first_row_ + row;
    std::vector<Value> scores(layout_.keys);
    for (int key = 0; key < layout_.keys; ++key) {
      const Value j = first + key;
      const Value dot = EmitLaneReduce(function_.frame().math, ScalarOp::kAdd,
                                       dots[key].Get());
      scores[key] =
          Score(function_, dot, Bias(m, j), m, j,
                IsInside(function_, j, kernel_.j_axis(), layout_.key.rows));
    }
    RunningSoftmax& softmax = softmaxes_[row];
    const Value factor = softmax.Raise(function_.ReduceAcrossThreads(
        ScalarOp::kMax, function_.CombineInTree(ScalarOp::kMax, scores),
        kLineThreads));
    for (const Variable& sum : sums_[row]) sum.Set(sum.Get() * factor);
    for (Value& score : scores) score = softmax.Weight(score);
    softmax.Add(function_.CombineInTree(ScalarOp::kAdd, scores));
    return code_.FromLanes(scores);
  }

  void AddValues() {
    const int products = layout_.rows * layout_.pieces * layout_.lanes;
    ForEachPiece(layout_.key.rows, products, [&](Value j) {
      const auto weights =
          LoadRows(layout_.weights, first_row_, j, layout_.rows, wide_);
      for (int piece = 0; piece < layout_.pieces; ++piece) {
        const auto values =
            LoadRows(layout_.value, j, Column(piece), wide_, layout_.lanes);
        for (int row = 0; row < layout_.rows; ++row) {
          const Variable& sum = sums_[row][piece];
          for (int key = 0; key < wide_; ++key) {
            sum.Set(code_.MulAdd(values[key], code_.Lane(weights[row], key),
                                 sum.Get()));
          }
        }
      }
    });
  }

  LoopFunction& function_;
  CodeBuilder& code_;
  const Kernel& kernel_;
  const TiledShape& shape_;
  const Layout& layout_;
  DType dtype_;
  int wide_;
  Value shared_;
  Value member_;  // Of its line.
  Value first_key_;
  Value first_row_;
  Axes origin_;
  std::vector<RunningSoftmax> softmaxes_;
  Grid sums_;
};

// Unless `is_last`, it suits only grids that fill the machine.
Method MakeMethod(const Study& study, const Layout& layout, bool is_last) {
  const Kernel& kernel = *study.kernel;
  const TiledShape shape = {
      layout,
      {study, OperandOf(kernel, kQuery), layout.query, kThreads},
      {study, OperandOf(kernel, kKey), layout.key, kThreads},
      {study, OperandOf(kernel, kValue), layout.value, kThreads},
      EpilogueForm(study, WidestLanes(SumType(kernel)))};
  const int least_blocks = is_last ? 0 : study.machine.multiprocessors;
  const int fewer_rows =
      std::max(Tuning::kDecodeRows, is_last ? 0 : layout.query.rows / 2);
  return {{shape.query.form, shape.key.form, shape.value.form, shape.epilogue},
          {{absl::StrCat("tiles", layout.query.rows, "x", layout.key.rows),
            kThreads, 0,
            [shape](LoopFunction& f) { TiledEmitter(f, shape).Emit(); }}},
          [=, rows = kernel.extents[kernel.m_axis()],
           tiles = TileCount(kernel, {{kernel.m_axis(), layout.query.rows}})](
              const CudaLaunchFacts& facts) -> std::optional<CudaLaunchPlan> {
            const int64_t blocks = SizeAt(tiles, facts.symbols);
            if (SizeAt(rows, facts.symbols) <= fewer_rows ||
                blocks < least_blocks) {
              return std::nullopt;
            }
            return CudaLaunchPlan{{CudaGrid{.blocks = {blocks, 1, 1}}}};
          }};
}

}  // namespace

std::vector<Method> TiledAttentionMethods(const Study& study) {
  const std::optional<Layout> large = FitLayout(*study.kernel, kManyRows);
  const std::optional<Layout> small = FitLayout(*study.kernel, kFewRows);
  std::vector<Method> methods;
  if (!small) return methods;
  if (large && large->rows > small->rows) {
    methods.push_back(MakeMethod(study, *large, /*is_last=*/false));
  }
  methods.push_back(MakeMethod(study, *small, /*is_last=*/true));
  return methods;
}

}  // namespace sirocco::cuda_contraction
