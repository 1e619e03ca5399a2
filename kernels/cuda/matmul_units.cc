// Half-precision products that are over within microseconds, where a library's
// launch costs as much as its work. This kernel starts while the one before it
// runs, and takes any epilogue. A block has one tile, and its warps share k.
#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/contraction_tiles.h"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/matrix_units.h"

namespace sirocco::cuda_contraction {
namespace {

constexpr int kSharedFloats = (48 << 10) / sizeof(float);
constexpr int kSums = 4;  // A thread's, of one unit.
constexpr int kLineHalves = 64;
constexpr int kPrefetchedLines = 8;  // By each thread.

struct UnitTile {
  int rows;
  int columns;
  int warps;
  int runs;  // Along k, in one step.

  int threads() const { return warps * kWarpSize; }
  int units() const { return rows / kUnitRows * (columns / kUnitColumns); }
  int64_t step() const { return int64_t{warps} * runs * kUnitDepth; }
  std::vector<TiledAxis> axes(const Kernel& kernel) const {
    return {{kernel.m_axis(), rows}, {kernel.n_axis(), columns}};
  }
};

constexpr std::array<UnitTile, 3> kTiles = {
    {{16, 16, 8, 3}, {32, 24, 8, 3}, {64, 24, 4, 3}}};

// The quickest tile at these sizes, or none if the library is quicker.
const UnitTile* ChooseTile(const Kernel& kernel, const CudaMachine& machine,
                           Symbols symbols) {
  const int64_t depth = SizeAt(kernel.InnerCount(), symbols);
  if (!HasHalfOperands(kernel) || depth < kUnitDepth || depth % kUnitRun != 0)
    return nullptr;
  const UnitTile* best = nullptr;
  double least = Tuning::kUnitMicroseconds;
  for (const UnitTile& tile : kTiles) {
    const double time = MicrosecondsToRead(
        machine, SizeAt(TileCount(kernel, tile.axes(kernel)), symbols),
        2.0 * static_cast<double>(std::max(depth, tile.step())) *
            (tile.rows + tile.columns));
    if (time >= least) continue;
    least = time;
    best = &tile;
  }
  return best;
}

class UnitEmitter {
 public:
  UnitEmitter(LoopFunction& function, const UnitTile& tile,
              absl::Span<const RunForm> forms)
      : function_(function),
        code_(function.code()),
        kernel_(function.kernel()),
        tile_(tile),
        forms_(forms),
        thread_(function),
        origin_(Origin()) {}

  void Emit() {
    function_.PrefetchBeforeWait([&] { return LocateWeights(); });
    for (int i = 0; i < tile_.units(); ++i)
      sums_.emplace_back(code_.Float(0, DType::kF32, kSums));
    code_.For(thread_.warp * (tile_.runs * kUnitDepth),
              function_.frame().Emit(kernel_.InnerCount()), tile_.step(),
              [&](Value first) { Step(first + (thread_.member * kUnitRun)); });
    std::vector<BodyEmitter> results = StartEpilogue();
    ShareSums();
    Finish(absl::MakeSpan(results));
  }

 private:
  Axes Origin() {
    return TileOrigin(function_, function_.BlockIndex(), tile_.axes(kernel_));
  }

  // The right side and a bias are usually weights, and so far from the cache.
  std::vector<Value> LocateWeights() {
    const int n = kernel_.n_axis();
    const int k = kernel_.k_axis();
    const Axes origin = Origin();
    const int64_t lines =
        DivideRoundingUp(kernel_.InnerCount().Hint(), kLineHalves) *
        tile_.columns;
    const int64_t count = std::min<int64_t>(
        DivideRoundingUp(lines, tile_.threads()), kPrefetchedLines);
    std::vector<Value> pointers;
    for (int64_t i = 0; i < count; ++i) {
      const Value line = function_.ThreadIndex() + (i * tile_.threads());
      const Value column = origin[n] + code_.ModUnsigned(line, tile_.columns);
      const Value depth = code_.DivUnsigned(line, tile_.columns) * kLineHalves;
      LocateLoads(
          function_, OperandOf(kernel_, 1),
          With(origin, {{n, Clamp(function_, column, n, tile_.columns)},
                        {k, code_.Min(depth, function_.frame().Emit(
                                                 kernel_.extents[k] - 1))}}),
          pointers);
    }
    const Value column =
        origin[n] + code_.ModUnsigned(function_.ThreadIndex(), tile_.columns);
    for (const NodeId load : LoadsOf(kernel_, RootsOf(kernel_.stores))) {
      if (kernel_.nodes[load].axes != uint64_t{1} << n) continue;
      LocateLoads(
          function_, load,
          With(origin, {{n, Clamp(function_, column, n, tile_.columns)}}),
          pointers);
    }
    return pointers;
  }

