#include <thread>

#include "tests/cuda_double/double_fixture.h"

namespace sirocco::cuda_double {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class DoubleDriverTest : public DoubleFixture {
 protected:
  CUfunction LoadAddition() {
    return Load([](TestKernel& k) {
      const Value sum = k.code.Offset(k.out, k.thread);
      k.code.Write(
          sum, k.code.Load(sum) + k.code.Load(k.code.Offset(k.in, k.thread)));
    });
  }
  // Sets node_.
  CUgraphExec Capture(CUfunction function) {
    CUstream stream = BeginCapture();
    EXPECT_EQ(Launch(function, 1, stream), CUDA_SUCCESS);
    CUstreamCaptureStatus status = {};
    const CUgraphNode* nodes = nullptr;
    size_t count = 0;
    cuda_.cuStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes,
                                 nullptr, &count);
    node_ = count == 1 ? nodes[0] : nullptr;
    return EndCapture(stream);
  }
  CUresult Allocate(size_t bytes = 4) {
    CUdeviceptr address = 0;
    return cuda_.cuMemAlloc(&address, bytes);
  }
  // On a new thread, which sets the context first if asked to.
  CUresult AllocateElsewhere(bool with_context) {
    CUresult result = CUDA_SUCCESS;
    std::thread([&] {
      if (with_context) cuda_.cuCtxSetCurrent(context_);
      result = Allocate();
    }).join();
    return result;
  }

  CUgraphNode node_ = nullptr;
};

TEST_F(DoubleDriverTest, DoublesKeepTheirOwnState) {
  const auto other = MakeCudaDouble();
  const absl::StatusOr<CudaDriver> driver = CudaDriver::Load(*other);
  ASSERT_TRUE(driver.ok());
  EXPECT_FALSE(other->counters().initialized);
  int count = 0;
  EXPECT_EQ(driver->cuDeviceGetCount(&count), CUDA_ERROR_NOT_INITIALIZED);
  EXPECT_EQ(cuda_.cuDeviceGetCount(&count), CUDA_SUCCESS);
  EXPECT_EQ(other->error(), "cuDeviceGetCount: cuInit has not been called");
  EXPECT_EQ(double_->error(), "");
}

TEST_F(DoubleDriverTest, CanLackADriverOrHaveAnOldOne) {
  EXPECT_FALSE(CudaDriver::Load(*MakeCudaDouble({.has_driver = false})).ok());
  EXPECT_FALSE(
      CudaDriver::Load(*MakeCudaDouble({.driver_version = 12000})).ok());
}

TEST_F(DoubleDriverTest, ANewThreadHasNoContext) {
  EXPECT_EQ(AllocateElsewhere(true), CUDA_SUCCESS);
  EXPECT_EQ(AllocateElsewhere(false), CUDA_ERROR_INVALID_CONTEXT);
}

