// A product of a few rows with a wide operand, the weights, at the speed of
// memory. With few columns instead, rows and columns swap their names here.
//
// A group of `depth` threads shares k for `columns` neighbouring columns, and a
// block has `width` groups. Neighbouring threads follow the weights' memory.
#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/contraction_function.h"
#include "kernels/cuda/matmul.h"

namespace sirocco::cuda_contraction {
namespace {

struct MatvecShape {
  int row_axis;
  int column_axis;
  NodeId input;
  NodeId weights;
  RunForm form;  // Along k or the columns.
  int rows = 1;
  int columns = 1;
  int depth = 1;
  int width = 1;
  int runs = 1;  // Along k, in one step.
  // Whether blocks share k, and leave their sums in scratch for a second grid.
  bool split = false;

  bool along_columns() const { return form.axis == column_axis; }
  int threads() const { return depth * width; }
  int sums() const { return rows * columns; }
  int k_lanes() const { return along_columns() ? 1 : form.lanes; }
  int64_t run_stride() const { return int64_t{depth} * k_lanes(); }
  int64_t step() const { return run_stride() * runs; }
  Expr Groups(const Kernel& kernel) const {
    return TileCount(kernel, {{column_axis, columns}});
  }
};

class MatvecEmitter {
 public:
  MatvecEmitter(LoopFunction& function, const MatvecShape& shape)
      : function_(function),
        code_(function.code()),
        kernel_(function.kernel()),
        shape_(shape) {}

  void Emit() {
    function_.PrefetchAndWait(LocateFirstStep());
    const int slots = shape_.width * shape_.sums();
    if (slots > shape_.threads()) {
      GroupSums sums = Accumulate();
      code_.For(function_.ThreadIndex(), slots, shape_.threads(),
                [&](Value slot) {
                  BodyEmitter output = OutputAt(slot);
                  Finish(output, sums, slot);
                });
      return;
    }
    const Value slot = function_.ThreadIndex();
    BodyEmitter output = OutputAt(slot);
    const std::vector<NodeId> loads = LoadsOf(kernel_, RootsOf(kernel_.stores));
    if (!shape_.split && !loads.empty()) {
      // The epilogue's loads start first. The barrier keeps them there, which
      // it would not do for invariant ones.
      function_.frame().invariant_loads = false;
      for (const NodeId load : loads) output.Emit(load);
      function_.Barrier();
    }
    GroupSums sums = Accumulate();
    Finish(output, sums, slot);
  }

 private:
  Value InGrid(Value group) {
    return (function_.BlockIndex() * shape_.width) + group;
  }

  Axes OriginOf(Value group) {
    return TileOrigin(function_, group, {{shape_.column_axis, shape_.columns}});
  }

  // This thread's first column and first k. Spare groups repeat the last.
  Axes Start() {
    const Value thread = function_.ThreadIndex();
    const int fast = shape_.along_columns() ? shape_.width : shape_.depth;
    Value member = thread & (fast - 1);
    Value group = code_.DivUnsigned(thread, fast);
    if (shape_.along_columns()) std::swap(member, group);
    group = InGrid(group);
    const Expr groups = shape_.Groups(kernel_);
    if (Mod(groups, shape_.width) != 0) {
      group = code_.Min(group, function_.frame().Emit(groups - 1));
    }
    Value k = member * shape_.k_lanes();
    if (shape_.split) k = k + (function_.BlockIndex(1) * shape_.step());
    return With(OriginOf(group), {{kernel_.k_axis(), k}});
  }

  Axes AtRun(const Axes& start, int run) {
    const int k = kernel_.k_axis();
    return With(start,
                {{k, Clamp(function_, start[k] + (run * shape_.run_stride()), k,
                           shape_.step(), shape_.k_lanes())}});
  }

  // Where the weights are loaded at one k.
  std::vector<Axes> WeightPoints(const Axes& at) {
    if (shape_.along_columns()) return {at};
    const int axis = shape_.column_axis;
    std::vector<Axes> points(shape_.columns, at);
    for (int column = 1; column < shape_.columns; ++column) {
      points[column][axis] =
          Clamp(function_, at[axis] + column, axis, shape_.columns);
    }
    return points;
  }

  std::vector<Value> LocateFirstStep() {
    std::vector<Value> pointers;
    if (kernel_.InnerCount() == 0) return pointers;
    const Axes start = Start();
    for (int run = 0; run < shape_.runs; ++run) {
      for (const Axes& point : WeightPoints(AtRun(start, run))) {
        LocateLoads(function_, shape_.weights, point, pointers);
      }
    }
    return pointers;
  }

