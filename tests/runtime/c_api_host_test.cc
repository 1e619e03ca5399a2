// What a host lends to traced functions, and the cache behind callables.
#include <cstdlib>
#include <memory>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "runtime/c_api_internal.h"
#include "runtime/program_cache.h"
#include "tests/support/cuda_backend.h"

// Last, since it has names such as Tensor too.
#include "tests/runtime/c_api_support.h"

namespace sirocco::api {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

struct Lender {
  static Lender& Of(void* context) { return *static_cast<Lender*>(context); }

  sirocco_services services() {
    return {.context = this,
            .allocate = [](void* context, DLDevice, size_t bytes,
                           void** data) -> sirocco_status* {
              if (Of(context).budget-- == 0) {
                return sirocco_status_new(SIROCCO_RESOURCE_EXHAUSTED, "full");
              }
              Of(context).peak = std::max(Of(context).peak, ++Of(context).live);
              *data = std::aligned_alloc(64, (bytes + 63) / 64 * 64);
              return nullptr;
            },
            .free =
                [](void* context, DLDevice, void* data) {
                  --Of(context).live;
                  std::free(data);
                },
            .thread_count = [](void*) { return 2; },
            .parallel =
                [](void* context, void (*worker)(void*, int32_t), void* job) {
                  ++Of(context).jobs;
                  worker(job, 0);
                }};
  }

