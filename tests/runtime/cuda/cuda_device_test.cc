// Streams, graphs, memory and faults, through compiled programs.
#include <gmock/gmock.h>

#include <thread>
#include <vector>

#include "symbolic/builder.h"
#include "tests/runtime/cuda/caller.h"

namespace sirocco {
namespace {

using testing::AllOf;
using testing::Gt;
using testing::HasSubstr;
using testing::Le;
using Values = std::vector<double>;

constexpr int64_t kColumns = 4;

// Three kernels, of which only the first reads x and only the last writes the
// output: running sums along the rows, the columns, and the rows again.
Tensor Sums(Builder& b, Tensor x) {
  return b("cumsum", {b("cumsum", {b("cumsum", {x, 1}), 0}), 1});
}

Values Sums(Values x) {
  for (size_t step : {size_t{1}, size_t{kColumns}, size_t{1}}) {
    for (size_t i = step; i < x.size(); ++i) {
      if (step > 1 || i % kColumns != 0) x[i] += x[i - step];
    }
  }
  return x;
}

class CudaDeviceTest : public CudaRuntimeTest {
 protected:
  using CudaRuntimeTest::CudaRuntimeTest;

  // The function's input is f32[rows, kColumns], for any number of rows.
  std::unique_ptr<Program> Compile(
      const std::function<Tensor(Builder&, Tensor)>& function =
          [](Builder& b, Tensor x) { return Sums(b, x); }) {
    Builder b("test");
    const Expr rows = b.AddSymbol({.min = 2, .max = 1 << 20, .hint = 8});
    const Tensor y = function(
        b, Unwrap(b.AddInput("x", TypeOf("f32[s0,4]", kCuda0, {rows}))));
    return Unwrap(backend.runtime().Compile(Unwrap(std::move(b).Finish({y}))));
  }

  static GpuTensor Input(CudaCaller& host, int64_t rows, int seed,
                         int64_t offset = 0) {
    return host.Make(DType::kF32, {rows, kColumns},
                     SmallIntegers(rows * kColumns, seed), offset);
  }

  static void CheckSums(CudaCaller& host, const Program& program, int64_t rows,
                        int seed, int64_t offset = 0) {
    const GpuTensor x = Input(host, rows, seed, offset);
    const absl::StatusOr<GpuTensor> y = host.Run(program, {x});
    ASSERT_EQ(y.status(), absl::OkStatus());
    EXPECT_EQ(host.Read(*y), Sums(SmallIntegers(rows * kColumns, seed)));
  }
};

using CudaSmallDeviceTest = CudaDeviceTest;

TEST_F(CudaSmallDeviceTest, ReplaysOneGraphWithMovingInputsAndFreshOutputs) {
  const auto program = Compile();
  std::vector<GpuTensor> inputs(10);
  for (int call = 0; call < 10; ++call) inputs[call] = Input(caller, 8, call);
  std::vector<GpuTensor> outputs;
  outputs.reserve(inputs.size());
  for (const GpuTensor& x : inputs) {
    outputs.push_back(Unwrap(caller.Run(*program, {x})));
  }
  for (int call = 0; call < 10; ++call) {
    EXPECT_EQ(caller.Read(outputs[call]), Sums(caller.Read(inputs[call])));
  }
  SIROCCO_EXPECT_COUNTER(backend, launches, 2 * 3);
  SIROCCO_EXPECT_COUNTER(backend, graph_instantiations, 1);
  SIROCCO_EXPECT_COUNTER(backend, graph_launches, 8);
  SIROCCO_EXPECT_COUNTER(backend, node_updates, 7 * 2);

  // With the same input, only the last kernel's node changes.
  EXPECT_EQ(caller.Read(Unwrap(caller.Run(*program, {inputs.back()}))),
            caller.Read(outputs.back()));
  SIROCCO_EXPECT_COUNTER(backend, node_updates, 7 * 2 + 1);
}

TEST_F(CudaSmallDeviceTest, LaunchesASingleKernelDirectly) {
  const auto program =
      Compile([](Builder& b, Tensor x) { return b("add", {x, x}); });
  const GpuTensor x = caller.Make(DType::kF32, {2, 4}, Values(8, 3));
  for (int call = 0; call < 5; ++call) {
    EXPECT_EQ(caller.Read(Unwrap(caller.Run(*program, {x}))), Values(8, 6));
  }
  SIROCCO_EXPECT_COUNTER(backend, launches, 5);
  SIROCCO_EXPECT_COUNTER(backend, graph_instantiations, 0);
}

TEST_F(CudaSmallDeviceTest, ChecksAlignmentOnEveryCall) {
  const auto program = Compile([](Builder& b, Tensor x) {
    return Sums(
        b, b("add", {x, b("amax", {b("mul", {x, 0.0}), Argument::List{0}})}));
  });
  for (int call = 0; call < 12; ++call) {
    CheckSums(caller, *program, 8, call, call < 4 ? 0 : call % 4);
  }
}

TEST_F(CudaSmallDeviceTest, KeepsGraphsRightWhenTheArenaGrows) {
  const auto program = Compile();
  for (int rows : {8, 8, 8, 8, 200, 8, 8, 8}) {
    CheckSums(caller, *program, rows, rows);
  }
}

TEST_F(CudaSmallDeviceTest, RunsOnTheLegacyStreamAndRestoresTheContext) {
  const auto program = Compile();
  caller.set_stream(nullptr);
  std::thread([&] {
    for (int call = 0; call < 4; ++call) CheckSums(caller, *program, 8, call);
    CUcontext current = nullptr;
    EXPECT_EQ(driver().cuCtxGetCurrent(&current), CUDA_SUCCESS);
    EXPECT_EQ(current, nullptr);
  }).join();
}

TEST_F(CudaDeviceTest, BoundsGraphsAndMemoryOverManySizes) {
  const auto program = Compile();
  constexpr int kLargest = 330;
  for (int rows = 2; rows <= kLargest; ++rows) {
    const GpuTensor x = Input(caller, rows, rows);
    for (int call = 0; call < 2; ++call) Unwrap(caller.Run(*program, {x}));
    CheckSums(caller, *program, rows, rows);
  }
  SIROCCO_EXPECT_COUNTER(backend, graph_instantiations, kLargest - 1);
  SIROCCO_EXPECT_COUNTER(backend, live_graphs, Le(256));
  SIROCCO_EXPECT_COUNTER(backend, live_bytes, Le(4 * kLargest * kColumns * 4));
}

TEST_F(CudaDeviceTest, BoundsArenasOverManyStreams) {
  const auto program = Compile();
  CheckSums(caller, *program, 8, 0);
  const int64_t arena =
      backend.fake() ? backend.fake()->counters().live_bytes : 0;
  for (int i = 0; i < 40; ++i) {
    const auto stream = MakeStream();
    caller.set_stream(stream.get());
    for (int call = 0; call < 3; ++call)
      CheckSums(caller, *program, 8, i + call);
  }
  SIROCCO_EXPECT_COUNTER(backend, live_bytes, 8 * arena);
  SIROCCO_EXPECT_COUNTER(backend, live_graphs, Le(8));
}

TEST_F(CudaDeviceTest, ServesThreadsOnSharedAndSeparateStreams) {
  const auto program = Compile();
  const auto other = MakeStream();
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      CudaCaller host(backend);
      if (t == 0) host.set_stream(other.get());
      for (int call = 0; call < 25; ++call) {
        CheckSums(host, *program, 8 + call % 2, 100 * t + call);
      }
    });
  }
}