  GroupSums Accumulate() {
    std::vector<Variable> totals;
    totals.reserve(shape_.sums());
    for (int i = 0; i < shape_.sums(); ++i) {
      totals.emplace_back(code_.Float(0, SumType(kernel_)));
    }
    const Axes start = Start();
    const int k = kernel_.k_axis();
    Value step = function_.Index(shape_.step());
    if (shape_.split) step = step * function_.BlockCount(1);
    code_.For(start[k], function_.frame().Emit(kernel_.extents[k]), step,
              [&](Value first) { Step(With(start, {{k, first}}), totals); });
    std::vector<Value> values;
    values.reserve(totals.size());
    for (const Variable& total : totals) values.push_back(total.Get());
    GroupSums sums(function_, shape_.threads(),
                   shape_.along_columns() ? shape_.width : 1, shape_.depth,
                   std::move(values));
    function_.Barrier();
    return sums;
  }

  void Step(const Axes& start, absl::Span<const Variable> totals) {
    std::vector<std::vector<OperandRun>> weights(shape_.runs);
    std::vector<std::vector<OperandRun>> inputs(shape_.runs);
    for (int run = 0; run < shape_.runs; ++run) {
      for (const Axes& point : WeightPoints(AtRun(start, run))) {
        weights[run].emplace_back(function_, shape_.weights, shape_.form,
                                  point);
      }
    }
    for (int run = 0; run < shape_.runs; ++run) {
      for (int row = 0; row < shape_.rows; ++row) {
        inputs[run].push_back(InputRun(AtRun(start, run), row));
      }
    }
    const int k = kernel_.k_axis();
    for (int run = 0; run < shape_.runs; ++run) {
      const Value inside =
          run == 0 ? function_.True()
                   : IsInside(function_, start[k] + (run * shape_.run_stride()),
                              k, shape_.step());
      AddRun(weights[run], inputs[run], inside, totals);
    }
  }

  OperandRun InputRun(Axes at, int row) {
    at[shape_.row_axis] =
        Clamp(function_, function_.Index(row), shape_.row_axis, shape_.rows);
    if (shape_.along_columns()) return {function_, shape_.input, at};
    return {function_, shape_.input, shape_.form, at};
  }

  // Both sides are zero past the end, since either could be infinite.
  void AddRun(std::vector<OperandRun>& weights, std::vector<OperandRun>& inputs,
              Value inside, absl::Span<const Variable> totals) {
    std::vector<Value> columns;
    for (OperandRun& weight : weights) {
      const Value run = weight.GetIf(inside);
      for (int lane = 0; lane < run.lanes; lane += shape_.k_lanes()) {
        columns.push_back(code_.Slice(run, lane, shape_.k_lanes()));
      }
    }
    for (int row = 0; row < shape_.rows; ++row) {
      const Value input = inputs[row].GetIf(inside);
      for (int column = 0; column < shape_.columns; ++column) {
        const Variable& total = totals[(row * shape_.columns) + column];
        total.Set(AddProducts(input, columns[column], total.Get()));
      }
    }
  }

  // The point of one of the block's sums, masked if there is none.
  BodyEmitter OutputAt(Value slot) {
    const Value group = InGrid(code_.DivUnsigned(slot, shape_.sums()));
    const Value sum = code_.ModUnsigned(slot, shape_.sums());
    Axes axes = OriginOf(group);
    Value& column = axes[shape_.column_axis];
    column = column + code_.ModUnsigned(sum, shape_.columns);
    const Value row = code_.DivUnsigned(sum, shape_.columns);
    axes[shape_.row_axis] = row;
    const Value exists =
        (slot < shape_.width * shape_.sums()) &
        function_.Below(group, shape_.Groups(kernel_), shape_.width) &
        IsInside(function_, column, shape_.column_axis, shape_.columns) &
        IsInside(function_, row, shape_.row_axis, shape_.rows);
    return {function_.frame(), {.axes = axes, .mask = exists}};
  }

  void Finish(BodyEmitter& output, GroupSums& sums, Value slot) {
    code_.If(output.point().mask, [&] {
      const Value total = sums.Total(slot);
      if (!shape_.split) return EmitEpilogue(function_, output, total);
      const Value part = function_.BlockIndex(1) *
                         function_.frame().Emit(kernel_.OuterCount());
      code_.Write(
          code_.Offset(function_.Scratch(total.dtype),
                       part + FlatOuter(function_, output.point().axes)),
          total);
    });
  }

