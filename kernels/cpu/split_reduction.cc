#include "kernels/cpu/split_reduction.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/cpu_function.h"
#include "kernels/cpu/register_tile.h"

namespace sirocco {
namespace {

// After the sweep's parameters come the number of parts and the inner grid's.
constexpr int kPartsParameter = TaskGrid::kParameters;
constexpr int kPartialBytes = 8;

constexpr int64_t kTasksPerThread = 4;
// A shorter part would spend too much of its time on being combined.
constexpr int64_t kShortestPart = 64;
constexpr int64_t kCyclesPerPart = 4000;
constexpr int64_t kRowsForAnyMachine = 256;

}  // namespace

SplitReduction::SplitReduction(const LoopProblem& problem, Sweep sweep,
                               VectorAxis columns, TaskGrid inner,
                               int64_t columns_per_task)
    : cost_(problem.vectorization),
      sweep_(std::move(sweep)),
      columns_(std::move(columns)),
      inner_(std::move(inner)),
      columns_per_task_(columns_per_task) {
  const int64_t least_points = 2 * kCyclesPerPart / cost_.cycles_per_point;
  if (problem.passes.Separable() &&
      !ProvablyLess(cost_.inner_points * columns_.extent, least_points) &&
      !ProvablyLess(cost_.inner_points, 2 * kShortestPart) &&
      !ProvablyAtMost(kRowsForAnyMachine, sweep_.grid().rows)) {
    reductions_ = problem.passes.inner[0].reductions.size();
  }
}

SplitReduction::Task SplitReduction::TaskOf(
    CpuFunctionBuilder& function) const {
  if (reductions_ == 0) {
    return {.outer = function.task(), .inner = inner_.Whole(function.frame())};
  }
  CodeBuilder& code = function.code();
  const Value parts = function.Parameter(kPartsParameter);
  const Value part = code.ModUnsigned(function.task(), parts);
  return {code.DivUnsigned(function.task(), parts), part,
          inner_.TileOf(function, kPartsParameter + 1, part)};
}

void SplitReduction::Finish(CpuFunctionBuilder& function, const Passes& passes,
                            const Task& task, Value row,
                            BodyEmitter& emitter) const {
  const auto store = [&] {
    BodyEmitter(emitter).EmitStores(passes.outer.stores);
  };
  if (reductions_ == 0) return store();
  function.code().If(function.Parameter(kPartsParameter) == 1, store, [&] {
    for (int i = 0; i < reductions_; ++i) {
      const Value value = emitter.EmitVector(passes.inner[0].reductions[i]);
      function.code().Write(
          Partial(function, i, value.dtype, task.part, row, emitter.point()),
          value);
    }
  });
}

std::vector<std::string> SplitReduction::AddCombiner(
    const LoopProblem& problem) const {
  if (reductions_ == 0) return {problem.name};
  const std::string name = problem.name + "_combine";
  const auto emit = [&](CpuFunctionBuilder& function) {
    const VectorAxis narrow = columns_.Unrolled(1);
    sweep_.ForEachRow(function, function.task(),
                      [&](BodyEmitter& line, Value row, Range columns) {
                        narrow.ForEachRun(
                            function.frame(), line.point(), columns,
                            [&](const Point& point) {
                              BodyEmitter emitter(function.frame(), point);
                              Combine(function, problem.passes, row, emitter);
                            });
                      });
  };
  DefineCpuFunction(problem.module, name, problem.kernel, problem.machine,
                    emit);
  return {problem.name, name};
}

void SplitReduction::Combine(CpuFunctionBuilder& function, const Passes& passes,
                             Value row, BodyEmitter& emitter) const {
  CodeBuilder& code = function.code();
  const Kernel& kernel = function.frame().kernel;
  const Point& point = emitter.point();
  for (int i = 0; i < reductions_; ++i) {
    const NodeId id = passes.inner[0].reductions[i];
    const Node& node = kernel.nodes[id];
    const Accumulator total(function.frame(), node, point.lanes,
                            /*precise=*/true);
    code.For(
        code.Int(0), function.Parameter(kPartsParameter), 1, [&](Value part) {
          total.Add(code.Load(
              Partial(function, i, node.dtype, part, row, point), point.lanes));
        });
    SetFromVector(emitter, kernel, id, total.Lanes());
  }
  emitter.EmitStores(passes.outer.stores);
}

// Each part of each reduction has an array, whose rows are padded so that they
// need no mask.
Value SplitReduction::Partial(CpuFunctionBuilder& function, int index,
                              DType dtype, Value part, Value row,
                              const Point& point) const {
  const KernelFrame& frame = function.frame();
  const Value array = frame.code.Offset(
      function.SharedScratch(DType::kU8),
      (part * reductions_ + index) * frame.Emit(Points() * kPartialBytes));
  return frame.code.Offset(CodeBuilder::PointerAs(array, dtype),
                           row * frame.Emit(columns_.PaddedExtent()) +
                               columns_.Position(frame, point));
}

// How many good tasks the outer points make by themselves.
int64_t SplitReduction::OuterTasks(absl::Span<const int64_t> symbols) const {
  return SizeAt(sweep_.grid().rows, symbols) *
         StepsToCover(SizeAt(columns_.extent, symbols), columns_per_task_);
}

CpuLaunchPlan SplitReduction::Plan(absl::Span<const int64_t> symbols,
                                   int threads) const {
  const int64_t cycles = cost_.Cycles(symbols);
  const int64_t outer_tasks = OuterTasks(symbols);
  const int64_t enough = threads * kTasksPerThread;
  const int64_t wanted =
      std::min(TasksFor(cycles, threads), std::max(outer_tasks, enough));
  if (reductions_ == 0) return {{sweep_.Plan(symbols, cycles, wanted)}};

  const int64_t most_parts =
      std::min(SizeAt(cost_.inner_points, symbols) / kShortestPart,
               cycles / outer_tasks / kCyclesPerPart);
  std::vector<int64_t> inner_parameters;
  const int64_t parts = inner_.Plan(
      symbols,
      std::max<int64_t>(std::min(StepsToCover(wanted, outer_tasks), most_parts),
                        1),
      inner_parameters);
  CpuPhase reduce = sweep_.Plan(symbols, cycles, StepsToCover(wanted, parts));
  reduce.tasks *= parts;
  reduce.parameters.push_back(parts);
  reduce.parameters.insert(reduce.parameters.end(), inner_parameters.begin(),
                           inner_parameters.end());
  if (parts == 1) return {{std::move(reduce)}};

  const int64_t partials = SizeAt(Points(), symbols) * parts * reductions_;
  const int64_t combine_cycles = 2 * partials / columns_.lanes;
  CpuPhase combine =
      sweep_.Plan(symbols, combine_cycles, TasksFor(combine_cycles, threads));
  combine.function = 1;
  combine.parameters.push_back(parts);
  return {.phases = {std::move(reduce), std::move(combine)},
          .shared_scratch_bytes = partials * kPartialBytes};
}

}  // namespace sirocco
