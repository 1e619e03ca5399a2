// Half-precision attention that is over within microseconds. A block has 16
// query rows, its warps share the keys, and nothing but their partial results
// passes through shared memory.
#include <algorithm>
#include <array>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_softmax.h"
#include "kernels/cuda/contraction_tiles.h"
#include "kernels/cuda/matrix_units.h"

namespace sirocco::cuda_contraction {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kLargestHead = 128;
constexpr int kKeysOfProduct = 2 * kUnitColumns;  // Of weights with values.
constexpr int kHalfRows = kUnitRows / 2;

struct UnitShape {
  int head;   // Of the queries and keys.
  int width;  // Of the values.
  RunForm query, key, value, epilogue;

  // What a warp takes in one step.
  int keys() const {
    return std::max(head, width) > kLargestHead / 2 ? kKeysOfProduct
                                                    : 2 * kKeysOfProduct;
  }
  int pitch() const { return width + 4; }  // Then the row's peak and total.
};

class UnitEmitter {
 public:
  UnitEmitter(LoopFunction& function, const UnitShape& shape)
      : function_(function),
        code_(function.code()),
        kernel_(function.kernel()),
        shape_(shape),
        thread_(function),
        origin_(TileOrigin(function, function.BlockIndex(),
                           {{kernel_.m_axis(), kUnitRows}})),
        softmax_{RunningSoftmax(function), RunningSoftmax(function)} {}

  void Emit() {
    for (const int half : {0, 1}) {
      rows_[half] =
          Clamp(function_,
                origin_[kernel_.m_axis()] + thread_.quad + (half * kHalfRows),
                kernel_.m_axis(), kUnitRows);
      for (OperandRun& run :
           LoadHead(kQuery, shape_.query, kernel_.m_axis(), rows_[half])) {
        queries_[half].push_back(run.GetPackedIf(function_.True()));
      }
    }
    for (int i = 0; i < shape_.width; i += kUnitColumns)
      sums_.emplace_back(code_.Float(0, DType::kF32, 4));
    code_.For(thread_.warp * shape_.keys(),
              KeysEnd(function_, origin_[kernel_.m_axis()], kUnitRows),
              kWarps * shape_.keys(), [&](Value first) { Step(first); });
    ShareSums();
    const int runs = shape_.width / shape_.epilogue.lanes;
    code_.For(function_.ThreadIndex(), kUnitRows * runs, kThreads,
              [&](Value run) {
                Finish(code_.DivUnsigned(run, runs),
                       code_.ModUnsigned(run, runs) * shape_.epilogue.lanes);
              });
  }

 private:
  Value Key(Value position) {
    return Clamp(function_, position, kernel_.j_axis(), shape_.keys());
  }
  Value IsKey(Value position) {
    return IsInside(function_, position, kernel_.j_axis(), shape_.keys());
  }
  // The keys whose scores this thread gets, counted from the step's first.
  Value OwnKey(Value first, int index) {
    return first + (thread_.member * 2) +
           ((index / 2 * kUnitColumns) + (index % 2));
  }

  std::vector<OperandRun> LoadHead(int operand, const RunForm& form, int axis,
                                   Value position) {
    std::vector<OperandRun> runs;
    for (int d = 0; d < shape_.head; d += kUnitDepth) {
      runs.emplace_back(
          function_, OperandOf(kernel_, operand), form,
          With(origin_, {{axis, position},
                         {kernel_.d_axis(), (thread_.member * kUnitRun) + d}}));
    }
    return runs;
  }

  // A quad loads neighbouring columns, which go to different units.
  std::vector<OperandRun> LoadValues(Value key) {
    const int lanes = shape_.value.lanes;
    std::vector<OperandRun> runs;
    for (int n = 0; n < shape_.width; n += lanes * kUnitColumns) {
      runs.emplace_back(
          function_, OperandOf(kernel_, kValue), shape_.value,
          With(origin_, {{kernel_.j_axis(), Key(key)},
                         {kernel_.n_axis(), (thread_.quad * lanes) + n}}));
    }
    return runs;
  }