  // Starts the loads of this quad's rows or columns, 8 apart.
  std::vector<OperandRun> Load(int operand, Value depth) {
    const int axis = operand == 0 ? kernel_.m_axis() : kernel_.n_axis();
    const int size = operand == 0 ? tile_.rows : tile_.columns;
    const int k = kernel_.k_axis();
    std::vector<OperandRun> runs;
    for (int i = 0; i < size; i += kUnitColumns) {
      runs.emplace_back(
          function_, OperandOf(kernel_, operand), forms_[operand],
          With(origin_,
               {{axis, Clamp(function_, origin_[axis] + thread_.quad + i, axis,
                             size)},
                {k, Clamp(function_, depth, k, int64_t{tile_.runs} * kUnitDepth,
                          kUnitRun)}}));
    }
    return runs;
  }

  void Step(Value first) {
    std::vector<std::array<std::vector<OperandRun>, 2>> loads(tile_.runs);
    for (int run = 0; run < tile_.runs; ++run) {
      for (const int operand : {1, 0})
        loads[run][operand] = Load(operand, first + (run * kUnitDepth));
    }
    for (int run = 0; run < tile_.runs; ++run) {
      const Value inside =
          IsInside(function_, first + (run * kUnitDepth), kernel_.k_axis(),
                   int64_t{tile_.runs} * kUnitDepth);
      std::array<std::vector<Value>, 2> sides;
      for (const int operand : {0, 1}) {
        for (OperandRun& load : loads[run][operand])
          sides[operand].push_back(load.GetPackedIf(inside));
      }
      auto sum = sums_.begin();
      for (size_t row = 0; row < sides[0].size(); row += 2) {
        for (const Value& column : sides[1]) {
          sum->Set(MultiplyRuns(function_, sides[0][row], sides[0][row + 1],
                                column, sum->Get()));
          ++sum;
        }
      }
    }
  }

  Value SharedSums(Value warp, Value unit) {
    const Value lane = function_.ThreadIndex() & (kWarpSize - 1);
    return code_.Offset(
        shared_,
        ((((warp * tile_.units()) + unit) * kWarpSize) + lane) * kSums);
  }

  void ShareSums() {
    shared_ = function_.SharedArray(
        DType::kF32, int64_t{tile_.warps} * tile_.rows * tile_.columns);
    for (int unit = 0; unit < tile_.units(); ++unit) {
      WriteShared(SharedSums(thread_.warp, function_.Index(unit)),
                  sums_[unit].Get());
    }
    function_.Barrier();
  }

  // The units that this warp finishes. Some may lie past the last.
  int Turns() const {
    return static_cast<int>(DivideRoundingUp(tile_.units(), tile_.warps));
  }
  Value UnitOf(int turn) { return thread_.warp + (turn * tile_.warps); }

  // This thread's runs of the result, turn by turn, with their loads started.
  std::vector<BodyEmitter> StartEpilogue() {
    const int m = kernel_.m_axis();
    const int n = kernel_.n_axis();
    const int across = tile_.columns / kUnitColumns;
    const RunForm& form = forms_[2];
    function_.AssumeAlignment(form.assumptions);
    std::vector<BodyEmitter> runs;
    for (int turn = 0; turn < Turns(); ++turn) {
      const Value unit = UnitOf(turn);
      const Value top = origin_[m] +
                        (code_.DivUnsigned(unit, across) * kUnitRows) +
                        thread_.quad;
      const Value left = origin_[n] +
                         (code_.ModUnsigned(unit, across) * kUnitColumns) +
                         (thread_.member * 2);
      for (int first = 0; first < kSums; first += form.lanes) {
        const Value row = top + (first / 2 * (kUnitRows / 2));
        const Value column = left + (first % 2);
        const Value inside = (unit < tile_.units()) &
                             IsInside(function_, row, m, tile_.rows) &
                             IsInside(function_, column, n, tile_.columns);
        runs.emplace_back(function_.frame(),
                          Point{With(origin_, {{m, row}, {n, column}}), n,
                                form.lanes, inside});
      }
    }
    for (const NodeId load : LoadsOf(kernel_, RootsOf(kernel_.stores))) {
      for (BodyEmitter& run : runs) run.Emit(load);
    }
    return runs;
  }