  int budget = -1;
  int live = 0;
  int peak = 0;
  int jobs = 0;
};

TEST(ServicesTest, TheHostsMemoryAndThreadsServeAndNothingLeaks) {
  Lender lender;
  std::vector<Array> outputs;
  {
    const Runtime runtime;
    runtime.SetServices(lender.services());
    const Function f(runtime, "f", [](const Tracer&, const Inputs& in) {
      Tensor x = in[0];
      while ((x.Max(0) < 20).Item<bool>()) x = x + 1;
      return x;
    });
    f({Filled(1 << 16, 0)});
    // Of 21 breaks, two at a time hold x, its maximum and the comparison.
    EXPECT_EQ(lender.peak, 6);
    EXPECT_GT(lender.jobs, 0);
    lender.budget = 5;
    EXPECT_THAT([&] { f({Filled(1 << 16, 0)}); }, Fails("full"));
    EXPECT_EQ(lender.live, 0);
    outputs = f({Filled(1 << 16, 10)});
  }
  EXPECT_EQ(lender.live, 1);
  EXPECT_THAT(outputs[0].ToVector<float>(), Each(20));
  outputs.clear();
  EXPECT_EQ(lender.live, 0);
}

TEST(ServicesTest, AnOpsFailureEndsTheCallAndItsContextIsFreed) {
  Lender lender;
  const auto token = std::make_shared<int>();
  {
    const Runtime runtime;
    runtime.SetServices(lender.services());
    const HostOp op = {
        .name = "broken",
        .infer = [](const Inputs&) { return std::vector<HostOp::Result>(1); },
        .run = [token](auto...) { throw Error("no luck"); }};
    runtime.AddOp(op);
    EXPECT_THAT([&] { runtime.AddOp(op); }, Fails("already added"));
    const Function f(runtime, "f",
                     [token](const Tracer& tracer, const Inputs&) {
                       return tracer.CallHost("broken", {});
                     });
    EXPECT_THAT([&] { f({}); }, Fails("no luck"));
  }
  EXPECT_EQ(lender.live, 0);
  EXPECT_EQ(token.use_count(), 1);
}

TEST(CudaServicesTest, TracesOnTheHostsStreamWithTheDefaultAllocator) {
  const std::unique_ptr<CudaBackend> backend = MakeCudaBackend();
  const Runtime runtime(c_api::NewRuntime(backend->runtime()));
  struct Stream {
    void* handle;
    int asked = 0;
  } stream = {backend->stream()};
  runtime.SetServices(
      {.context = &stream,
       .stream = [](void* context, int32_t, void** handle) -> sirocco_status* {
         ++static_cast<Stream*>(context)->asked;
         *handle = static_cast<Stream*>(context)->handle;
         return nullptr;
       }});
  const Function upload(runtime, "upload", [](const Tracer&, const Inputs& in) {
    return in[0].To({kDLCUDA, 0});
  });
  const Function f(runtime, "f", [](const Tracer&, const Inputs& in) {
    const Tensor y = in[0] * 2;
    return ((y.Sum(0) > 0).Item<bool>() ? y : -y).To(kCpu);
  });
  for (const float x : {1, -2, 3}) {
    EXPECT_THAT(f({upload({Filled(2, x)})[0]})[0].ToVector<float>(),
                Each(2 * std::abs(x)));
  }
  EXPECT_EQ(f.stats().recordings, 2);
  EXPECT_GT(stream.asked, 0);
  EXPECT_THAT(f({Filled(2, 4)})[0].ToVector<float>(), Each(8));
  EXPECT_EQ(f.stats().recordings, 3);
}

// -x * factor, for two floats.
Callable Build(const Runtime& runtime, const char* name, double factor,
               bool fast_math = false) {
  sirocco_builder builder = {.builder = Builder(name)};
  Builder& b = builder.builder;
  b.SetFastMath(fast_math);
  const auto x = b.AddInput("x", TypeOf("f32[2]"));
  return Callable(runtime, &builder, {b("mul", {b("neg", {*x}), factor}).id});
}

TEST(CallableTest, CompilesLazilyAndOncePerStructureAndOptions) {
  const Runtime runtime;
  const Callable first = Build(runtime, "first", 2);
  EXPECT_EQ(first.operation_count(), 2);
  EXPECT_EQ(runtime.stats().graphs_compiled, 0);
  EXPECT_THAT(first({Filled(2, 1)})[0].ToVector<float>(), Each(-2));
  Build(runtime, "second", 2)({Filled(2, 1)});
  EXPECT_EQ(runtime.stats().graphs_compiled, 1);
  EXPECT_THAT(Build(runtime, "first", 3)({Filled(2, 1)})[0].ToVector<float>(),
              Each(-3));
  Build(runtime, "first", 2, true)({Filled(2, 1)});
  EXPECT_EQ(runtime.stats().graphs_compiled, 3);
  EXPECT_THAT([&] { first({}); }, Fails("got 0 arguments; expected 1"));
}

TEST(CallableTest, NothingHasSizeZeroAndGivesNoValues) {
  const Runtime runtime;
  const Callable nothing(runtime);
  EXPECT_EQ(nothing.operation_count(), 0);
  EXPECT_THAT(nothing(), IsEmpty());
  EXPECT_EQ(runtime.stats().graphs_compiled, 0);
}

TEST(CallableTest, IsAStatementOfATrace) {
  const Runtime runtime;
  const Callable graph = Build(runtime, "negate", 2);
  const Function f(runtime, "f", [&](const Tracer& tracer, const Inputs& in) {
    return graph.Trace(tracer, {in[0].Slice(0, 1, 3) + 1})[0] + 1;
  });
  for (const int size : {3, 4}) {
    EXPECT_THAT(f({Filled(size, 1)})[0].ToVector<float>(), ElementsAre(-3, -3));
  }
  EXPECT_THAT(f.ToString(), HasSubstr("negate"));
}

TEST(ProgramCacheTest, DropsTheLeastRecentlyUsed) {
  const Runtime runtime;
  ProgramCache cache(runtime.get()->runtime, 2);
  for (const int size : {1, 2, 1, 3, 1, 2}) {
    Builder builder("g");
    const auto iota = builder("iota", {size});
    ASSERT_TRUE(cache.Get(*std::move(builder).Finish({iota})).ok());
  }
  EXPECT_EQ(runtime.stats().graphs_compiled, 4);
}

}  // namespace
}  // namespace sirocco::api