  void Step(Value first) {
    const int own = shape_.keys() / kQuadThreads;
    std::vector<std::vector<OperandRun>> keys;
    for (int j = 0; j < shape_.keys(); j += kUnitColumns) {
      keys.push_back(LoadHead(kKey, shape_.key, kernel_.j_axis(),
                              Key(first + thread_.quad + j)));
    }
    std::vector<std::vector<OperandRun>> values(own);
    std::array<std::vector<Value>, 2> biases;
    for (int i = 0; i < own; ++i) {
      values[i] = LoadValues(OwnKey(first, i));
      for (const int half : {0, 1})
        biases[half].push_back(Bias(rows_[half], Key(OwnKey(first, i))));
    }
    std::vector<Value> dots;
    for (std::vector<OperandRun>& runs : keys) {
      Value& dot = dots.emplace_back(code_.Float(0, DType::kF32, 4));
      for (size_t d = 0; d < runs.size(); ++d) {
        dot = MultiplyRuns(function_, queries_[0][d], queries_[1][d],
                           runs[d].GetPackedIf(function_.True()), dot);
      }
    }
    std::array<Value, 2> weights;
    std::array<Value, 2> factors;
    for (const int half : {0, 1}) {
      std::vector<Value> scores(own);
      for (int i = 0; i < own; ++i) {
        const Value key = OwnKey(first, i);
        scores[i] =
            Score(function_, code_.Lane(dots[i / 2], (2 * half) + (i % 2)),
                  biases[half][i], rows_[half], key, IsKey(key));
      }
      factors[half] = softmax_[half].Raise(AcrossQuad(
          ScalarOp::kMax, function_.CombineInTree(ScalarOp::kMax, scores)));
      for (Value& score : scores) score = softmax_[half].Weight(score);
      softmax_[half].Add(function_.CombineInTree(ScalarOp::kAdd, scores));
      weights[half] = EmitCast(function_.frame().math, code_.FromLanes(scores),
                               queries_[0][0].dtype);
    }
    AddValues(first, weights,
              code_.FromLanes({factors[0], factors[0], factors[1], factors[1]}),
              values);
  }

  Value Bias(Value row, Value key) {
    const NodeId bias = OperandOf(kernel_, kBias);
    if (bias == kNoNode) return {};
    return OperandRun(function_, bias,
                      With(origin_,
                           {{kernel_.m_axis(), row}, {kernel_.j_axis(), key}}))
        .Get();
  }

  Value AcrossQuad(ScalarOp op, Value value) {
    return function_.ReduceAcrossThreads(op, value, kQuadThreads);
  }

  void AddValues(Value first, const std::array<Value, 2>& weights,
                 Value factors, std::vector<std::vector<OperandRun>>& values) {
    auto sum = sums_.begin();
    for (size_t run = 0; run < values[0].size(); ++run) {
      std::vector<Value> rows(values.size());
      for (int i = 0; i < std::ssize(values); ++i)
        rows[i] = values[i][run].GetPackedIf(IsKey(OwnKey(first, i)));
      for (int lane = 0; lane < shape_.value.lanes; ++lane, ++sum) {
        std::vector<Value> column = rows;
        for (Value& element : column) element = code_.Lane(element, lane);
        sum->Set(MultiplyRuns(function_, weights[0], weights[1],
                              code_.FromLanes(column), sum->Get() * factors));
      }
    }
  }

  Value SharedRow(Value warp, Value row) {
    return code_.Offset(shared_, ((warp * kUnitRows) + row) * shape_.pitch());
  }

  void ShareSums() {
    shared_ = function_.SharedArray(
        DType::kF32, int64_t{kWarps} * kUnitRows * shape_.pitch());
    const int lanes = shape_.value.lanes;
    for (const int half : {0, 1}) {
      const Value row =
          SharedRow(thread_.warp, thread_.quad + (half * kHalfRows));
      for (int unit = 0; unit < std::ssize(sums_); unit += 4) {
        for (const int side : {0, 1}) {
          std::array<Value, 4> run;
          for (int i = 0; i < 4; ++i)
            run[i] = code_.Lane(sums_[unit + i].Get(), (2 * half) + side);
          const int column = (unit / lanes * lanes * kUnitColumns) +
                             (side * lanes) + (unit % lanes);
          WriteShared(
              code_.Offset(row, (thread_.member * (2 * lanes)) + column),
              code_.FromLanes(run));
        }
      }
      const Value totals =
          code_.FromLanes({softmax_[half].peak(),
                           AcrossQuad(ScalarOp::kAdd, softmax_[half].total())});
      code_.If(thread_.member == 0,
               [&] { WriteShared(code_.Offset(row, shape_.width), totals); });
    }
    function_.Barrier();
  }

