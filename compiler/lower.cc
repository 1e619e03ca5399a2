#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "compiler/fusion_support.h"
#include "compiler/kernel_builder.h"
#include "compiler/passes.h"
#include "compiler/step_writer.h"
#include "symbolic/ops.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

// A concatenation this small costs less as a choice inside its consumer than as
// a launch per piece.
constexpr int64_t kMaxSelectedElements = 1 << 14;
constexpr size_t kMaxSelectedPieces = 4;
// Halves of a row that are whole vectors, and stay in L1 for a second reading.
constexpr int64_t kHalfGranule = 16;
constexpr int64_t kLongestHalf = 512;

class Lowering : StepWriter {
 public:
  explicit Lowering(const Graph& graph) : StepWriter(graph) {}

  absl::StatusOr<Plan> Run() && {
    AddInputs();
    const Statement* last_guard = LastValueGuard();
    for (const Statement& statement : graph_.statements) {
      statement_ = &statement;
      if (last_guard != nullptr && &statement < last_guard) {
        SIROCCO_RETURN_IF_ERROR(HoldBackWrite());
      }
      SIROCCO_RETURN_IF_ERROR(LowerStatement());
      if (&statement == last_guard) ReleaseWrites();
    }
    for (const Tensor output : graph_.outputs) {
      plan_.outputs.push_back(ShownToHost(output));
    }
    return std::move(plan_);
  }

 private:
  void AddInputs() {
    absl::flat_hash_map<int, int> alias_of_group;
    for (size_t i = 0; i < graph_.inputs.size(); ++i) {
      const Input& input = graph_.inputs[i];
      const auto* tensor = std::get_if<Tensor>(&input.value);
      if (tensor == nullptr) continue;
      const int id = Define(*tensor, Buffer::kInput).buffer;
      plan_.buffers[id].input = static_cast<int>(i);
      plan_.buffers[id].is_fixed = input.is_fixed;
      if (input.overlap_group < 0) continue;
      plan_.buffers[id].alias =
          alias_of_group.try_emplace(input.overlap_group, id).first->second;
    }
  }

  const Statement* LastValueGuard() const {
    const Statement* last = nullptr;
    for (const Statement& statement : graph_.statements) {
      if (statement.op->name == "expect") last = &statement;
    }
    return last;
  }

  // A failed guard must leave the inputs as they were. So if the statement
  // writes one, it and all after it work on a copy until the last guard.
  absl::Status HoldBackWrite() {
    const OpKind kind = statement_->op->kind;
    if (kind != OpKind::kWrite && kind != OpKind::kScatter)
      return absl::OkStatus();
    const Tensor root = graph_.root(statement_->Get<Tensor>("x"));
    const int input = buffer_of_root_[root.id];
    const Buffer buffer = plan_.buffers[input];
    if (buffer.home != Buffer::kInput) return absl::OkStatus();
    if (graph_.inputs[buffer.input].overlap_group >= 0 ||
        IsReversed(buffer.type.layout)) {
      return absl::UnimplementedError(statement_->origin->Locate(
          "an input that is reversed or may overlap another is written before "
          "a value guard"));
    }
    const Layout extent{{buffer.size()}, {1}};
    const int copy =
        plan_.AddBuffer({buffer.type.dtype, buffer.type.device, extent});
    Copy({input, extent}, {copy, extent});
    buffer_of_root_[root.id] = copy;
    held_back_[root] = input;
    return absl::OkStatus();
  }

  void ReleaseWrites() {
    for (const auto& [root, input] : std::exchange(held_back_, {})) {
      const int copy = std::exchange(buffer_of_root_[root.id], input);
      const Layout extent = plan_.buffers[copy].type.layout;
      Copy({copy, extent}, {input, extent});
    }
  }

