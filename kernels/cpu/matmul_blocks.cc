#include "kernels/cpu/matmul_blocks.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/math.h"
#include "kernels/shuffles.h"

namespace sirocco {
namespace {

// x86 shuffles are cheap only within pieces of this size.
constexpr int kPieceBytes = 16;
// The length of the rows that wait on the stack to be transposed.
constexpr int64_t kStagedColumns = 128;
// Rows of up to this many vectors are copied without a loop.
constexpr int kUnrolledVectors = 4;
constexpr int kGatherCost = 16;

int64_t KnownFactor(const Expr& extent) {
  int64_t factor = extent.offset();
  for (const Term& term : extent.terms()) {
    factor = std::gcd(factor, term.coefficient);
  }
  return std::max<int64_t>(factor, 1);
}

bool HasUnitStride(const Expr& address, int axis) {
  return address.Stride(axis) == Expr(1);
}

bool FormsMatrix(const Node& load, int row_axis, int column_axis) {
  return load.operands.empty() && load.expr.Stride(row_axis) &&
         HasUnitStride(load.expr, column_axis);
}

bool HasEvenStrides(const Kernel& kernel, const Node& load) {
  for (int axis = kernel.m_axis(); axis < kernel.rank(); ++axis) {
    if (!load.expr.Stride(axis)) return false;
  }
  return true;
}

// The stores to make along `axis`, and the others. If the kernel loads what it
// stores, they must stay together, and follow the first.
std::pair<std::vector<Store>, std::vector<Store>> SplitStores(
    const Kernel& kernel, int axis) {
  const bool stay_together = std::ranges::any_of(
      kernel.stores,
      [&](const Store& store) { return kernel.buffers[store.buffer].loaded; });
  std::pair<std::vector<Store>, std::vector<Store>> split;
  for (const Store& store : kernel.stores) {
    const Store& leader = stay_together ? kernel.stores.front() : store;
    (HasUnitStride(leader.address, axis) ? split.first : split.second)
        .push_back(store);
  }
  return split;
}

// The value before a cast that loses nothing, such as from i8 to bf16.
NodeId BeforeLosslessCast(const Kernel& kernel, NodeId id) {
  const Node& node = kernel.nodes[id];
  const bool lossless =
      node.kind == Node::kCast &&
      IsLossless(kernel.nodes[node.operands[0]].dtype, node.dtype);
  return lossless ? node.operands[0] : id;
}

}  // namespace

AxisRange AxisRange::Part(Value start, Value length, int64_t granule) const {
  return {.axis = axis,
          .begin = begin + start,
          .count = begin.code->Min(count - start, length),
          .multiple = std::gcd(multiple, granule),
          .limit = limit,
          .begin_multiple = std::gcd(begin_multiple, granule)};
}

AxisRange AxisRange::Part(Value start, int64_t length) const {
  AxisRange part = Part(start, begin.code->Int(length), length);
  part.limit = std::min(limit, length);
  if (part.multiple == length) part.count = begin.code->Int(length);
  return part;
}

AxisRange WholeAxis(const KernelFrame& frame, int axis) {
  const Expr& extent = frame.kernel.extents[axis];
  return {.axis = axis,
          .begin = frame.code.Int(0),
          .count = frame.Emit(extent),
          .multiple = KnownFactor(extent),
          .limit = extent.constant().value_or(SymbolRange::kNoMax),
          .begin_multiple = 0};
}

const Node* MainLoad(const Kernel& kernel, NodeId node, int axis, int other) {
  const uint64_t both = (uint64_t{1} << axis) | (uint64_t{1} << other);
  const std::vector<bool> needed = kernel.NodesNeededBy({node});
  const Node* uneven = nullptr;
  for (NodeId id = 0; id <= node; ++id) {
    const Node& load = kernel.nodes[id];
    if (!needed[id] || load.kind != Node::kLoad || (load.axes & both) != both) {
      continue;
    }
    if (load.expr.Stride(axis) && load.expr.Stride(other)) return &load;
    if (uneven == nullptr) uneven = &load;
  }
  return uneven;
}

bool RunsAlong(const Kernel& kernel, NodeId node, int axis, int other) {
  const Node* load = MainLoad(kernel, node, axis, other);
  return load != nullptr && HasUnitStride(load->expr, axis);
}

bool IsMatrixInMemory(const Kernel& kernel, NodeId node, DType dtype,
                      int row_axis, int column_axis) {
  const Node& load = kernel.nodes[node];
  return MainLoad(kernel, node, row_axis, column_axis) == &load &&
         load.dtype == dtype && FormsMatrix(load, row_axis, column_axis);
}

int OperandCost(const Kernel& kernel, NodeId node) {
  const std::vector<bool> needed = kernel.NodesNeededBy({node});
  int cost = 0;
  for (NodeId id = 0; id <= node; ++id) {
    const Node& part = kernel.nodes[id];
    if (!needed[id]) continue;
    if (part.kind == Node::kCompute) cost += Def(part.op).cost;
    if (part.kind == Node::kLoad && !HasEvenStrides(kernel, part)) {
      cost += kGatherCost;
    }
  }
  return cost;
}

BlockEmitter::BlockEmitter(const KernelFrame& frame, const CpuMachine& machine,
                           DType dtype, Point batch)
    : frame_(frame),
      dtype_(dtype),
      lanes_(machine.Lanes(dtype)),
      batch_(std::move(batch)) {}

Value BlockEmitter::Vector(double value) const {
  return code().Float(value, dtype_, lanes_);
}

void BlockEmitter::ForEachVector(
    const AxisRange& range,
    absl::FunctionRef<void(Value offset, Value mask)> body) const {
  const Value whole = range.count & -lanes_;
  if (range.limit >= lanes_) {
    code().For(code().Int(0), whole, lanes_,
               [&](Value offset) { body(offset, {}); });
  }
  if (range.multiple % lanes_ == 0) return;
  code().If(whole < range.count, [&] {
    const Value rest = code().Convert(range.count - whole, DType::kI32);
    body(whole, code().Iota(DType::kI32, lanes_) < rest);
  });
}

BodyEmitter BlockEmitter::At(const AxisRange& rows, Value row,
                             const AxisRange& columns, Value column,
                             Value mask) const {
  Point point = batch_;
  point.axes[rows.axis] = rows.begin + row;
  point.axes[columns.axis] = columns.begin + column;
  point.vector_axis = columns.axis;
  point.lanes = lanes_;
  point.mask = mask;
  point.aligned = columns.begin_multiple % lanes_ == 0;
  return {frame_, std::move(point)};
}

Value BlockEmitter::Read(NodeId node, const AxisRange& rows, Value row,
                         const AxisRange& columns, Value column,
                         Value mask) const {
  BodyEmitter body = At(rows, row, columns, column, mask);
  const Value value = EmitCast(
      frame_.math, body.EmitVector(BeforeLosslessCast(kernel(), node)), dtype_);
  return mask ? code().Select(mask, value, Vector(0)) : value;
}

Value BlockEmitter::Emit(const Expr& expr) const {
  return BodyEmitter(frame_, batch_).Emit(expr);
}

void BlockEmitter::Tabulate(const Expr& expr, const AxisRange& range,
                            Value table) const {
  // Only with constants do vectors divide faster than scalars.
  const int lanes = kernel().symbols.empty() ? lanes_ : 1;
  code().For(code().Int(0), range.count, lanes, [&](Value offset) {
    Point point = batch_;
    point.axes[range.axis] = range.begin + offset;
    point.vector_axis = range.axis;
    point.lanes = lanes;
    const Value values = BodyEmitter(frame_, std::move(point)).EmitLanes(expr);
    code().Write(code().Offset(table, offset), code().Splat(values, lanes));
  });
}

std::optional<Matrix> BlockEmitter::Locate(NodeId node, const AxisRange& rows,
                                           const AxisRange& columns) const {
  const Node* load = MainLoad(kernel(), node, rows.axis, columns.axis);
  if (load == nullptr || !FormsMatrix(*load, rows.axis, columns.axis)) {
    return std::nullopt;
  }
  const Value zero = code().Int(0);
  const Value address = At(rows, zero, columns, zero, {}).Emit(load->expr);
  return Matrix{.data = code().Offset(frame_.buffers[load->buffer], address),
                .stride = frame_.Emit(*load->expr.Stride(rows.axis))};
}

void BlockEmitter::Pack(NodeId node, const AxisRange& rows,
                        const AxisRange& columns, const Matrix& to) const {
  if (RunsAlong(kernel(), node, rows.axis, columns.axis)) {
    PackTransposed(node, rows, columns, to);
  } else {
    PackStraight(node, rows, columns, to);
  }
}

void BlockEmitter::PackStraight(NodeId node, const AxisRange& rows,
                                const AxisRange& columns,
                                const Matrix& to) const {
  const bool unrolled = columns.multiple == columns.limit &&
                        columns.limit % lanes_ == 0 &&
                        columns.limit <= kUnrolledVectors * lanes_ &&
                        OperandCost(kernel(), node) == 0;
  code().For(code().Int(0), rows.count, 1, [&](Value row) {
    const auto copy = [&](Value column, Value mask) {
      code().Write(to.At(row, column),
                   Read(node, rows, row, columns, column, mask));
    };
    if (!unrolled) {
      ForEachVector(columns, copy);
      return;
    }
    for (int column = 0; column < columns.limit; column += lanes_) {
      copy(code().Int(column), {});
    }
  });
}

// The source runs along `rows`. A vector's worth of columns is transposed
// straight from memory where it can be, and otherwise evaluated to the stack.
void BlockEmitter::PackTransposed(NodeId node, const AxisRange& rows,
                                  const AxisRange& columns,
                                  const Matrix& to) const {
  const int piece = kPieceBytes / ByteSize(dtype_);
  const bool in_memory =
      IsMatrixInMemory(kernel(), node, dtype_, columns.axis, rows.axis);
  const Value zero = code().Int(0);
  const Value direct = in_memory ? rows.count & -piece : zero;
  code().For(zero, columns.count, lanes_, [&](Value column) {
    const AxisRange strip = columns.Part(column, lanes_);
    if (in_memory) {
      TransposeStrip(*Locate(node, strip, rows), strip.count, direct,
                     to.From(zero, column));
      if (rows.multiple % piece == 0) return;
    }
    const int64_t step = in_memory ? piece : kStagedColumns;
    const int64_t room = RoundUpTo(step, lanes_);
    const Matrix stage{.data = code().StackArray(dtype_, lanes_ * room),
                       .stride = code().Int(room)};
    code().For(direct, rows.count, step, [&](Value row) {
      const AxisRange part = rows.Part(row, step);
      PackStraight(node, strip, part, stage);
      TransposeStrip(stage, strip.count, part.count, to.From(row, column));
    });
  });
}

// The loads gather the pieces, which leaves only the cheap shuffles.
void BlockEmitter::TransposeStrip(const Matrix& from, Value rows, Value columns,
                                  const Matrix& to) const {
  const int piece = kPieceBytes / ByteSize(dtype_);
  std::vector<Value> starts(lanes_);
  for (int row = 0; row < lanes_; ++row) {
    starts[row] = from.At(code().Min(rows - 1, row), 0);
  }
  code().For(code().Int(0), columns, piece, [&](Value column) {
    std::vector<Value> vectors;
    for (int first = 0; first < piece; ++first) {
      std::vector<Value> pieces;
      for (int row = first; row < lanes_; row += piece) {
        pieces.push_back(
            code().Load(code().Offset(starts[row], column), piece));
      }
      vectors.push_back(Concatenate(std::move(pieces)));
    }
    vectors = TransposePieces(std::move(vectors));
    for (int i = 0; i < piece; ++i) {
      code().Write(to.At(column + i, 0), vectors[i]);
    }
  });
}

void BlockEmitter::Finish(NodeId node, const AxisRange& rows,
                          const AxisRange& columns, const Matrix& from,
                          Value spare) const {
  const auto [down, across] = SplitStores(kernel(), rows.axis);
  if (!across.empty()) Store(across, node, rows, columns, from);
  if (down.empty()) return;
  const Matrix transposed{.data = spare,
                          .stride = RoundUpTo(rows.count, lanes_)};
  const Value zero = code().Int(0);
  code().For(zero, rows.count, lanes_, [&](Value row) {
    TransposeStrip(from.From(row, 0), code().Int(lanes_), columns.count,
                   transposed.From(zero, row));
  });
  Store(down, node, columns, rows, transposed);
}

void BlockEmitter::Store(absl::Span<const sirocco::Store> stores, NodeId node,
                         const AxisRange& rows, const AxisRange& columns,
                         const Matrix& from) const {
  const auto store = [&](Value row, Value column, Value mask) {
    BodyEmitter body = At(rows, row, columns, column, mask);
    body.Set(node, code().Load(from.At(row, column), lanes_));
    body.EmitStores(stores);
  };
  const auto for_each_row = [&](absl::FunctionRef<void(Value)> body) {
    code().For(code().Int(0), rows.count, 1, body);
  };
  const auto any_width = [&] {
    for_each_row([&](Value row) {
      ForEachVector(
          columns, [&](Value column, Value mask) { store(row, column, mask); });
    });
  };
  if (columns.limit % lanes_ != 0 ||
      columns.limit > kUnrolledVectors * lanes_) {
    return any_width();
  }
  // Without a loop along the row, what depends on the column stays in
  // registers.
  const auto full_width = [&] {
    for_each_row([&](Value row) {
      for (int column = 0; column < columns.limit; column += lanes_) {
        store(row, code().Int(column), {});
      }
    });
  };
  if (columns.multiple == columns.limit) return full_width();
  code().If(columns.count == columns.limit, full_width, any_width);
}

void BlockEmitter::Clear(Value data, Value count) const {
  code().For(code().Int(0), count, lanes_, [&](Value offset) {
    code().Write(code().Offset(data, offset), Vector(0));
  });
}

}  // namespace sirocco
