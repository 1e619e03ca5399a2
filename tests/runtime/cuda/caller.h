// A host for tests of the CUDA runtime, which must choose where tensors lie.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include "tests/support/cuda_backend.h"

namespace sirocco {

// A row-major tensor on cuda:0. Copies share the memory.
struct GpuTensor {
  std::shared_ptr<void> memory;
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;
  int64_t offset = 0;  // In elements.

  void* data() const {
    return static_cast<char*>(memory.get()) + offset * ByteSize(dtype);
  }
  int64_t count() const;
};

// For one thread at a time. No tensor may outlive the backend.
class CudaCaller final : public Host {
 public:
  using HostCall = std::function<absl::StatusOr<GpuTensor>(const GpuTensor&)>;

  explicit CudaCaller(CudaBackend& backend)
      : backend_(backend), stream_(static_cast<CUstream>(backend.stream())) {}

  void set_stream(CUstream stream) { stream_ = stream; }
  void set_host_call(HostCall call) { host_call_ = std::move(call); }

  GpuTensor Empty(DType dtype, std::vector<int64_t> shape, int64_t offset = 0);
  GpuTensor Make(DType dtype, std::vector<int64_t> shape,
                 const std::vector<double>& values, int64_t offset = 0);
  void Write(const GpuTensor& tensor, const std::vector<double>& values);
  // Waits for the caller's stream.
  std::vector<double> Read(const GpuTensor& tensor);

  // Gives the first output, which must be fresh and row-major.
  absl::StatusOr<GpuTensor> Run(const Program& program,
                                const std::vector<GpuTensor>& inputs);

  absl::Status Allocate(TensorRef& tensor) override;
  void Release(void* owner) override;
  absl::Status Call(int64_t id, absl::Span<const CallArgument> operands,
                    absl::Span<TensorRef> results) override;
  absl::Status Return(absl::Span<const TensorRef> outputs) override;
  ParallelFor& threads() override { return backend_.threads(); }
  absl::StatusOr<void*> Stream(int /*device_index*/) override {
    return stream_;
  }

 private:
  friend class CallersGraph;

  CudaBackend& backend_;
  CUstream stream_;
  HostCall host_call_;
  bool is_capturing_ = false;
  std::vector<GpuTensor> kept_;  // As a captured graph's private pool would.
  GpuTensor returned_;
};

// What a host makes by capturing calls, in the strictest mode. Whatever they
// allocate lives as long as the caller.
class CallersGraph {
 public:
  CallersGraph(CudaBackend& backend, CudaCaller& caller,
               absl::FunctionRef<absl::Status()> calls);
  CallersGraph(const CallersGraph&) = delete;
  CallersGraph& operator=(const CallersGraph&) = delete;
  ~CallersGraph();

  // On the backend's stream, which is the caller's again after the capture.
  void Launch() const;

 private:
  const CudaContext& context_;
  CUstream stream_;
  CUgraphExec graph_ = nullptr;
};

// `count` small integers, whose sums and products floats hold exactly.
std::vector<double> SmallIntegers(int64_t count, int seed);

// The value, or else a failure that ends the test.
template <typename T>
T Unwrap(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

// What the double counts cannot be seen on a real GPU, where answers are
// checked alone.
#define SIROCCO_EXPECT_COUNTER(backend, counter, matcher)         \
  do {                                                            \
    if ((backend).fake() != nullptr) {                            \
      EXPECT_THAT((backend).fake()->counters().counter, matcher); \
    }                                                             \
  } while (false)

// Ends by checking that no rule of the driver was broken, and that nothing took
// a slower way.
class CudaRuntimeTest : public testing::Test {
 protected:
  explicit CudaRuntimeTest(std::unique_ptr<CudaBackend> backend =
                               MakeCudaBackend({.assemble = false}))
      : owned_backend(std::move(backend)) {}

  void TearDown() override;
  const CudaDriver& driver() { return backend.context()->driver(); }
  // It is destroyed with the last copy.
  std::shared_ptr<CUstream_st> MakeStream();

  std::unique_ptr<CudaBackend> owned_backend;
  CudaBackend& backend = *owned_backend;
  CudaCaller caller{backend};
};

}  // namespace sirocco
