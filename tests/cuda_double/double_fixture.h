// A double with its context current, for the tests of the double itself.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/code_builder.h"
#include "runtime/cuda/driver.h"
#include "tests/cuda_double/double.h"

namespace sirocco::cuda_double {

// Writes `kernel(i32* in, i32* out)` by hand, so that it can hold mistakes.
class TestKernel {
 public:
  TestKernel(Module& module, int threads);

  Value Register(const std::string& name);
  Value Shared(DType dtype, int count);
  void Barrier();
  Value Shuffle(const std::string& mode, Value value, int lane, int clamp);

  CodeBuilder code;
  const Value in, out, thread, block;
};

class DoubleFixture : public testing::Test {
 protected:
  using Body = std::function<void(TestKernel&)>;
  static constexpr int kThreads = 64;

  void SetUp() override { Start({.assemble = false}); }
  // Replaces the double.
  void Start(const CudaDoubleOptions& options);

  absl::StatusOr<std::string> MakeImage(const Body& body,
                                        int threads = kThreads);
  CUfunction Load(const Body& body);
  // Passes in_ and out_.
  CUresult Launch(CUfunction function, unsigned blocks = 1,
                  CUstream stream = nullptr, bool dependent = false);
  // Loads, launches and waits. Returns the double's error.
  std::string RunKernel(const Body& body, unsigned blocks = 1);

  template <typename T>
  CUdeviceptr Upload(const std::vector<T>& values) {
    CUdeviceptr address = 0;
    const size_t bytes = values.size() * sizeof(T);
    EXPECT_EQ(cuda_.cuMemAlloc(&address, bytes), CUDA_SUCCESS);
    EXPECT_EQ(cuda_.cuMemcpyHtoDAsync(address, values.data(), bytes, nullptr),
              CUDA_SUCCESS);
    return address;
  }
  template <typename T = int>
  std::vector<T> Download(CUdeviceptr address, size_t count) {
    std::vector<T> values(count);
    EXPECT_EQ(cuda_.cuMemcpyDtoHAsync(values.data(), address, count * sizeof(T),
                                      nullptr),
              CUDA_SUCCESS)
        << double_->error();
    return values;
  }
  // Returns a new stream that is capturing.
  CUstream BeginCapture(
      CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  // Sets graph_.
  CUgraphExec EndCapture(CUstream stream);

  std::shared_ptr<CudaDouble> double_;
  CudaDriver cuda_;
  CUcontext context_ = nullptr;
  CUmodule module_ = nullptr;  // The latest.
  CUgraph graph_ = nullptr;
  CUdeviceptr in_ = 0;   // 0, 1, ... 255
  CUdeviceptr out_ = 0;  // 256 zeros
};

}  // namespace sirocco::cuda_double