  absl::Status LowerStatement() {
    switch (statement_->op->kind) {
      case OpKind::kView:
        break;
      case OpKind::kReshape:
        if (GivesView(graph_, *statement_)) break;
        Copy(ViewOf("x"),
             {DefineResult().buffer, SourceInCopy(graph_, *statement_)});
        break;
      case OpKind::kElementwise:
        LowerElementwise();
        break;
      case OpKind::kCast:
        Copy(ViewOf("x"), DefineResult());
        break;
      case OpKind::kFull:
      case OpKind::kIota:
        LowerCreation();
        break;
      case OpKind::kReduce:
      case OpKind::kScan:
        LowerRows();
        break;
      case OpKind::kConcat:
        LowerConcat();
        break;
      case OpKind::kGather:
        LowerGather();
        break;
      case OpKind::kScatter:
        LowerScatter();
        break;
      case OpKind::kWrite:
        LowerWrite();
        break;
      case OpKind::kMatmul:
        LowerMatmul();
        break;
      case OpKind::kAttention:
        LowerAttention();
        break;
      case OpKind::kTransfer:
        Transfer(ViewOf("x"), DefineResult());
        break;
      case OpKind::kHostCall:
        LowerHostCall();
        break;
      case OpKind::kGuard:
        if (statement_->op->name == "expect") LowerValueGuard();
        break;
      case OpKind::kConvolution:
        LowerConvolution(*this);
        break;
      case OpKind::kPool:
        LowerPool(*this);
        break;
      case OpKind::kCall:
      case OpKind::kComposite:
        return absl::InternalError(
            absl::StrCat(statement_->op->name, " was not decomposed"));
    }
    return absl::OkStatus();
  }

  View ShownToHost(Tensor tensor) {
    View view = ViewOf(tensor);
    Buffer::Home& home = plan_.buffers[view.buffer].home;
    if (home == Buffer::kArena) home = Buffer::kHostAllocated;
    return view;
  }
  NodeId Operand(KernelBuilder& kernel, const Argument& operand,
                 const Position& position) const {
    if (const auto* tensor = operand.As<Tensor>()) {
      return Load(kernel, ViewOf(*tensor), position);
    }
    const auto* size = operand.As<Expr>();
    return size ? kernel.Index(*size) : kernel.Constant(NumberOf(operand));
  }

  View DenseCopy(const View& source) {
    TensorType type = TypeOf(source);
    type.layout = Layout::Dense(type.shape(), type.layout.StrideOrder());
    View copy{plan_.AddBuffer(type), type.layout};
    Copy(source, copy);
    return copy;
  }
  // `source`, or a copy of it if writing to `target` could change it. The
  // inliner takes the copy out again where that is safe.
  View ApartFrom(const View& target, const View& source) {
    const bool may_overlap = plan_.buffers[source.buffer].alias ==
                             plan_.buffers[target.buffer].alias;
    return may_overlap ? DenseCopy(source) : source;
  }
  // Loads an operand of a contraction, from a copy if it is reversed.
  NodeId LoadForwards(KernelBuilder& kernel, absl::string_view parameter,
                      const Position& position) {
    const View view = ViewOf(parameter);
    return Load(kernel, IsReversed(view.layout) ? DenseCopy(view) : view,
                position);
  }
  int AddFault(absl::StatusCode code, absl::string_view problem,
               const Expr& limit = 0) {
    plan_.faults.push_back({code,
                            absl::StrCat(statement_->op->name, ": ", problem),
                            limit, statement_->origin});
    return static_cast<int>(plan_.faults.size()) - 1;
  }

  void LowerElementwise() {
    const Statement& statement = *statement_;
    Map(DefineResult(), [&](KernelBuilder& kernel, const Position& position) {
      std::vector<NodeId> operands;
      operands.reserve(statement.arguments.size());
      for (int i = 0; i < std::ssize(statement.arguments); ++i) {
        operands.push_back(
            kernel.Cast(Operand(kernel, statement.arguments[i], position),
                        OperandType(graph_, statement, i)));
      }
      if (FaultsOnZeroDivisor(graph_, statement)) {
        NodeId& divisor = operands[1];
        const NodeId zero =
            kernel.Constant(Scalar::FromInt(0, kernel.node(divisor).dtype));
        const NodeId ok = kernel.Check(
            kernel.Compute(ScalarOp::kNe, {divisor, zero}), kernel.Index(0),
            AddFault(absl::StatusCode::kInvalidArgument, kZeroDivisorProblem));
        divisor = kernel.Compute(ScalarOp::kWhere, {ok, divisor, zero});
      }
      return kernel.Compute(statement.op->scalar_op, operands,
                            statement.fast_math);
    });
  }