TEST_F(CudaSmallDeviceTest, GivesAReentrantCallItsOwnArena) {
  const auto inner = Compile();
  const auto outer = Compile([](Builder& b, Tensor x) {
    const Tensor before = Sums(b, x);
    const Tensor called =
        Unwrap(b.HostCall(0, "inner", {b("add", {before, x})}, {b.type(x)}))[0];
    return b("sub", {called, before});
  });
  caller.set_host_call(
      [&](const GpuTensor& x) { return CudaCaller(backend).Run(*inner, {x}); });
  for (int call = 0; call < 5; ++call) {
    Values x = SmallIntegers(8 * kColumns, call);
    const Values before = Sums(x);
    for (size_t i = 0; i < x.size(); ++i) x[i] += before[i];
    Values expected = Sums(x);
    for (size_t i = 0; i < x.size(); ++i) expected[i] -= before[i];
    EXPECT_EQ(caller.Read(Unwrap(caller.Run(*outer, {Input(caller, 8, call)}))),
              expected);
  }
}

TEST_F(CudaSmallDeviceTest, JoinsTheCallersCaptureAndOutlivesTheProgram) {
  auto program = Compile();
  for (int call = 0; call < 4; ++call) CheckSums(caller, *program, 8, call);
  const GpuTensor x = Input(caller, 8, 0);
  absl::StatusOr<GpuTensor> y;
  const CallersGraph graph(backend, caller, [&] {
    y = caller.Run(*program, {x});
    program.reset();  // As a garbage collector might.
    return y.status();
  });
  for (int seed : {5, 6}) {
    caller.Write(x, SmallIntegers(x.count(), seed));
    graph.Launch();
    EXPECT_EQ(caller.Read(Unwrap(y)), Sums(SmallIntegers(x.count(), seed)));
  }
}

// As when a model with frozen weights is collected.
TEST_F(CudaSmallDeviceTest, FreesMemoryWithoutBreakingTheCallersCapture) {
  const auto program = Compile();
  std::shared_ptr<void> memory = Unwrap(backend.device().Allocate(64));
  const GpuTensor x = Input(caller, 8, 0);
  absl::StatusOr<GpuTensor> y;
  const CallersGraph graph(backend, caller, [&] {
    memory.reset();
    y = caller.Run(*program, {x});
    return y.status();
  });
  graph.Launch();
  EXPECT_EQ(caller.Read(Unwrap(y)), Sums(caller.Read(x)));
}

