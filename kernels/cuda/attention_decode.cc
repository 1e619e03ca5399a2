// Attention for a few query rows. A team of neighbouring threads covers the
// width of a key and of a value, and a block's teams take different keys, each
// with a softmax of its own until they combine at the end.
#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_softmax.h"
#include "kernels/cuda/contraction_tiles.h"

namespace sirocco::cuda_contraction {
namespace {

constexpr int kThreads = Tuning::kBlock;

// What each part of a split leaves in scratch, for each outer point.
enum Partial : uint8_t { kPeak, kTotal, kSum, kPartialCount };

Value PartialAt(LoopFunction& function, Value part, int partial, Value point) {
  const Kernel& kernel = function.kernel();
  const Value points = function.frame().Emit(kernel.OuterCount());
  return function.code().Offset(
      function.Scratch(SumType(kernel)),
      (((part * int{kPartialCount}) + partial) * points) + point);
}

struct DecodeShape {
  RunForm key;  // Also of the query.
  RunForm value;
  int rows = 1;
  int team = 1;
  int runs = 1;  // The keys of a team in one step.
  // Whether blocks share the keys, and a second grid combines their parts.
  bool split = false;

  int teams() const { return kThreads / team; }
  int step() const { return teams() * runs; }
  int columns() const { return team * value.lanes; }
  std::vector<TiledAxis> Tiles(const Kernel& kernel) const {
    return {{kernel.m_axis(), rows}, {kernel.n_axis(), columns()}};
  }
};

class DecodeEmitter {
 public:
  DecodeEmitter(LoopFunction& function, const DecodeShape& shape)
      : function_(function),
        code_(function.code()),
        kernel_(function.kernel()),
        shape_(shape),
        m_(kernel_.m_axis()),
        n_(kernel_.n_axis()),
        j_(kernel_.j_axis()),
        d_(kernel_.d_axis()),
        origin_(Origin()),
        start_(Start()) {}

  void Emit() {
    function_.PrefetchAndWait(LocateFirstStep());
    // ptxas would move invariant loads past the barrier in Step.
    function_.frame().invariant_loads = false;
    StageQuery();
    for (int row = 0; row < shape_.rows; ++row) {
      softmaxes_.emplace_back(function_);
      sums_.emplace_back(code_.Float(0, SumType(kernel_), shape_.value.lanes));
    }
    Value step = function_.Index(shape_.step());
    if (shape_.split) step = step * function_.BlockCount(1);
    // Every thread takes every step, since teams shuffle within a warp.
    code_.For(FirstKey(), KeysEnd(function_, origin_[m_], shape_.rows), step,
              [&](Value first) { Step(first + start_[j_]); });
    Combine();
  }

 private:
  Axes Origin() {
    return TileOrigin(function_, function_.BlockIndex(), shape_.Tiles(kernel_));
  }

  Value FirstKey() {
    return shape_.split ? function_.BlockIndex(1) * shape_.step()
                        : function_.Index(0);
  }

  // This thread's place in a step.
  Axes Start() {
    const Axes origin = Origin();
    const Value thread = function_.ThreadIndex();
    const Value member = thread & (shape_.team - 1);
    const int lanes = shape_.value.lanes;
    return With(origin, {{n_, Clamp(function_, origin[n_] + (member * lanes),
                                    n_, shape_.columns(), lanes)},
                         {j_, code_.DivUnsigned(thread, shape_.team)},
                         {d_, member * shape_.key.lanes}});
  }

  Value Key(Value first, int run) const {
    return first + (run * shape_.teams());
  }
  Axes AtKey(const Axes& axes, Value first, int run) {
    return With(axes,
                {{j_, Clamp(function_, Key(first, run), j_, shape_.step())}});
  }
  Axes AtRow(const Axes& axes, Value row) {
    return With(axes,
                {{m_, Clamp(function_, origin_[m_] + row, m_, shape_.rows)}});
  }

  std::vector<Value> LocateFirstStep() {
    std::vector<Value> pointers;
    if (kernel_.InnerCount() == 0) return pointers;
    Axes start = Start();
    start[d_] = Clamp(function_, start[d_], d_,
                      int64_t{shape_.team} * shape_.key.lanes, 1);
    for (int run = 0; run < shape_.runs; ++run) {
      const Axes at = AtKey(start, FirstKey() + start[j_], run);
      LocateLoads(function_, OperandOf(kernel_, kKey), at, pointers);
      LocateLoads(function_, OperandOf(kernel_, kValue), at, pointers);
    }
    return pointers;
  }

