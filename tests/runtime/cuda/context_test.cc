// Starting CUDA, and what belongs to a context.
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include "absl/strings/match.h"
#include "compiler/kernel_builder.h"
#include "tests/runtime/cuda/caller.h"

namespace sirocco {
namespace {

using testing::AllOf;
using testing::HasSubstr;

Kernel CopyKernel() {
  KernelBuilder builder(Kernel::kLoops, {Expr(64)});
  builder.kernel().buffers = {{.size = Expr(64), .loaded = true},
                              {.size = Expr(64), .stored = true}};
  builder.AddStore({.buffer = 1,
                    .address = builder.Axis(0),
                    .value = builder.Load(0, DType::kF32, builder.Axis(0))});
  return std::move(builder).Finish();
}

std::string StartError(const CudaDoubleOptions& options, int index = 0) {
  return MakeCudaDevice(MakeCudaDouble(options), {}, index)
      ->Compile(CopyKernel(), "copy")
      .status()
      .ToString();
}

TEST(CudaContextTest, NamesTheCauseAndRemedyWhenItCannotStart) {
  EXPECT_THAT(StartError({.has_driver = false}),
              AllOf(HasSubstr("cuda:0"), HasSubstr("driver")));
  EXPECT_THAT(StartError({.driver_version = 12010}),
              HasSubstr("too old: it is for CUDA 12.1. Update it"));
  EXPECT_THAT(StartError({.sm = 70}),
              AllOf(HasSubstr("capability is 7.0"), HasSubstr("8.0")));
  EXPECT_THAT(StartError({.device_count = 2}, 2),
              AllOf(HasSubstr("cuda:2: there is no such device"),
                    HasSubstr("CUDA_VISIBLE_DEVICES")));
  EXPECT_THAT(StartError({.device_count = 0}),
              HasSubstr("CUDA_VISIBLE_DEVICES"));
}

TEST(CudaContextTest, TheSystemPlatformGivesTheDriverOrARemedy) {
  const absl::Status status =
      CudaDriver::Load(*MakeSystemCudaPlatform({})).status();
  if (TestsUseRealGpu()) {
    EXPECT_EQ(status, absl::OkStatus());
  } else if (!status.ok()) {
    EXPECT_THAT(status.ToString(),
                testing::ContainsRegex("NVIDIA driver.*(Install|Update)"));
  }
}

TEST(CudaContextTest, GivesPtxWithoutStartingCuda) {
  const auto fake = MakeCudaDouble();
  const auto device = MakeCudaDevice(fake, TestCudaPaths(), 0);
  EXPECT_TRUE(device->target().Accepts(CopyKernel()));
  EXPECT_THAT(Unwrap(device->Code(CopyKernel(), "copy")),
              HasSubstr(".entry copy"));
  device->Trim();
  EXPECT_FALSE(fake->counters().initialized);
}

TEST(CudaContextTest, RefusesToRunAfterAFork) {
  CudaBackend backend(MakeCudaDouble());
  ASSERT_EQ(backend.Synchronize(), absl::OkStatus());
  CudaCaller caller(backend);
  const pid_t child = fork();
  if (child == 0) {
    const absl::Status status = backend.device().Begin(caller, 0).status();
    _exit(absl::StrContains(status.message(), "'spawn'") ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(backend.Synchronize(), absl::OkStatus());
}

void CompileAndDrop(CudaBackend& backend, int count) {
  for (int i = 0; i < count; ++i) {
    Unwrap(backend.device().Compile(CopyKernel(), "copy"));
    ASSERT_EQ(backend.Synchronize(), absl::OkStatus());
  }
}

TEST(CudaContextTest, NeverUnloadsWhatTheCallerHasCaptured) {
  const auto fake = MakeCudaDouble({.assemble = false});
  {
    CudaBackend backend(fake);
    CudaCaller caller(backend);
    const CudaContext::Scope scope(*backend.context());
    const std::vector tensors = {caller.Empty(DType::kF32, {64}),
                                 caller.Empty(DType::kF32, {64})};
    CUgraph graph = Unwrap(backend.context()->Capture([&](CUstream stream) {
      caller.set_stream(stream);
      Device& device = backend.device();
      const auto segment = Unwrap(device.Prepare(
          {{Unwrap(device.Compile(CopyKernel(), "copy")), {0, 1}}},
          {false, false}));
      return Unwrap(device.Begin(caller, 0))
          ->Run(*segment, {tensors[0].data(), tensors[1].data()});
    }));
    CompileAndDrop(backend, 128);
    EXPECT_EQ(fake->counters().loaded_modules, 1);
    backend.context()->driver().cuGraphDestroy(graph);
  }
  EXPECT_EQ(fake->counters().loaded_modules, 1);
}

TEST(CudaContextTest, UnloadsDroppedKernelsInBatchesAndAtTheEnd) {
  const auto fake = MakeCudaDouble({.assemble = false});
  {
    CudaBackend backend(fake);
    CompileAndDrop(backend, 130);
    EXPECT_EQ(fake->counters().loaded_modules, 2);
  }
  EXPECT_EQ(fake->counters().loaded_modules, 0);
  EXPECT_EQ(fake->error(), "");
}

TEST(CudaContextTest, UnloadsLaterIfItCannotWaitForTheGpu) {
  const auto fake = MakeCudaDouble({.assemble = false});
  CudaBackend backend(fake);
  CudaCaller caller(backend);
  const auto drop = [&] {
    Unwrap(backend.device().Compile(CopyKernel(), "copy"));
  };
  for (int i = 0; i < 128; ++i) drop();
  const CudaContext::Scope scope(*backend.context());
  const auto broken = backend.context()->Capture([&](CUstream /*stream*/) {
    EXPECT_EQ(backend.device().Begin(caller, 0).status(), absl::OkStatus());
    return absl::OkStatus();
  });
  EXPECT_FALSE(broken.ok());
  drop();
  EXPECT_EQ(backend.device().Begin(caller, 0).status(), absl::OkStatus());
  EXPECT_EQ(fake->counters().loaded_modules, 0);
}

TEST(CudaContextTest, CopiesBetweenGpus) {
  constexpr DeviceId kCuda1 = {DeviceId::kCuda, 1};
  const auto fake = MakeCudaDouble({.device_count = 2});
  CudaBackend backend(fake);
  CudaCaller caller(backend);
  caller.set_stream(nullptr);
  const auto second = MakeCudaDevice(fake, {}, 1);
  const GpuTensor x = caller.Make(DType::kF32, {2}, {3, 4});
  const GpuTensor y = caller.Empty(DType::kF32, {2});

  const auto there = Unwrap(second->Begin(caller, 8));
  const auto here = Unwrap(backend.device().Begin(caller, 0));
  ASSERT_EQ(here->Copy(there->arena(), kCuda1, x.data(), kCuda0, 8),
            absl::OkStatus());
  ASSERT_EQ(here->Copy(y.data(), kCuda0, there->arena(), kCuda1, 8),
            absl::OkStatus());
  EXPECT_EQ(caller.Read(y), caller.Read(x));
  EXPECT_EQ(fake->error(), "");
}

}  // namespace
}  // namespace sirocco