  void LowerCreation() {
    Map(DefineResult(), [&](KernelBuilder& kernel, const Position& position) {
      return statement_->op->kind == OpKind::kIota
                 ? kernel.Index(position[0])
                 : Operand(kernel, (*statement_)["value"], position);
    });
  }

  void LowerRows() {
    const View x = ViewOf("x");
    const bool is_scan = statement_->op->kind == OpKind::kScan;
    const bool keeps_axes = is_scan || statement_->Get<bool>("keepdim");
    std::vector<bool> is_inner(x.layout.rank());
    for (const int axis : statement_->axes()) is_inner[axis] = true;
    Shape extents[2];  // Outer and inner.
    for (int axis = 0; axis < x.layout.rank(); ++axis) {
      extents[is_inner[axis]].push_back(x.layout.shape[axis]);
    }
    if (Product(extents[1]) == 1) extents[1].clear();
    KernelBuilder kernel(
        is_scan && !extents[1].empty() ? Kernel::kScan : Kernel::kLoops,
        extents[0], extents[1]);
    int next[2] = {0, kernel.kernel().outer_rank};
    Position read;
    Position written;
    for (int axis = 0; axis < x.layout.rank(); ++axis) {
      const bool is_gone = is_inner[axis] && extents[1].empty();
      read.push_back(is_gone ? 0 : kernel.Axis(next[is_inner[axis]]++));
      if (!is_inner[axis] || is_scan) {
        written.push_back(read.back());
      } else if (keeps_axes) {
        written.emplace_back(0);
      }
    }
    Store store{.value = Widen(kernel, Load(kernel, x, read))};
    if (!extents[1].empty()) {
      const ScalarOp op = statement_->op->scalar_op;
      store.per_inner_point = is_scan;
      store.value = is_scan ? kernel.Scan(op, store.value)
                            : kernel.Reduce(op, store.value);
    }
    Finish(kernel, DefineResult(), written, store);
  }

  void LowerConcat() {
    const int axis = statement_->axis();
    std::vector<View> pieces;
    bool all_have_elements = true;
    for (const Tensor tensor : statement_->GetList<Tensor>("tensors")) {
      const Expr& length = graph_.type(tensor).shape()[axis];
      if (length == 0) continue;
      pieces.push_back(ViewOf(tensor));
      all_have_elements &= ProvablyAtMost(1, length);
    }
    const View result = DefineResult();
    if (RearrangesShortRows(pieces, result, axis)) {
      Map(result, [&](KernelBuilder& kernel, const Position& position) {
        return SelectHalf(kernel, pieces, position, axis);
      });
      return;
    }
    if (all_have_elements && !pieces.empty() &&
        pieces.size() <= kMaxSelectedPieces &&
        result.layout.ElementCount().Hint() <= kMaxSelectedElements) {
      Map(result, [&](KernelBuilder& kernel, const Position& position) {
        return SelectPiece(kernel, pieces, position, axis);
      });
      return;
    }
    View part = result;
    for (const View& piece : pieces) {
      const Expr& length = piece.layout.shape[axis];
      part.layout.shape[axis] = length;
      Copy(piece, part);
      part.layout.offset += length * part.layout.strides[axis];
    }
  }