  // A computed query, such as a rotated one, is evaluated once for the block.
  void StageQuery() {
    const NodeId query = OperandOf(kernel_, kQuery);
    const int64_t depth = kernel_.extents[d_].constant().value_or(0);
    if (CostOf(kernel_, query) == 1 || depth == 0 ||
        depth > Tuning::kLongestStagedQuery) {
      return;
    }
    staged_query_ =
        function_.SharedArray(SumType(kernel_), shape_.rows * depth);
    code_.For(
        function_.ThreadIndex(), shape_.rows * depth, kThreads, [&](Value i) {
          const Axes at = With(AtRow(origin_, code_.DivUnsigned(i, depth)),
                               {{d_, code_.ModUnsigned(i, depth)}});
          code_.Write(code_.Offset(staged_query_, i),
                      OperandRun(function_, query, at).Get());
        });
    function_.Barrier();
  }

  Value Query(int row, Value d) {
    if (staged_query_) {
      const int64_t depth = kernel_.extents[d_].offset();
      return LoadShared(code_.Offset(staged_query_, d + (row * depth)),
                        shape_.key.lanes);
    }
    return OperandRun(function_, OperandOf(kernel_, kQuery), shape_.key,
                      With(AtRow(origin_, function_.Index(row)), {{d_, d}}))
        .Get();
  }

  // This thread's share of each dot product, by row and then by run.
  std::vector<Variable> Dots(Value first) {
    std::vector<Variable> dots(static_cast<size_t>(shape_.rows) * shape_.runs);
    for (Variable& dot : dots) dot = Variable(code_.Float(0, SumType(kernel_)));
    const auto add = [&](Value d) {
      std::vector<OperandRun> keys;
      keys.reserve(shape_.runs);
      for (int run = 0; run < shape_.runs; ++run) {
        keys.emplace_back(function_, OperandOf(kernel_, kKey), shape_.key,
                          With(AtKey(origin_, first, run), {{d_, d}}));
      }
      std::vector<Value> queries(shape_.rows);
      for (int row = 0; row < shape_.rows; ++row) queries[row] = Query(row, d);
      for (int run = 0; run < shape_.runs; ++run) {
        const Value key = keys[run].Get();
        for (int row = 0; row < shape_.rows; ++row) {
          const Variable& dot = dots[(row * shape_.runs) + run];
          dot.Set(AddProducts(queries[row], key, dot.Get()));
        }
      }
    };
    code_.For(start_[d_], function_.frame().Emit(kernel_.extents[d_]),
              shape_.team * shape_.key.lanes, add);
    return dots;
  }

  // By row and then by run, if there is a bias.
  std::vector<OperandRun> Biases(Value first) {
    std::vector<OperandRun> biases;
    const NodeId bias = OperandOf(kernel_, kBias);
    for (int row = 0; bias != kNoNode && row < shape_.rows; ++row) {
      for (int run = 0; run < shape_.runs; ++run) {
        biases.emplace_back(
            function_, bias,
            AtKey(AtRow(origin_, function_.Index(row)), first, run));
      }
    }
    return biases;
  }

  void Step(Value first) {
    std::vector<OperandRun> value_runs;
    std::vector<Value> inside;
    for (int run = 0; run < shape_.runs; ++run) {
      value_runs.emplace_back(function_, OperandOf(kernel_, kValue),
                              shape_.value, AtKey(start_, first, run));
      inside.push_back(IsInside(function_, Key(first, run), j_, shape_.step()));
    }
    std::vector<OperandRun> biases = Biases(first);
    // Or ptxas would start those loads only once the keys have come.
    function_.Barrier();
    const std::vector<Variable> dots = Dots(first);
    std::vector<std::vector<Value>> scores(shape_.rows);
    for (int row = 0; row < shape_.rows; ++row) {
      for (int run = 0; run < shape_.runs; ++run) {
        const int i = (row * shape_.runs) + run;
        const Value dot = function_.ReduceAcrossThreads(
            ScalarOp::kAdd, dots[i].Get(), shape_.team);
        scores[row].push_back(
            Score(function_, dot, biases.empty() ? Value() : biases[i].Get(),
                  origin_[m_] + row, Key(first, run), inside[run]));
      }
      Raise(row, function_.CombineInTree(ScalarOp::kMax, scores[row]));
    }
    for (int run = 0; run < shape_.runs; ++run) {
      const Value value = value_runs[run].GetIf(inside[run]);
      for (int row = 0; row < shape_.rows; ++row) {
        const Value weight = softmaxes_[row].Weight(scores[row][run]);
        softmaxes_[row].Add(weight);
        sums_[row].Set(code_.MulAdd(value, weight, sums_[row].Get()));
      }
    }
  }

  void Raise(int row, Value score) {
    sums_[row].Set(sums_[row].Get() * softmaxes_[row].Raise(score));
  }