  void Finish(absl::Span<BodyEmitter> runs) {
    const int lanes = forms_[2].lanes;
    auto* run = runs.begin();
    for (int turn = 0; turn < Turns(); ++turn) {
      const Value unit = code_.Min(UnitOf(turn), tile_.units() - 1);
      std::vector<Value> parts(tile_.warps);
      for (int warp = 0; warp < tile_.warps; ++warp)
        parts[warp] =
            LoadShared(SharedSums(function_.Index(warp), unit), kSums);
      const Value sums =
          function_.CombineInTree(ScalarOp::kAdd, std::move(parts));
      for (int first = 0; first < kSums; first += lanes)
        (run++)->Set(MainNode(kernel_), code_.Slice(sums, first, lanes));
    }
    function_.EmitStores(runs, kernel_.stores);
  }

  LoopFunction& function_;
  CodeBuilder& code_;
  const Kernel& kernel_;
  const UnitTile& tile_;
  absl::Span<const RunForm> forms_;  // Of the operands and the epilogue.
  UnitThread thread_;
  Axes origin_;
  std::vector<Variable> sums_;  // Row by row of units.
  Value shared_;
};

static_assert(std::ranges::all_of(kTiles, [](const UnitTile& tile) {
  return tile.warps * tile.rows * tile.columns <= kSharedFloats;
}));

// Each operand is read several times, in runs along k.
bool HasPlainRuns(const Kernel& kernel) {
  return std::ranges::all_of(std::array{0, 1}, [&](int index) {
    const Node& node = kernel.nodes[OperandOf(kernel, index)];
    return node.kind == Node::kLoad && node.operands.empty() &&
           node.expr.Stride(kernel.k_axis()) == Expr(1);
  });
}

}  // namespace

bool SuitsMatrixUnits(const Kernel& kernel, const CudaMachine& machine) {
  return HasPlainRuns(kernel) &&
         ChooseTile(kernel, machine, SymbolHints(kernel)) != nullptr;
}

std::vector<Method> UnitMatmulMethods(const Study& study) {
  const Kernel& kernel = *study.kernel;
  if (!HasHalfOperands(kernel) || !HasPlainRuns(kernel)) return {};
  const std::vector<RunForm> forms = {
      OperandForm(study, OperandOf(kernel, 0), kernel.k_axis()),
      OperandForm(study, OperandOf(kernel, 1), kernel.k_axis()),
      EpilogueForm(study, 2)};
  if (forms[0].lanes != kUnitRun || forms[1].lanes != kUnitRun) return {};
  std::vector<Method> methods;
  methods.reserve(kTiles.size());
  for (const UnitTile& tile : kTiles) {
    methods.push_back(
        {forms,
         {{absl::StrCat("units", tile.rows, "x", tile.columns), tile.threads(),
           0,
           [&tile, forms](LoopFunction& function) {
             UnitEmitter(function, tile, forms).Emit();
           }}},
         [&tile, kernel = study.kernel, machine = study.machine](
             const CudaLaunchFacts& facts) -> std::optional<CudaLaunchPlan> {
           if (ChooseTile(*kernel, machine, facts.symbols) != &tile)
             return std::nullopt;
           return CudaLaunchPlan{{CudaGrid{
               .blocks = {SizeAt(TileCount(*kernel, tile.axes(*kernel)),
                                 facts.symbols),
                          1, 1}}}};
         }});
  }
  return methods;
}

}  // namespace sirocco::cuda_contraction
