// Half-precision products that are over within microseconds, where a library's
// launch costs as much as its work. This kernel starts while the one before it
// runs, and takes any epilogue. A block has one tile, and its warps share k.
#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/contraction_tiles.h"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/unit_operand.h"
#include "kernels/cuda/unit_tile.h"

namespace sirocco::cuda_contraction {
namespace {

constexpr int kSums = 4;  // A thread's, of one unit.
constexpr int kLineHalves = 64;
constexpr int kPrefetchedLines = 8;  // By each thread.

using Operands = std::array<UnitOperand, 2>;

class UnitEmitter {
 public:
  UnitEmitter(LoopFunction& function, const UnitTile& tile,
              const Operands& operands, const RunForm& epilogue)
      : function_(function),
        code_(function.code()),
        kernel_(function.kernel()),
        tile_(tile),
        operands_(operands),
        epilogue_(epilogue),
        thread_(function),
        origin_(
            TileOrigin(function, function.BlockIndex(), tile.axes(kernel_))),
        band_(code_.DivUnsigned(thread_.warp, tile.shares) * tile.band_rows()),
        share_(code_.ModUnsigned(thread_.warp, tile.shares)) {}

  // The right side is usually weights, which no running kernel writes. Then
  // its first step is loaded ahead of the wait.
  void Emit() {
    function_.WaitIf(function_.Parameter(0) != 0);
    const Value first = share_ * tile_.warp_depth();
    const Runs right = Load(1, first, tile_.step());
    const bool has_more = !ProvablyAtMost(kernel_.InnerCount(), tile_.step());
    std::vector<Value> pointers = LocateBiases();
    if (has_more) LocateLaterWeights(pointers);
    function_.PrefetchAndWait(pointers);

    const int units =
        tile_.band_rows() / kUnitRows * (tile_.columns / kUnitColumns);
    for (int i = 0; i < units; ++i)
      sums_.emplace_back(code_.Float(0, DType::kF32, kSums));
    std::vector<BodyEmitter> results = StartEpilogue();
    Multiply(Load(0, first, tile_.step()), right, first, tile_.step());
    if (has_more) {
      code_.For(first + tile_.step(),
                function_.frame().Emit(kernel_.InnerCount()), tile_.step(),
                [&](Value depth) { Step(depth); });
    }
    ShareSums();
    Finish(absl::MakeSpan(results));
  }

 private:
  // By run along k, and then by unit.
  using Runs = std::vector<std::vector<UnitOperand::Run>>;

  Value Column(Value index) {
    const int n = kernel_.n_axis();
    return Clamp(function_,
                 origin_[n] + code_.ModUnsigned(index, tile_.columns), n,
                 tile_.columns);
  }

  void LocateLaterWeights(std::vector<Value>& pointers) {
    const int k = kernel_.k_axis();
    const int64_t later = kernel_.InnerCount().Hint() - tile_.step();
    const int64_t lines =
        DivideRoundingUp(std::max<int64_t>(later, 0), kLineHalves) *
        tile_.columns;
    const int64_t count = std::min<int64_t>(
        DivideRoundingUp(lines, tile_.threads()), kPrefetchedLines);
    for (int64_t i = 0; i < count; ++i) {
      const Value line = function_.ThreadIndex() + (i * tile_.threads());
      const Value depth = code_.Min(
          (code_.DivUnsigned(line, tile_.columns) * kLineHalves) + tile_.step(),
          function_.frame().Emit(kernel_.extents[k] - 1));
      pointers.push_back(operands_[1].Locate(
          function_,
          With(origin_, {{kernel_.n_axis(), Column(line)}, {k, depth}})));
    }
  }

  std::vector<Value> LocateBiases() {
    const int n = kernel_.n_axis();
    std::vector<Value> pointers;
    for (const NodeId load : LoadsOf(kernel_, RootsOf(kernel_.stores))) {
      if (kernel_.nodes[load].axes != uint64_t{1} << n) continue;
      LocateLoads(function_, load,
                  With(origin_, {{n, Column(function_.ThreadIndex())}}),
                  pointers);
    }
    return pointers;
  }