  // Brings every team to the block's peaks, and returns them.
  std::vector<Value> SharePeaks() {
    std::vector<Value> peaks(shape_.rows);
    for (int row = 0; row < shape_.rows; ++row) {
      peaks[row] = softmaxes_[row].peak();
    }
    peaks = function_.ReduceAcrossThreads(
        std::vector(shape_.rows, ScalarOp::kMax), peaks, kThreads);
    for (int row = 0; row < shape_.rows; ++row) Raise(row, peaks[row]);
    return peaks;
  }

  void Combine() {
    const std::vector<Value> peaks = SharePeaks();
    const int lanes = shape_.value.lanes;
    std::vector<Value> own_totals;
    std::vector<Value> own_sums;
    for (int row = 0; row < shape_.rows; ++row) {
      own_totals.push_back(softmaxes_[row].total());
      for (int lane = 0; lane < lanes; ++lane) {
        own_sums.push_back(code_.Lane(sums_[row].Get(), lane));
      }
    }
    GroupSums totals(function_, kThreads, shape_.team, shape_.teams(),
                     own_totals);
    GroupSums sums(function_, kThreads, shape_.team, shape_.teams(), own_sums);
    function_.Barrier();
    const auto finish = [&](Value i) {
      const Value row = code_.DivUnsigned(i, shape_.columns());
      const Value column = code_.ModUnsigned(i, shape_.columns());
      const Value slot = (code_.DivUnsigned(column, lanes) * shape_.rows) + row;
      Value peak = peaks[0];
      for (int other = 1; other < shape_.rows; ++other) {
        peak = code_.Select(row == other, peaks[other], peak);
      }
      Finish(
          With(origin_, {{m_, origin_[m_] + row}, {n_, origin_[n_] + column}}),
          {peak, totals.Total(slot),
           sums.Total((slot * lanes) + code_.ModUnsigned(column, lanes))});
    };
    code_.For(function_.ThreadIndex(), shape_.rows * shape_.columns(), kThreads,
              finish);
  }

  void Finish(const Axes& at, const std::array<Value, kPartialCount>& result) {
    const Value exists = IsInside(function_, at[m_], m_, shape_.rows) &
                         IsInside(function_, at[n_], n_, shape_.columns());
    code_.If(exists, [&] {
      if (!shape_.split) {
        BodyEmitter body(function_.frame(), {at});
        return EmitEpilogue(function_, body,
                            Normalize(result[kSum], result[kTotal]));
      }
      const Value point = FlatOuter(function_, at);
      for (int i = 0; i < kPartialCount; ++i) {
        code_.Write(PartialAt(function_, function_.BlockIndex(1), i, point),
                    result[i]);
      }
    });
  }

  LoopFunction& function_;
  CodeBuilder& code_;
  const Kernel& kernel_;
  const DecodeShape& shape_;
  int m_, n_, j_, d_;
  Axes origin_;
  Axes start_;
  Value staged_query_;
  std::vector<RunningSoftmax> softmaxes_;  // By row, as are the sums.
  std::vector<Variable> sums_;
};

// Parameter 0 is the count of parts.
void EmitCombinedParts(LoopFunction& function) {
  CodeBuilder& code = function.code();
  const DType dtype = SumType(function.kernel());
  const int count = Tuning::kPartsInFlight * 4 / ByteSize(dtype);
  const auto combine = [&](const Axes& axes) {
    const Value point = FlatOuter(function, axes);
    const Value parts = function.Parameter(0);
    RunningSoftmax softmax(function);
    const Variable sum(code.Float(0, dtype));
    code.For(function.Index(0), parts, count, [&](Value first) {
      const std::vector<RunStart> runs = function.Runs(first, parts, 1, count);
      std::array<std::vector<Value>, kPartialCount> loaded;
      for (const RunStart& run : runs) {
        for (int i = 0; i < kPartialCount; ++i) {
          loaded[i].push_back(
              code.Load(PartialAt(function, run.position, i, point)));
        }
      }
      sum.Set(sum.Get() * softmax.Raise(function.CombineInTree(ScalarOp::kMax,
                                                               loaded[kPeak])));
      for (int run = 0; run < count; ++run) {
        const Value weight = softmax.Weight(loaded[kPeak][run]);
        const auto weighted = [&](Partial partial) {
          return code.Select(runs[run].inside, loaded[partial][run] * weight,
                             0);
        };
        softmax.Add(weighted(kTotal));
        sum.Set(sum.Get() + weighted(kSum));
      }
    });
    BodyEmitter body(function.frame(), {axes});
    EmitEpilogue(function, body, Normalize(sum.Get(), softmax.total()));
  };
  ForThisThreadsRun(function, OuterAxes(function.kernel()), 1, combine);
}

DecodeShape ChooseShape(const Study& study, int rows) {
  const Kernel& kernel = *study.kernel;
  DecodeShape shape = {
      OperandForm(study, OperandOf(kernel, kKey), kernel.d_axis()),
      OperandForm(study, OperandOf(kernel, kValue), kernel.n_axis(),
                  static_cast<int>(PowerOfTwoAtMost(Tuning::kAccumulatorBytes /
                                                    ByteSize(SumType(kernel)) /
                                                    Tuning::kSharedQueryRows))),
      rows};
  shape.team = static_cast<int>(std::min<int64_t>(
      kWarpSize,
      PowerOfTwoAtLeast(std::max(
          kernel.extents[kernel.d_axis()].Hint() / shape.key.lanes,
          kernel.extents[kernel.n_axis()].Hint() / shape.value.lanes))));
  shape.runs = rows == 1 ? Tuning::kManyLoads : Tuning::kFewLoads;
  for (const int index : {kKey, kValue}) {
    shape.runs = AffordableRuns(kernel, OperandOf(kernel, index),
                                shape.key.lanes, shape.runs);
  }
  if (const auto keys = kernel.extents[kernel.j_axis()].constant()) {
    shape.runs = static_cast<int>(std::clamp<int64_t>(
        DivideRoundingUp(*keys, shape.teams()), 1, shape.runs));
  }
  return shape;
}

// Gives the blocks of a shape, as (tiles, parts, 1).
class DecodeGrid {
 public:
  DecodeGrid(const Study& study, const DecodeShape& shape)
      : machine_(study.machine),
        tiles_(TileCount(*study.kernel, shape.Tiles(*study.kernel))),
        steps_(CeilDiv(KeysSeen(*study.kernel), shape.step())) {}