  // Whether each row joins two halves, of which one is a slice that would have
  // to be copied, as in a rotary embedding. A CPU reads those in whole vectors,
  // so its consumers can choose between them at any size.
  bool RearrangesShortRows(absl::Span<const View> pieces, const View& result,
                           int axis) const {
    if (pieces.size() != 2 || TypeOf(result).device.kind != DeviceId::kCpu) {
      return false;
    }
    const int64_t half = pieces[0].layout.shape[axis].constant().value_or(1);
    const auto is_run = [&](const View& piece) {
      return piece.layout.shape[axis] == half &&
             piece.layout.strides[axis] == 1;
    };
    const auto is_slice = [&](const View& piece) {
      return piece.layout.ElementCount().Hint() <
             plan_.buffers[piece.buffer].size().Hint();
    };
    return half % kHalfGranule == 0 && half <= kLongestHalf &&
           std::ranges::all_of(pieces, is_run) &&
           std::ranges::any_of(pieces, is_slice);
  }

  NodeId SelectHalf(KernelBuilder& kernel, absl::Span<const View> halves,
                    Position position, int axis) const {
    const Expr& length = halves[0].layout.shape[axis];
    const NodeId is_first = kernel.Compute(
        ScalarOp::kEq,
        {kernel.Index(FloorDiv(position[axis], length)), kernel.Index(0)});
    position[axis] = Mod(position[axis], length);
    const NodeId first = Widen(kernel, Load(kernel, halves[0], position));
    const NodeId second = Widen(kernel, Load(kernel, halves[1], position));
    return kernel.Compute(ScalarOp::kWhere, {is_first, first, second});
  }

  NodeId SelectPiece(KernelBuilder& kernel, absl::Span<const View> pieces,
                     Position position, int axis) const {
    const Expr along = position[axis];
    const Expr& length = pieces[0].layout.shape[axis];
    position[axis] = Min(Max(along, 0), length - 1);
    const NodeId here = Widen(kernel, Load(kernel, pieces[0], position));
    if (pieces.size() == 1) return here;
    position[axis] = along - length;
    const NodeId is_here = kernel.Compute(
        ScalarOp::kLt, {kernel.Index(along), kernel.Index(length)});
    return kernel.Compute(
        ScalarOp::kWhere,
        {is_here, here,
         SelectPiece(kernel, pieces.subspan(1), position, axis)});
  }