  LoopFunction& function_;
  CodeBuilder& code_;
  const Kernel& kernel_;
  const MatvecShape& shape_;
};

// Parameter 0 is the count of parts.
void EmitSumOfParts(LoopFunction& function) {
  const Kernel& kernel = function.kernel();
  CodeBuilder& code = function.code();
  ForThisThreadsRun(function, OuterAxes(kernel), 1, [&](const Axes& axes) {
    const Value first = code.Offset(function.Scratch(SumType(kernel)),
                                    FlatOuter(function, axes));
    const Value points = function.frame().Emit(kernel.OuterCount());
    const Value total = function.CombineRange(
        {MainNode(kernel)}, 1, function.Index(0), function.Parameter(0), 1,
        [&](NodeId, Value part) {
          return code.Load(code.Offset(first, part * points));
        })[0];
    BodyEmitter body(function.frame(), {axes});
    EmitEpilogue(function, body, total);
  });
}

int AtMost(int64_t value, int limit) {
  return static_cast<int>(std::clamp<int64_t>(value, 1, limit));
}

class MatvecShaper {
 public:
  MatvecShaper(const Study& study, bool swapped)
      : study_(study),
        kernel_(*study.kernel),
        row_axis_(swapped ? kernel_.n_axis() : kernel_.m_axis()),
        column_axis_(swapped ? kernel_.m_axis() : kernel_.n_axis()),
        input_(OperandOf(kernel_, swapped ? 1 : 0)),
        weights_(OperandOf(kernel_, swapped ? 0 : 1)),
        k_(std::max<int64_t>(kernel_.InnerCount().Hint(), 1)),
        weight_bytes_(ByteSize(kernel_.nodes[weights_].dtype)) {}

  MatvecShape Choose(int rows) const {
    const auto most_columns = static_cast<int>(PowerOfTwoAtMost(
        Tuning::kAccumulatorBytes / ByteSize(SumType(kernel_)) / rows));
    const bool along_columns =
        PrefersAxis(study_, weights_, column_axis_, kernel_.k_axis());
    const auto affordable_lanes = static_cast<int>(PowerOfTwoAtMost(
        Tuning::kUnrolledCost * 2 / (CostOf(kernel_, input_) * rows)));
    MatvecShape shape = {
        row_axis_,
        column_axis_,
        input_,
        weights_,
        along_columns
            ? OperandForm(study_, weights_, column_axis_, most_columns)
            : OperandForm(study_, weights_, kernel_.k_axis(), affordable_lanes),
        rows};
    if (along_columns) {
      ShapeAlongColumns(shape);
    } else {
      ShapeAlongDepth(shape, most_columns);
    }
    // Even steps leave the fewest runs past the end.
    const int64_t runs = DivideRoundingUp(k_, shape.run_stride());
    shape.runs = AtMost(
        DivideRoundingUp(runs, DivideRoundingUp(runs, shape.runs)), shape.runs);
    return shape;
  }

 private:
  int64_t Groups(const MatvecShape& shape) const {
    return shape.Groups(kernel_).Hint();
  }

  int Loads(const MatvecShape& shape) const {
    const double bytes = static_cast<double>(Groups(shape)) * shape.columns *
                         static_cast<double>(k_) * weight_bytes_;
    return AffordableRuns(kernel_, weights_, shape.form.lanes,
                          bytes >= Tuning::kLargeOperandBytes ||
                                  shape.along_columns() || shape.form.lanes == 1
                              ? Tuning::kManyLoads
                              : Tuning::kFewLoads);
  }

  void ShapeAlongDepth(MatvecShape& shape, int most_columns) const {
    // More rows need more columns to share each load of the input.
    shape.columns =
        AtMost(PowerOfTwoAtLeast(kernel_.extents[column_axis_].Hint()),
               std::min(shape.rows == 1 ? 1 : 4, most_columns));
    const int loads = Loads(shape);
    shape.columns = std::min(shape.columns, loads);
    const int input_runs =
        AffordableRuns(kernel_, input_, shape.form.lanes, Tuning::kManyLoads);
    shape.runs = AtMost(input_runs / shape.rows, loads / shape.columns);
    shape.depth = AtMost(PowerOfTwoAtLeast(DivideRoundingUp(
                             k_, int64_t{shape.form.lanes} * shape.runs)),
                         Tuning::kBlock);
    const int64_t enough_threads = int64_t{study_.machine.multiprocessors} *
                                   Tuning::kResidentThreads /
                                   std::min(shape.rows, 4);
    while (shape.depth > kWarpSize &&
           Groups(shape) * shape.depth > enough_threads) {
      shape.depth /= 2;
    }
    shape.width = std::max(Tuning::kSmallBlock / shape.depth, 1);
  }

