// What the core costs a host of the C interface: recording, a warm call, and
// compiling a long graph. Google Benchmark's CPU column is this thread's time.
#include <benchmark/benchmark.h>

#include <cstdlib>
#include <memory>
#include <vector>

#include "sirocco/sirocco.h"

namespace sirocco {
namespace {

constexpr int kStatementsPerRecording = 1000;

using Builder =
    std::unique_ptr<sirocco_builder, decltype(&sirocco_builder_free)>;

// Adds x to a running value or multiplies by it, in turn. `record` takes the op
// and its arguments, and gives the result.
template <typename Recorder>
sirocco_tensor Chain(sirocco_tensor x, int64_t statements, Recorder record) {
  sirocco_argument items[] = {{.kind = SIROCCO_ARGUMENT_TENSOR, .tensor = x},
                              {.kind = SIROCCO_ARGUMENT_TENSOR, .tensor = x}};
  for (int64_t i = 0; i < statements; ++i) {
    items[0].tensor = record(i % 2 == 0 ? "add" : "mul", {items, 2});
  }
  return items[0].tensor;
}

Builder BuildChain(int64_t statements, sirocco_tensor& output) {
  sirocco_builder* builder = nullptr;
  Check(sirocco_builder_new("chain", false, &builder));
  const sirocco_tensor_type type = {kF32, kCpu, 2, {{2}, {8}}, {{8}, {1}}};
  sirocco_tensor x = 0;
  Check(sirocco_builder_add_input(builder, "x", &type, -1, &x));
  output =
      Chain(x, statements, [&](const char* op, sirocco_argument_list list) {
        const sirocco_tensor* results = nullptr;
        size_t count = 0;
        Check(sirocco_builder_call(builder, op, list, &results, &count));
        return results[0];
      });
  return {builder, sirocco_builder_free};
}

Array Input(int64_t rows = 2) {
  return Array::Of(std::vector<float>(rows * 8, 0.5F), {rows, 8});
}

void CountStatements(benchmark::State& state, int64_t statements) {
  state.counters["per_statement"] = {
      static_cast<double>(statements),
      benchmark::Counter::kIsIterationInvariantRate |
          benchmark::Counter::kInvert};
}

// These three count making and freeing the graph too.
void RecordWithBuilder(benchmark::State& state) {
  sirocco_tensor output = 0;
  while (state.KeepRunning()) BuildChain(kStatementsPerRecording, output);
  CountStatements(state, kStatementsPerRecording);
}

// The body gives up at its end, so that nothing is compiled or kept.
template <typename Body>
void MeasureRecording(benchmark::State& state, Body record) {
  const Function function(Runtime(), "chain",
                          [&](const Tracer& /*tracer*/, const Inputs& inputs) {
                            record(inputs[0]);
                            throw Error("recorded", SIROCCO_ABORTED);
                          });
  const Array x = Input();
  const sirocco_value argument = {.is_tensor = true, .tensor = x.dl()};
  while (state.KeepRunning()) {
    sirocco_status* status = sirocco_function_call(function.get(), &argument, 1,
                                                   nullptr, 0, nullptr);
    if (sirocco_status_code(status) != SIROCCO_ABORTED) Check(status);
    sirocco_status_free(status);
  }
  CountStatements(state, kStatementsPerRecording);
}

void RecordWithTracer(benchmark::State& state) {
  MeasureRecording(state, [](const Tensor& x) {
    Chain(x.id(), kStatementsPerRecording,
          [&](const char* op, sirocco_argument_list list) {
            sirocco_results results;
            Check(sirocco_trace_call(x.tracer().get(), SIROCCO_CALL_API, op,
                                     list, {__FILE__, __LINE__}, &results));
            return results.tensors[0];
          });
  });
}

void RecordWithCppOperators(benchmark::State& state) {
  MeasureRecording(state, [](const Tensor& x) {
    Tensor y = x;
    for (int i = 0; i < kStatementsPerRecording / 2; ++i) y = (y + x) * x;
  });
}

// Checks the guards, runs one kernel, and allocates and frees the output.
void WarmCall(benchmark::State& state, bool is_symbolic) {
  const Function function(Runtime(), "tiny",
                          [](const Tracer& /*tracer*/, const Inputs& inputs) {
                            return inputs[0] * inputs[1] + 1;
                          });
  if (is_symbolic) function({Input(3), Input(3)});
  const Array x = Input();
  function({x, x});
  const sirocco_value arguments[] = {{.is_tensor = true, .tensor = x.dl()},
                                     {.is_tensor = true, .tensor = x.dl()}};
  while (state.KeepRunning()) {
    DLManagedTensorVersioned* output = nullptr;
    Check(sirocco_function_call(function.get(), arguments, 2, nullptr, 0,
                                &output));
    output->deleter(output);
  }
}

// Kernels compile on other threads, so this counts the whole process's time.
void Compile(benchmark::State& state) {
  sirocco_tensor output = 0;
  const Builder builder = BuildChain(state.range(0), output);
  while (state.KeepRunning()) {
    Callable(Runtime(), builder.get(), {output})({Input()});
  }
  CountStatements(state, state.range(0));
}

BENCHMARK(RecordWithBuilder)->Unit(benchmark::kMicrosecond);
BENCHMARK(RecordWithTracer)->Unit(benchmark::kMicrosecond);
BENCHMARK(RecordWithCppOperators)->Unit(benchmark::kMicrosecond);
BENCHMARK_CAPTURE(WarmCall, static_sizes, false);
BENCHMARK_CAPTURE(WarmCall, symbolic_sizes, true);
BENCHMARK(Compile)->Arg(10000)->Arg(100000)->MeasureProcessCPUTime()->Unit(
    benchmark::kMillisecond);

}  // namespace
}  // namespace sirocco

int main(int argc, char** argv) {
  setenv("SIROCCO_CACHE_MB", "0", /*replace=*/1);  // Every compile is cold.
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
}