  // The element of x that a gather or scatter names: `position` plus `offset`.
  // A bad index counts as 0, and makes `is_valid` false.
  struct Element {
    Position position;
    NodeId offset;
    NodeId is_valid;
  };
  Element FindElement(KernelBuilder& kernel, const Layout& x,
                      const std::vector<View>& indices,
                      absl::Span<const Expr> position) {
    using enum ScalarOp;
    const size_t whole = x.shape.size() - indices.size();
    const NodeId zero = kernel.Index(0);
    Element element{Position(indices.size()), zero,
                    kernel.Constant(Scalar::FromBool(true))};
    std::ranges::copy(position.last(whole),
                      std::back_inserter(element.position));
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      const NodeId size = kernel.Index(x.shape[axis]);
      const NodeId given = kernel.Cast(
          Load(kernel, indices[axis], position.first(position.size() - whole)),
          DType::kI64);
      NodeId index = given;
      if (statement_->Get<bool>("wrap")) {
        index = kernel.Compute(kWhere,
                               {kernel.Compute(kLt, {given, zero}),
                                kernel.Compute(kAdd, {given, size}), given});
      }
      const NodeId ok = kernel.Check(
          kernel.Compute(kAnd, {kernel.Compute(kGe, {index, zero}),
                                kernel.Compute(kLt, {index, size})}),
          given,
          AddFault(absl::StatusCode::kOutOfRange,
                   "index $0 is out of range for an axis of size $1",
                   x.shape[axis]));
      const NodeId step =
          kernel.Compute(kMul, {kernel.Compute(kWhere, {ok, index, zero}),
                                kernel.Index(x.strides[axis])});
      element.offset = kernel.Compute(kAdd, {element.offset, step});
      element.is_valid = kernel.Compute(kAnd, {element.is_valid, ok});
    }
    return element;
  }

  void LowerGather() {
    const View x = ViewOf("x");
    std::vector<View> indices;
    for (const Tensor index : statement_->GetList<Tensor>("indices")) {
      indices.push_back(ViewOf(index));
    }
    Map(DefineResult(), [&](KernelBuilder& kernel, const Position& position) {
      const Element element = FindElement(kernel, x.layout, indices, position);
      return Load(kernel, x, element.position, element.offset);
    });
  }

  // A GPU's atomics work on whole words, and the last may end outside `x`. So
  // narrow elements are combined in a wider copy, but for sums of halves, which
  // have an instruction of their own.
  void LowerScatter() {
    const View x = ViewOf("x");
    TensorType wide = TypeOf(x);
    const bool is_sum = statement_->Get<std::string>("combine") == "add";
    if (wide.device.kind == DeviceId::kCpu ||
        !statement_->Get<bool>("accumulate") || wide.dtype == DType::kBool ||
        ByteSize(wide.dtype) >= 4 || (IsHalf(wide.dtype) && is_sum)) {
      return ScatterInto(x);
    }
    wide.dtype = IsHalf(wide.dtype) ? DType::kF32 : DType::kI32;
    wide.layout = Layout::Dense(wide.shape(), wide.layout.StrideOrder());
    const View copy{plan_.AddBuffer(wide), wide.layout};
    Copy(x, copy);
    ScatterInto(copy);
    Copy(copy, x);
  }

  void ScatterInto(const View& x) {
    const View values = ApartFrom(x, ViewOf("values"));
    std::vector<View> indices;
    for (const Tensor index : statement_->GetList<Tensor>("indices")) {
      indices.push_back(ApartFrom(x, ViewOf(index)));
    }
    KernelBuilder kernel(Kernel::kScatter, IndexedShape(graph_, *statement_));
    const Position position = Axes(kernel, 0, kernel.kernel().rank());
    const Element element = FindElement(kernel, x.layout, indices, position);
    Finish(kernel, x, element.position,
           {.value = Load(kernel, values, position),
            .offset = element.offset,
            .mask = element.is_valid,
            .accumulate = statement_->Get<bool>("accumulate"),
            .combine = CombiningOpNamed(statement_->Get<std::string>("combine"))
                           .value_or(ScalarOp::kAdd)});
  }

  void LowerWrite() {
    const Tensor x = statement_->Get<Tensor>("x");
    const View source = ViewOf("source");
    const View target = ViewOf(x);
    const Buffer& buffer = plan_.buffers[target.buffer];
    if (buffer.home != Buffer::kInput && !held_back_.contains(graph_.root(x)) &&
        target.layout.offset == 0 && target.layout.IsDense() &&
        target.layout.End() == buffer.size()) {
      Define(graph_.root(x));
      Copy(source, ViewOf(x));
      return;
    }
    Copy(ApartFrom(target, source), target);
  }

  void LowerMatmul() {
    const View result = DefineResult();
    const int rank = result.layout.rank();
    const Shape& shape = result.layout.shape;
    const Expr depth = ViewOf("a").layout.shape.back();
    // A CPU's reductions share one long dot among threads, and run short ones
    // side by side.
    const bool is_sum = TypeOf(result).device.kind == DeviceId::kCpu &&
                        shape[rank - 2] == 1 && shape[rank - 1] == 1 &&
                        depth != 1;
    KernelBuilder kernel(is_sum ? Kernel::kLoops : Kernel::kMatmul, shape,
                         {depth});
    kernel.kernel().tf32 = statement_->Get<bool>("tf32");
    kernel.kernel().reduced_precision =
        statement_->Get<bool>("reduced_precision");
    const Position batch = Axes(kernel, 0, rank - 2);
    const Expr m = kernel.Axis(rank - 2);
    const Expr n = kernel.Axis(rank - 1);
    const Expr k = kernel.Axis(rank);
    const NodeId a = LoadForwards(kernel, "a", Joined(batch, {m, k}));
    const NodeId b = LoadForwards(kernel, "b", Joined(batch, {k, n}));
    NodeId value =
        is_sum
            ? kernel.Reduce(ScalarOp::kAdd,
                            kernel.Compute(ScalarOp::kMul, {Widen(kernel, a),
                                                            Widen(kernel, b)}))
            : kernel.Dot(a, b);
    const Position position = Joined(batch, {m, n});
    if (!(*statement_)["bias"].is_none()) {
      const NodeId addend = kernel.Cast(LoadForwards(kernel, "bias", position),
                                        kernel.node(value).dtype);
      value = kernel.Compute(ScalarOp::kAdd, {value, addend});
    }
    Finish(kernel, result, position, {.value = value});
  }

  void LowerAttention() {
    const View result = DefineResult();
    const View key = ViewOf("key");
    const int rank = result.layout.rank();
    KernelBuilder kernel(Kernel::kAttention, result.layout.shape,
                         {key.layout.shape.end()[-2], key.layout.shape.back()});
    kernel.kernel().scale = statement_->Get<double>("scale");
    kernel.kernel().causal = statement_->Get<bool>("causal");
    const Position batch = Axes(kernel, 0, rank - 2);
    const Expr m = kernel.Axis(rank - 2);
    const Expr n = kernel.Axis(rank - 1);
    const Expr j = kernel.Axis(rank);
    const Expr d = kernel.Axis(rank + 1);
    std::vector<NodeId> operands = {
        LoadForwards(kernel, "query", Joined(batch, {m, d})),
        LoadForwards(kernel, "key", Joined(batch, {j, d})),
        LoadForwards(kernel, "value", Joined(batch, {j, n}))};
    if (!(*statement_)["bias"].is_none()) {
      operands.push_back(LoadForwards(kernel, "bias", Joined(batch, {m, j})));
    }
    Finish(kernel, result, Joined(batch, {m, n}),
           {.value = kernel.Attend(operands)});
  }

  void LowerValueGuard() {
    const View x = ViewOf("x");
    const Layout layout = Layout::Dense(x.layout.shape, x.layout.StrideOrder());
    const View flag{plan_.AddBuffer({DType::kBool, DeviceId(), layout}),
                    layout};
    Transfer(x, flag);
    plan_.steps.push_back({.kind = Step::kGuard,
                           .origins = {statement_->origin},
                           .host_name = statement_->Get<std::string>("problem"),
                           .operands = {flag}});
  }

  void Transfer(View source, const View& result) {
    TensorType staged = TypeOf(source);
    if (staged.device == TypeOf(result).device) return Copy(source, result);
    if (source.layout != result.layout) {
      staged.layout = result.layout;
      const View copy{plan_.AddBuffer(staged), staged.layout};
      Copy(source, copy);
      source = copy;
    }
    plan_.steps.push_back({.kind = Step::kTransfer,
                           .origins = {statement_->origin},
                           .operands = {source},
                           .results = {result.buffer}});
  }

  void LowerHostCall() {
    Step step{.kind = Step::kHostCall,
              .origins = {statement_->origin},
              .host_id = statement_->Get<Expr>("id").offset(),
              .host_name = statement_->Get<std::string>("name")};
    for (const Argument& operand :
         statement_->Get<Argument::List>("operands")) {
      if (const auto* tensor = operand.As<Tensor>()) {
        step.operands.emplace_back(ShownToHost(*tensor));
      } else {
        step.operands.emplace_back(*operand.As<Expr>());
      }
    }
    for (const Tensor result : statement_->results) {
      step.results.push_back(Define(result, Buffer::kHostResult).buffer);
    }
    plan_.steps.push_back(std::move(step));
  }

  std::map<Tensor, int> held_back_;  // The inputs' own buffers, by root.
};

}  // namespace

absl::StatusOr<bool> Lower(Compilation& compilation) {
  SIROCCO_ASSIGN_OR_RETURN(compilation.plan, Lowering(compilation.graph).Run());
  return true;
}

}  // namespace sirocco