  void ShapeAlongColumns(MatvecShape& shape) const {
    shape.columns = shape.form.lanes;
    const int input_runs =
        AffordableRuns(kernel_, input_, shape.rows, Tuning::kManyLoads);
    shape.runs = std::min({Loads(shape), input_runs,
                           shape.rows > 2 ? Tuning::kFewLoads : input_runs});
    const int run_bytes = shape.columns * weight_bytes_;
    const int least_bytes = k_ <= Tuning::kShortDepth
                                ? Tuning::kNarrowSegmentBytes
                                : Tuning::kSegmentBytes;
    int width = AtMost(PowerOfTwoAtLeast(Groups(shape)),
                       Tuning::kWideSegmentBytes / run_bytes);
    while (width * run_bytes > least_bytes &&
           Groups(shape) < int64_t{width} * study_.machine.multiprocessors) {
      width /= 2;
    }
    shape.depth = AtMost(PowerOfTwoAtLeast(DivideRoundingUp(k_, shape.runs)),
                         Tuning::kBlock / width);
    shape.width = std::max(width, Tuning::kSmallBlock / shape.depth);
  }

  const Study& study_;
  const Kernel& kernel_;
  int row_axis_;
  int column_axis_;
  NodeId input_;
  NodeId weights_;
  int64_t k_;
  int weight_bytes_;
};

Method MakeMethod(const Study& study, const MatvecShape& shape) {
  const Kernel& kernel = *study.kernel;
  const std::string label = absl::StrCat(
      shape.split ? "split_" : "", "matvec_",
      shape.row_axis == kernel.m_axis() ? "rows" : "columns", shape.rows,
      shape.along_columns() ? "_across" : "_along", shape.form.lanes);
  Method method = {.forms = {shape.form}};
  method.phases.push_back({label, shape.threads(), 0, [shape](LoopFunction& f) {
                             MatvecEmitter(f, shape).Emit();
                           }});
  if (shape.split) {
    method.phases.push_back({.label = label + "_sum",
                             .parameter_count = 1,
                             .emit = EmitSumOfParts});
  }
  method.plan =
      [shape, kernel = study.kernel, machine = study.machine,
       groups = shape.Groups(kernel)](
          const CudaLaunchFacts& facts) -> std::optional<CudaLaunchPlan> {
    const auto size = [&](const Expr& expr) {
      return SizeAt(expr, facts.symbols);
    };
    const int64_t rows = size(kernel->extents[shape.row_axis]);
    const int64_t blocks = DivideRoundingUp(size(groups), shape.width);
    const int64_t parts =
        PartsFor(machine, blocks,
                 DivideRoundingUp(size(kernel->InnerCount()), shape.step()));
    if (rows > shape.rows || rows > size(kernel->extents[shape.column_axis]) ||
        shape.split != (parts > 1)) {
      return std::nullopt;
    }
    CudaLaunchPlan plan = {{CudaGrid{.blocks = {blocks, parts, 1}}}};
    if (shape.split) {
      const int64_t points = size(kernel->OuterCount());
      CudaGrid sum = GridFor(points);
      sum.parameters = {parts};
      plan.commands.emplace_back(std::move(sum));
      plan.scratch_bytes = parts * points * ByteSize(SumType(*kernel));
    }
    return plan;
  };
  return method;
}

// The counts of rows that get a function.
std::vector<int> RowClasses(const Expr& rows) {
  std::vector<int> classes;
  if (!rows.constant()) {
    for (int count = 1; count <= Tuning::kMatvecRows; count *= 2) {
      classes.push_back(count);
    }
  } else if (rows.offset() <= Tuning::kMatvecRows) {
    classes.push_back(AtMost(rows.offset(), Tuning::kMatvecRows));
  }
  return classes;
}

}  // namespace

std::vector<Method> MatvecMethods(const Study& study) {
  const Kernel& kernel = *study.kernel;
  std::vector<Method> methods;
  for (const int axis : {kernel.m_axis(), kernel.n_axis()}) {
    const MatvecShaper shaper(study, axis == kernel.n_axis());
    for (const int rows : RowClasses(kernel.extents[axis])) {
      MatvecShape shape = shaper.Choose(rows);
      methods.push_back(MakeMethod(study, shape));
      shape.split = true;
      methods.push_back(MakeMethod(study, shape));
    }
  }
  return methods;
}

}  // namespace sirocco::cuda_contraction