  void Finish(Value row, Value column) {
    const int lanes = shape_.epilogue.lanes;
    std::vector<Value> peaks(kWarps);
    for (int warp = 0; warp < kWarps; ++warp) {
      peaks[warp] = code_.Load(
          code_.Offset(SharedRow(function_.Index(warp), row), shape_.width));
    }
    RunningSoftmax softmax(function_);
    softmax.Raise(function_.CombineInTree(ScalarOp::kMax, peaks));
    Value sum = code_.Float(0, DType::kF32, lanes);
    for (int warp = 0; warp < kWarps; ++warp) {
      const Value part = SharedRow(function_.Index(warp), row);
      const Value weight = softmax.Weight(peaks[warp]);
      softmax.Add(code_.Load(code_.Offset(part, shape_.width + 1)) * weight);
      sum = code_.MulAdd(LoadShared(code_.Offset(part, column), lanes), weight,
                         sum);
    }
    const int m = kernel_.m_axis();
    code_.If(IsInside(function_, origin_[m] + row, m, kUnitRows), [&] {
      function_.AssumeAlignment(shape_.epilogue.assumptions);
      BodyEmitter body(
          function_.frame(),
          {With(origin_, {{m, origin_[m] + row}, {kernel_.n_axis(), column}}),
           kernel_.n_axis(), lanes});
      EmitEpilogue(function_, body, Normalize(sum, softmax.total()));
    });
  }

  LoopFunction& function_;
  CodeBuilder& code_;
  const Kernel& kernel_;
  const UnitShape& shape_;
  UnitThread thread_;
  Axes origin_;
  // These three are for the upper and the lower row.
  std::array<RunningSoftmax, 2> softmax_;
  std::array<Value, 2> rows_;
  std::array<std::vector<Value>, 2> queries_;
  std::vector<Variable> sums_;  // By unit.
  Value shared_;
};

}  // namespace

std::vector<Method> UnitAttentionMethods(const Study& study) {
  const Kernel& kernel = *study.kernel;
  const int64_t head = kernel.extents[kernel.d_axis()].constant().value_or(0);
  const int64_t width = kernel.extents[kernel.n_axis()].constant().value_or(0);
  const auto fits = [](int64_t size) {
    return size > 0 && size <= kLargestHead && size % kUnitDepth == 0;
  };
  if (!HasHalfOperands(kernel) || !fits(head) || !fits(width)) return {};
  for (const int index : {kQuery, kKey, kValue}) {
    if (CostOf(kernel, OperandOf(kernel, index)) > 1) return {};
  }
  const int value_lanes =
      width % (int64_t{kUnitRun} * kUnitColumns) == 0 ? kUnitRun : kUnitRun / 2;
  const UnitShape shape = {
      static_cast<int>(head),
      static_cast<int>(width),
      OperandForm(study, OperandOf(kernel, kQuery), kernel.d_axis()),
      OperandForm(study, OperandOf(kernel, kKey), kernel.d_axis()),
      OperandForm(study, OperandOf(kernel, kValue), kernel.n_axis(),
                  value_lanes),
      EpilogueForm(study, 4)};
  if (shape.query.lanes != kUnitRun || shape.key.lanes != kUnitRun ||
      shape.value.lanes != value_lanes)
    return {};
  return {{{shape.query, shape.key, shape.value, shape.epilogue},
           {{"units", kThreads, 0,
             [shape](LoopFunction& function) {
               UnitEmitter(function, shape).Emit();
             }}},
           [bytes = 2.0 * static_cast<double>(head + width),
            kernel = study.kernel, machine = study.machine](
               const CudaLaunchFacts& facts) -> std::optional<CudaLaunchPlan> {
             const int64_t blocks =
                 SizeAt(TileCount(*kernel, {{kernel->m_axis(), kUnitRows}}),
                        facts.symbols);
             const int64_t keys =
                 SizeAt(kernel->extents[kernel->j_axis()], facts.symbols);
             if (SizeAt(kernel->extents[kernel->m_axis()], facts.symbols) <=
                     Tuning::kDecodeRows ||
                 MicrosecondsToRead(machine, blocks,
                                    bytes * static_cast<double>(keys)) >
                     Tuning::kUnitAttentionMicroseconds) {
               return std::nullopt;
             }
             return CudaLaunchPlan{{CudaGrid{.blocks = {blocks, 1, 1}}}};
           }}};
}

}  // namespace sirocco::cuda_contraction