  std::array<int64_t, 3> At(Symbols symbols) const {
    const int64_t tiles = SizeAt(tiles_, symbols);
    return {tiles, PartsFor(machine_, tiles, SizeAt(steps_, symbols)), 1};
  }

  // Whether one small grid does it all, so that latency decides.
  bool IsQuick(Symbols symbols) const {
    const auto blocks = At(symbols);
    return blocks[1] == 1 && blocks[0] <= machine_.multiprocessors;
  }

 private:
  static Expr KeysSeen(const Kernel& kernel) {
    const Expr& keys = kernel.extents[kernel.j_axis()];
    return kernel.causal ? Min(keys, kernel.extents[kernel.m_axis()]) : keys;
  }

  CudaMachine machine_;
  Expr tiles_;
  Expr steps_;
};

// Rows share their keys, unless a block for each row is quick.
Method MakeMethod(const Study& study, const DecodeShape& shape,
                  const DecodeGrid& by_row) {
  const std::string label =
      absl::StrCat(shape.split ? "split_" : "", "decode", shape.rows);
  Method method = {.forms = {shape.key, shape.value}};
  method.phases.push_back({label, kThreads, 0, [shape](LoopFunction& function) {
                             DecodeEmitter(function, shape).Emit();
                           }});
  if (shape.split) {
    method.phases.push_back({.label = label + "_combine",
                             .parameter_count = 1,
                             .emit = EmitCombinedParts});
  }
  method.plan =
      [kernel = study.kernel, shape, by_row, grid = DecodeGrid(study, shape)](
          const CudaLaunchFacts& facts) -> std::optional<CudaLaunchPlan> {
    const auto blocks = grid.At(facts.symbols);
    const int64_t parts = blocks[1];
    const bool shares_keys =
        SizeAt(kernel->extents[kernel->m_axis()], facts.symbols) > 1 &&
        !by_row.IsQuick(facts.symbols);
    if (shares_keys != (shape.rows > 1) || shape.split != (parts > 1)) {
      return std::nullopt;
    }
    CudaLaunchPlan plan = {{CudaGrid{.blocks = blocks}}};
    if (shape.split) {
      const int64_t points = SizeAt(kernel->OuterCount(), facts.symbols);
      CudaGrid combine = GridFor(points);
      combine.parameters = {parts};
      plan.commands.emplace_back(std::move(combine));
      plan.scratch_bytes =
          parts * kPartialCount * points * ByteSize(SumType(*kernel));
    }
    return plan;
  };
  return method;
}

}  // namespace

std::vector<Method> DecodeMethods(const Study& study) {
  const Kernel& kernel = *study.kernel;
  const auto shared_rows = static_cast<int>(
      std::min<int64_t>(kernel.extents[kernel.m_axis()].constant().value_or(
                            Tuning::kSharedQueryRows),
                        Tuning::kSharedQueryRows));
  std::vector<DecodeShape> shapes = {ChooseShape(study, 1)};
  if (shared_rows > 1) shapes.push_back(ChooseShape(study, shared_rows));
  const DecodeGrid by_row(study, shapes[0]);
  std::vector<Method> methods;
  for (DecodeShape& shape : shapes) {
    methods.push_back(MakeMethod(study, shape, by_row));
    shape.split = true;
    methods.push_back(MakeMethod(study, shape, by_row));
  }
  return methods;
}

}  // namespace sirocco::cuda_contraction
