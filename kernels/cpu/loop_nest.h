// Loops over a kernel's axes: points, vector runs, and the cut into tasks.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/cpu/cpu_kernel.h"

namespace sirocco {

constexpr uint64_t AxisBit(int axis) {
  return axis < 0 ? 0 : uint64_t{1} << axis;
}

// A size at launch.
int64_t SizeAt(const Expr& size, absl::Span<const int64_t> symbols);
// How many tasks are worth making of some work.
int64_t TasksFor(int64_t cycles, int threads);

struct Range {
  Value begin;
  Value end;
};

// If and For, which emit no branch where constants decide it.
void When(Value condition, absl::FunctionRef<void()> then);
void Loop(Range range, int64_t step, absl::FunctionRef<void(Value)> body);
// Cuts `range` into pieces of at most `length`.
void LoopInPieces(Range range, int64_t length,
                  absl::FunctionRef<void(Range)> body);

// Some axes, whose points are numbered in row-major order.
class AxisGroup {
 public:
  // Given the point with those axes set, and its number.
  using Visitor = absl::FunctionRef<void(const Point& point, Value number)>;

  // Those in `axes`, but for any of extent 1.
  AxisGroup(const Kernel& kernel, uint64_t axes);
  // Adds an axis that is walked last, and only at multiples of `step`.
  void AddStrided(int axis, const Expr& extent, int step);

  Expr Count() const;
  bool ProvablyHasPoints() const;
  void ForAll(const KernelFrame& frame, Point point, Visitor visit) const;
  // The group must have points.
  void For(const KernelFrame& frame, Point point, Range numbers,
           Visitor visit) const;

 private:
  struct Member {
    int axis;
    Expr count;
    int step;
  };
  void ForAllFrom(size_t level, const KernelFrame& frame, Point& point,
                  Value number, Visitor visit) const;

  std::vector<Member> members_;
};

// The axis that lanes run along. It is walked in wide runs of several vectors,
// which LLVM splits into independent instructions, then in single vectors, and
// then in a tail.
struct VectorAxis {
  using Visitor = absl::FunctionRef<void(const Point& point)>;

  // With `axis` -1 there is one run, of one lane.
  static VectorAxis Of(const Kernel& kernel, const CpuMachine& machine,
                       int axis, int lanes);
  // With up to `vectors` in a wide run.
  VectorAxis Unrolled(int vectors) const;

  // The extent, rounded up to whole vectors.
  Expr PaddedExtent() const { return CeilDiv(extent, lanes) * lanes; }
  Value Position(const KernelFrame& frame, const Point& point) const;

  // A range starts at a multiple of `wide`, and ends at one or at the extent.
  void ForEachRun(const KernelFrame& frame, const Point& point, Range range,
                  Visitor visit) const;
  // The same in steps: the wide runs lie in WidePart, and the others follow.
  Range WidePart(const KernelFrame& frame, Range range) const;
  void ForEachWideRun(const Point& point, Range wide_part, Visitor visit) const;
  void ForEachLeftover(const KernelFrame& frame, const Point& point,
                       Range range, Visitor visit) const;

  int axis = -1;
  Expr extent = 1;
  int lanes = 1;
  int wide = 1;
  // Whether a mask costs next to nothing on every access.
  bool free_masks = false;
  // Whether one masked loop takes all leftovers, which makes less code.
  bool masks_leftovers = false;
};

// A grid of rows and columns, cut into tasks: whole rows if there are enough,
// and pieces of one row otherwise.
struct TaskGrid {
  static constexpr int kParameters = 3;
  struct Tile {
    Range rows;
    Range columns;
  };

  // Appends the parameters for about `wanted` tasks, and gives their number.
  int64_t Plan(absl::Span<const int64_t> symbols, int64_t wanted,
               std::vector<int64_t>& parameters) const;
  Tile TileOf(CpuFunctionBuilder& function, int first_parameter,
              Value task) const;
  Tile Whole(const KernelFrame& frame) const;

  Expr rows;
  Expr columns = 1;
  int64_t granule = 1;  // Rows are cut at its multiples.
};

// A kernel's outer points as tasks, whose parameters come first: the columns
// are along a vector axis, and the other axes make the rows.
class Sweep {
 public:
  // Given an emitter for a row, its number, and the task's columns.
  using Visitor =
      absl::FunctionRef<void(BodyEmitter& emitter, Value row, Range columns)>;

  // `granule` is a multiple of the widest run.
  Sweep(const Kernel& kernel, const VectorAxis& columns, int64_t granule);
  Sweep(AxisGroup rows, const VectorAxis& columns, int64_t granule);

  const TaskGrid& grid() const { return grid_; }
  CpuPhase Plan(absl::Span<const int64_t> symbols, int64_t cycles,
                int64_t wanted_tasks) const;
  TaskGrid::Tile TileOf(CpuFunctionBuilder& function, Value task) const {
    return grid_.TileOf(function, 0, task);
  }
  void ForEachRow(const KernelFrame& frame, const TaskGrid::Tile& tile,
                  Visitor visit) const;
  void ForEachRow(CpuFunctionBuilder& function, Value task,
                  Visitor visit) const {
    ForEachRow(function.frame(), TileOf(function, task), visit);
  }

 private:
  AxisGroup rows_;
  TaskGrid grid_;
};

}  // namespace sirocco