TEST_F(DoubleDriverTest, RunsOutOfMemoryAndRecovers) {
  ASSERT_EQ(double_->counters().live_bytes, 2048);
  double_->SetMemoryLimit(3000);
  EXPECT_EQ(Allocate(1000), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(cuda_.cuMemFree(in_), CUDA_SUCCESS);
  EXPECT_EQ(Allocate(1000), CUDA_SUCCESS);
  EXPECT_EQ(cuda_.cuMemFree(in_), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(DoubleDriverTest, KernelsWriteMappedHostMemory) {
  void* host = nullptr;
  ASSERT_EQ(cuda_.cuMemHostAlloc(&host, 4, CU_MEMHOSTALLOC_DEVICEMAP),
            CUDA_SUCCESS);
  ASSERT_EQ(cuda_.cuMemHostGetDevicePointer(&out_, host, 0), CUDA_SUCCESS);
  ASSERT_EQ(RunKernel([](TestKernel& k) { k.code.Write(k.out, k.block + 7); }),
            "");
  EXPECT_EQ(*static_cast<int*>(host), 7);
}

TEST_F(DoubleDriverTest, ChecksCopies) {
  int value = 0;
  EXPECT_EQ(cuda_.cuMemcpyDtoHAsync(&value, in_ + 1022, 4, nullptr),
            CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(
      cuda_.cuMemcpyHtoDAsync(out_, reinterpret_cast<void*>(in_), 4, nullptr),
      CUDA_ERROR_INVALID_VALUE);
}

TEST_F(DoubleDriverTest, ChecksTheGridAndBlock) {
  void* parameters[] = {&in_, &out_};
  CUfunction add = LoadAddition();
  for (const CUlaunchConfig& config :
       {CUlaunchConfig{1, 1, 1, 32, 1, 1}, CUlaunchConfig{0, 1, 1, 64, 1, 1},
        CUlaunchConfig{1, 65536, 1, 64, 1, 1}}) {
    EXPECT_EQ(cuda_.cuLaunchKernelEx(&config, add, parameters, nullptr),
              CUDA_ERROR_INVALID_VALUE);
  }
  EXPECT_THAT(double_->error(), HasSubstr("requires 64 threads a block"));
  EXPECT_EQ(double_->counters().kernels_run, 0);
}

TEST_F(DoubleDriverTest, AKernelCannotReachAnotherDevice) {
  Start({.device_count = 2, .assemble = false});
  CUfunction on_first = LoadAddition();
  ASSERT_EQ(cuda_.cuDevicePrimaryCtxRetain(&context_, 1), CUDA_SUCCESS);
  ASSERT_EQ(cuda_.cuCtxSetCurrent(context_), CUDA_SUCCESS);
  EXPECT_EQ(Launch(on_first), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(Launch(LoadAddition()), CUDA_SUCCESS);
  EXPECT_THAT(double_->error(), HasSubstr("memory of device 0, not device 1"));
}

TEST_F(DoubleDriverTest, AGraphKeepsItsArgumentsUntilUpdated) {
  CUfunction add = LoadAddition();
  CUgraphExec graph = Capture(add);
  EXPECT_THAT(Download(out_, 3), ElementsAre(0, 0, 0));
  in_ += 40;
  ASSERT_EQ(cuda_.cuGraphLaunch(graph, nullptr), CUDA_SUCCESS);
  EXPECT_THAT(Download(out_, 3), ElementsAre(0, 1, 2));

  void* parameters[] = {&in_, &out_};
  const CUDA_KERNEL_NODE_PARAMS launch = {add, 1, 1, 1,         kThreads,
                                          1,   1, 0, parameters};
  ASSERT_EQ(cuda_.cuGraphExecKernelNodeSetParams(graph, node_, &launch),
            CUDA_SUCCESS);
  ASSERT_EQ(cuda_.cuGraphLaunch(graph, nullptr), CUDA_SUCCESS);
  EXPECT_THAT(Download(out_, 3), ElementsAre(10, 12, 14));
  EXPECT_EQ(double_->counters().launches, 0);
  EXPECT_EQ(double_->counters().graph_launches, 2);

  ASSERT_EQ(cuda_.cuGraphDestroy(graph_), CUDA_SUCCESS);
  EXPECT_EQ(cuda_.cuGraphExecKernelNodeSetParams(graph, node_, &launch),
            CUDA_ERROR_INVALID_VALUE);
}

TEST_F(DoubleDriverTest, AGraphCannotUseFreedMemory) {
  CUgraphExec graph = Capture(LoadAddition());
  ASSERT_EQ(cuda_.cuMemFree(in_), CUDA_SUCCESS);
  cuda_.cuGraphLaunch(graph, nullptr);
  EXPECT_THAT(double_->error(), HasSubstr("is in freed memory"));
}

TEST_F(DoubleDriverTest, AGraphCannotUseAnUnloadedModule) {
  CUgraphExec graph = Capture(LoadAddition());
  ASSERT_EQ(cuda_.cuModuleUnload(module_), CUDA_SUCCESS);
  cuda_.cuGraphLaunch(graph, nullptr);
  EXPECT_THAT(double_->error(), HasSubstr("module has been unloaded"));
}

TEST_F(DoubleDriverTest, TheLegacyStreamCannotBeCaptured) {
  EXPECT_EQ(cuda_.cuStreamBeginCapture(nullptr, CU_STREAM_CAPTURE_MODE_RELAXED),
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

TEST_F(DoubleDriverTest, AForbiddenCallInvalidatesTheCapture) {
  CUgraphExec graph = Capture(LoadAddition());
  const std::function<CUresult(CUstream)> calls[] = {
      [&](CUstream stream) { return cuda_.cuGraphLaunch(graph, stream); },
      [&](CUstream stream) { return cuda_.cuStreamSynchronize(stream); },
      [&](CUstream) { return cuda_.cuCtxSynchronize(); },
      [&](CUstream) { return cuda_.cuGraphExecDestroy(graph); },
      [&](CUstream) { return cuda_.cuMemFree(in_); },
      [&](CUstream) { return Allocate(); }};
  for (const auto& call : calls) {
    CUstream stream = BeginCapture();
    EXPECT_EQ(call(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    EXPECT_EQ(cuda_.cuStreamEndCapture(stream, &graph_),
              CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  }
}

TEST_F(DoubleDriverTest, TheModeDecidesWhoMayAllocateDuringCapture) {
  CUstream stream = BeginCapture(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  EXPECT_EQ(AllocateElsewhere(true), CUDA_SUCCESS);
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  cuda_.cuThreadExchangeStreamCaptureMode(&mode);
  EXPECT_EQ(Allocate(), CUDA_SUCCESS);
  EndCapture(stream);

  BeginCapture(CU_STREAM_CAPTURE_MODE_GLOBAL);
  EXPECT_EQ(AllocateElsewhere(true), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

TEST_F(DoubleDriverTest, ACaptureCannotWaitForWorkOutsideIt) {
  CUevent event = nullptr;
  ASSERT_EQ(cuda_.cuEventCreate(&event, 0), CUDA_SUCCESS);
  ASSERT_EQ(cuda_.cuEventRecord(event, nullptr), CUDA_SUCCESS);
  EXPECT_EQ(cuda_.cuStreamWaitEvent(BeginCapture(), event, 0),
            CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
}

}  // namespace
}  // namespace sirocco::cuda_double