  Value Depth(Value first, int run) {
    return first + (thread_.member * kUnitRun) + (run * kUnitDepth);
  }

  // Starts the loads of this quad's rows or columns, 8 apart. They lie in a
  // `span` of k that starts inside it.
  Runs Load(int operand, Value first, int64_t span) {
    const int axis = operand == 0 ? kernel_.m_axis() : kernel_.n_axis();
    const int size = operand == 0 ? tile_.rows : tile_.columns;
    const int own = operand == 0 ? tile_.band_rows() : tile_.columns;
    Value start = origin_[axis] + thread_.quad;
    if (operand == 0) start = start + band_;
    const int k = kernel_.k_axis();
    Runs runs(tile_.runs);
    for (int run = 0; run < tile_.runs; ++run) {
      const Value depth =
          Clamp(function_, Depth(first, run), k, span, kUnitRun);
      for (int i = 0; i < own; i += kUnitColumns) {
        runs[run].push_back(operands_[operand].Load(
            function_,
            With(origin_, {{axis, Clamp(function_, start + i, axis, size)},
                           {k, depth}})));
      }
    }
    return runs;
  }

  void Step(Value first) {
    const Runs right = Load(1, first, tile_.warp_depth());
    Multiply(Load(0, first, tile_.warp_depth()), right, first,
             tile_.warp_depth());
  }

  void Multiply(const Runs& left, const Runs& right, Value first,
                int64_t span) {
    for (int run = 0; run < tile_.runs; ++run) {
      const Value inside =
          IsInside(function_, Depth(first, run), kernel_.k_axis(), span);
      auto sum = sums_.begin();
      for (size_t row = 0; row < left[run].size(); row += 2) {
        const Value upper = left[run][row].GetIf(inside);
        const Value lower = left[run][row + 1].GetIf(inside);
        for (const UnitOperand::Run& column : right[run]) {
          sum->Set(MultiplyRuns(function_, upper, lower, column.GetIf(inside),
                                sum->Get()));
          ++sum;
        }
      }
    }
  }

  Value SharedSums(Value share, Value row, Value column) {
    return code_.Offset(
        shared_, (((share * tile_.rows) + row) * tile_.pitch()) + column);
  }

  void ShareSums() {
    shared_ = function_.SharedArray(
        DType::kF32, int64_t{tile_.shares} * tile_.rows * tile_.pitch());
    const Value first =
        SharedSums(share_, band_ + thread_.quad, thread_.member * 2);
    const int across = tile_.columns / kUnitColumns;
    for (int unit = 0; unit < std::ssize(sums_); ++unit) {
      for (const int half : {0, 1}) {
        const int row = (unit / across * kUnitRows) + (half * kUnitRows / 2);
        WriteShared(code_.Offset(first, (row * tile_.pitch()) +
                                            (unit % across * kUnitColumns)),
                    code_.Slice(sums_[unit].Get(), 2 * half, 2));
      }
    }
    function_.Barrier();
  }

  // The block's threads finish the tile's runs in turns, row by row.
  int RunCount() const { return tile_.rows * tile_.columns / epilogue_.lanes; }
  int Turns() const {
    return static_cast<int>(DivideRoundingUp(RunCount(), tile_.threads()));
  }
  Value RunOf(int turn) {
    return function_.ThreadIndex() + (turn * tile_.threads());
  }
  std::pair<Value, Value> RowAndColumn(Value run) {
    const int across = tile_.columns / epilogue_.lanes;
    return {code_.DivUnsigned(run, across),
            code_.ModUnsigned(run, across) * epilogue_.lanes};
  }