TEST_F(CudaSmallDeviceTest, AScalarFromTheCpuJoinsTheCallersCapture) {
  const auto program = Compile([](Builder& b, Tensor x) {
    for (const DType dtype : {DType::kF16, DType::kF64}) {
      const Tensor scalar = b("full", {Argument::List(), 3, dtype});
      x = b("mul",
            {x, b("cast", {b("to_device", {scalar, kCuda0}), DType::kF32})});
    }
    return x;
  });
  const GpuTensor x = caller.Make(DType::kF32, {2, kColumns}, Values(8, 2));
  EXPECT_EQ(caller.Read(Unwrap(caller.Run(*program, {x}))), Values(8, 18));

  absl::StatusOr<GpuTensor> y;
  const CallersGraph graph(backend, caller, [&] {
    y = caller.Run(*program, {x});
    return y.status();
  });
  caller.Write(x, Values(8, 5));
  graph.Launch();
  EXPECT_EQ(caller.Read(Unwrap(y)), Values(8, 45));
}

TEST_F(CudaSmallDeviceTest, FreesMemoryAndGraphsWhenAProgramIsDropped) {
  auto program = Compile();
  for (int call = 0; call < 4; ++call) CheckSums(caller, *program, 8, call);
  SIROCCO_EXPECT_COUNTER(backend, live_bytes, Gt(0));
  program.reset();
  SIROCCO_EXPECT_COUNTER(backend, live_bytes, 0);
  SIROCCO_EXPECT_COUNTER(backend, live_graphs, 0);
}

TEST_F(CudaSmallDeviceTest, RunsAGraphThatMixesDevices) {
  Builder b("mixed");
  const Tensor x = Unwrap(b.AddInput("x", TypeOf("f32[8,4]")));
  const Tensor sums = Sums(b, b("to_device", {b("add", {x, 1.0}), kCuda0}));
  const Tensor back = b("mul", {b("to_device", {sums, DeviceId{}}), x});
  EXPECT_EQ(CheckGraph(backend, Unwrap(std::move(b).Finish({back, sums}))),
            absl::OkStatus());
}

TEST_F(CudaSmallDeviceTest, RaisesABadIndexFromALaterCall) {
  Builder b("lookup");
  const Tensor table = Unwrap(b.AddInput("table", TypeOf("f32[3]", kCuda0)));
  const Tensor index = Unwrap(b.AddInput("index", TypeOf("i64[2]", kCuda0)));
  const Tensor found = b("gather", {table, Argument::List{index}});
  auto lookup =
      Unwrap(backend.runtime().Compile(Unwrap(std::move(b).Finish({found}))));
  const auto other = Compile();

  // Dropping the result waits for the kernel.
  Unwrap(caller.Run(*lookup, {caller.Make(DType::kF32, {3}, {1, 2, 3}),
                              caller.Make(DType::kI64, {2}, {0, 77})}));
  lookup.reset();
  const absl::Status late = caller.Run(*other, {Input(caller, 8, 0)}).status();
  EXPECT_EQ(late.code(), absl::StatusCode::kOutOfRange);
  EXPECT_THAT(late.ToString(),
              AllOf(HasSubstr("77"), HasSubstr("an earlier call")));
  CheckSums(caller, *other, 8, 0);
}

class CudaDeviceOnDoubleTest : public CudaDeviceTest {
 protected:
  CudaDeviceOnDoubleTest()
      : CudaDeviceTest(std::make_unique<CudaBackend>(
            MakeCudaDouble({.assemble = false}))) {}
};

// It asks twice for the context and once whether the stream is capturing.
TEST_F(CudaDeviceOnDoubleTest, AWarmKernelCostsItsLaunchAndThreeQuestions) {
  const CudaContext::Scope scope(*backend.context());
  const auto program = Compile([](Builder& b, Tensor x) {
    b("copy_", {x, b("add", {x, 1.0})});
    return x;
  });
  const GpuTensor x = Input(caller, 8, 0);
  Unwrap(caller.Run(*program, {x}));
  const int64_t before = backend.fake()->counters().calls;
  Unwrap(caller.Run(*program, {x}));
  EXPECT_EQ(backend.fake()->counters().calls - before, 4);
}

TEST_F(CudaDeviceOnDoubleTest, ReportsOutOfMemoryAndThenRecovers) {
  const auto program = Compile();
  CheckSums(caller, *program, 8, 0);
  const GpuTensor x = Input(caller, 1000, 0);
  // Room for the input and the output, but not for the arena.
  backend.fake()->SetMemoryLimit(x.count() * 4 * 5 / 2);
  const absl::Status status = caller.Run(*program, {x}).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
  EXPECT_THAT(status.ToString(),
              AllOf(HasSubstr("bytes for intermediates on cuda:0"),
                    HasSubstr("empty_cache")));
  CheckSums(caller, *program, 8, 1);
}

TEST_F(CudaDeviceOnDoubleTest, FreesAnotherStreamsArenaBeforeGivingUp) {
  const auto stream = MakeStream();
  backend.fake()->SetMemoryLimit(3 << 20);
  Unwrap(backend.device().Begin(caller, 2 << 20));
  caller.set_stream(stream.get());
  EXPECT_EQ(backend.device().Begin(caller, 2 << 20).status(), absl::OkStatus());
}

}  // namespace
}  // namespace sirocco
