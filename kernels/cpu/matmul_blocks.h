// Moves blocks between a kernel's nodes and scratch memory, for matmul and
// attention: operands are packed on the way in, and the epilogue runs on the
// way out.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "compiler/kernel.h"
#include "kernels/body_emitter.h"
#include "kernels/cpu/cpu_kernel.h"
#include "kernels/cpu/register_tile.h"

namespace sirocco {

// Adjacent positions on an axis.
struct AxisRange {
  int axis = -1;
  Value begin;
  Value count;
  // What is known of `count` when compiling: a factor, and a bound.
  int64_t multiple = 1;
  int64_t limit = SymbolRange::kNoMax;
  int64_t begin_multiple = 1;  // A factor of `begin`, or 0 if that is 0.

  // At most `length` positions from `start`, which counts from `begin`. Both
  // are multiples of `granule`.
  AxisRange Part(Value start, Value length, int64_t granule) const;
  AxisRange Part(Value start, int64_t length) const;
};

AxisRange WholeAxis(const KernelFrame& frame, int axis);

// The load that sets the order in which `node` is best read over two axes: one
// that depends on both, if possible evenly. Null if there is none.
const Node* MainLoad(const Kernel& kernel, NodeId node, int axis, int other);
// Whether the main load steps by one element along `axis`.
bool RunsAlong(const Kernel& kernel, NodeId node, int axis, int other);
// Whether `node` is a plain load of `dtype` that forms a Matrix.
bool IsMatrixInMemory(const Kernel& kernel, NodeId node, DType dtype,
                      int row_axis, int column_axis);
// Rough cycles per vector to compute `node`, beyond those of a copy.
int OperandCost(const Kernel& kernel, NodeId node);

// Works at one point of the batch axes, in the compute type `dtype`.
class BlockEmitter {
 public:
  BlockEmitter(const KernelFrame& frame, const CpuMachine& machine, DType dtype,
               Point batch);

  // The same, in another dtype.
  BlockEmitter In(const CpuMachine& machine, DType dtype) const {
    return {frame_, machine, dtype, batch_};
  }

  const KernelFrame& frame() const { return frame_; }
  const Kernel& kernel() const { return frame_.kernel; }
  CodeBuilder& code() const { return frame_.code; }
  DType dtype() const { return dtype_; }
  int lanes() const { return lanes_; }
  Value Vector(double value) const;

  // Covers a range with whole vectors, which have no mask, and a masked rest.
  // The offset counts from the range's start.
  void ForEachVector(
      const AxisRange& range,
      absl::FunctionRef<void(Value offset, Value mask)> body) const;
  // A vector of `node` along `columns`. Lanes outside the mask are 0.
  Value Read(NodeId node, const AxisRange& rows, Value row,
             const AxisRange& columns, Value column, Value mask) const;
  // An expression of the batch axes.
  Value Emit(const Expr& expr) const;
  // Writes to `table` the values that `expr`, of those and one more axis, takes
  // over `range`, rounded up to whole vectors.
  void Tabulate(const Expr& expr, const AxisRange& range, Value table) const;
  // Where the main load of `node` lies, if it forms a Matrix.
  std::optional<Matrix> Locate(NodeId node, const AxisRange& rows,
                               const AxisRange& columns) const;

  // Evaluates `node` into `to`, with zeros up to a whole vector after each row.
  void PackStraight(NodeId node, const AxisRange& rows,
                    const AxisRange& columns, const Matrix& to) const;
  // Runs the kernel's stores, with `from` as the value of `node`.
  void Store(NodeId node, const AxisRange& rows, const AxisRange& columns,
             const Matrix& from) const {
    Store(kernel().stores, node, rows, columns, from);
  }

  // As the two above, but transposing where the kernel's memory runs along
  // `rows`. The scratch must have room for the rows, too, rounded up to whole
  // vectors, and the padding is arbitrary. `spare` is as large as `from`.
  void Pack(NodeId node, const AxisRange& rows, const AxisRange& columns,
            const Matrix& to) const;
  void Finish(NodeId node, const AxisRange& rows, const AxisRange& columns,
              const Matrix& from, Value spare) const;

  // Zeroes `count` elements, rounded up to whole vectors.
  void Clear(Value data, Value count) const;
  // Transposes up to one vector's worth of rows, repeating the last.
  void TransposeStrip(const Matrix& from, Value rows, Value columns,
                      const Matrix& to) const;

 private:
  void Store(absl::Span<const sirocco::Store> stores, NodeId node,
             const AxisRange& rows, const AxisRange& columns,
             const Matrix& from) const;
  BodyEmitter At(const AxisRange& rows, Value row, const AxisRange& columns,
                 Value column, Value mask) const;
  void PackTransposed(NodeId node, const AxisRange& rows,
                      const AxisRange& columns, const Matrix& to) const;

  const KernelFrame& frame_;
  DType dtype_;
  int lanes_;
  Point batch_;
};

}  // namespace sirocco