  // This thread's runs of the result, with their loads started.
  std::vector<BodyEmitter> StartEpilogue() {
    const int m = kernel_.m_axis();
    const int n = kernel_.n_axis();
    function_.AssumeAlignment(epilogue_.assumptions);
    std::vector<BodyEmitter> runs;
    for (int turn = 0; turn < Turns(); ++turn) {
      const auto [down, along] = RowAndColumn(RunOf(turn));
      const Value row = origin_[m] + down;
      const Value column = origin_[n] + along;
      const Value inside =
          function_.Below(RunOf(turn), RunCount(), tile_.threads()) &
          IsInside(function_, row, m, tile_.rows) &
          IsInside(function_, column, n, tile_.columns);
      runs.emplace_back(function_.frame(),
                        Point{With(origin_, {{m, row}, {n, column}}), n,
                              epilogue_.lanes, inside});
    }
    for (const NodeId load : LoadsOf(kernel_, RootsOf(kernel_.stores))) {
      for (BodyEmitter& run : runs) run.Emit(load);
    }
    return runs;
  }

  void Finish(absl::Span<BodyEmitter> runs) {
    for (int turn = 0; turn < Turns(); ++turn) {
      const auto [row, column] =
          RowAndColumn(code_.Min(RunOf(turn), RunCount() - 1));
      std::vector<Value> parts(tile_.shares);
      for (int share = 0; share < tile_.shares; ++share) {
        parts[share] = LoadShared(
            SharedSums(function_.Index(share), row, column), epilogue_.lanes);
      }
      runs[turn].Set(MainNode(kernel_),
                     function_.CombineInTree(ScalarOp::kAdd, std::move(parts)));
    }
    function_.EmitStores(runs, kernel_.stores);
  }

  LoopFunction& function_;
  CodeBuilder& code_;
  const Kernel& kernel_;
  const UnitTile& tile_;
  const Operands& operands_;
  const RunForm& epilogue_;
  UnitThread thread_;
  Axes origin_;
  Value band_;                  // This warp's first row in the tile.
  Value share_;                 // Which share of k it has.
  std::vector<Variable> sums_;  // Row by row of units.
  Value shared_;
};

std::optional<Operands> MatchOperands(const Kernel& kernel) {
  const std::optional<UnitOperand> left = UnitOperand::Match(kernel, 0);
  const std::optional<UnitOperand> right = UnitOperand::Match(kernel, 1);
  if (!left || !right) return std::nullopt;
  return Operands{*left, *right};
}

}  // namespace

bool SuitsMatrixUnits(const Kernel& kernel, const CudaMachine& machine) {
  return MatchOperands(kernel) &&
         ChooseUnitTile(kernel, machine, SymbolHints(kernel)) != nullptr;
}

std::vector<Method> UnitMatmulMethods(const Study& study) {
  const Kernel& kernel = *study.kernel;
  const std::optional<Operands> operands = MatchOperands(kernel);
  if (!operands) return {};
  RunForm depth = {kernel.k_axis(), kUnitRun, study.assumptions};
  for (const UnitOperand& operand : *operands) {
    if (!operand.AssumeAligned(kernel, depth.assumptions)) return {};
  }
  const int right = (*operands)[1].buffer(kernel);
  kernel.buffers[(*operands)[1].buffer(kernel)].is_input;
  std::vector<Method> methods;
  methods.reserve(kUnitTiles.size());
  for (const UnitTile& tile : kUnitTiles) {
    const RunForm epilogue = EpilogueForm(study, tile.epilogue_lanes());
    methods.push_back(
        {{depth, epilogue},
         {{absl::StrCat("units", tile.rows, "x", tile.columns, "_by",
                        tile.shares),
           tile.threads(), 1,
           [&tile, operands = *operands, epilogue](LoopFunction& function) {
             UnitEmitter(function, tile, operands, epilogue).Emit();
           }}},
         [&tile, right, kernel = study.kernel, machine = study.machine](
             const CudaLaunchFacts& facts) -> std::optional<CudaLaunchPlan> {
           if (ChooseUnitTile(*kernel, machine, facts.symbols) != &tile)
             return std::nullopt;
           return CudaLaunchPlan{{CudaGrid{
               .blocks = {SizeAt(TileCount(*kernel, tile.axes(*kernel)),
                                 facts.symbols),
                          1, 1},
               .parameters = {
                   static_cast<int64_t>((facts.unsettled >> right) & 1)}}}};
         }});
  }
  return methods;
}

}  // namespace sirocco::cuda_contraction
