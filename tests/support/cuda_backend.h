// The CPU and GPUs as a TestBackend.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/cuda/context.h"
#include "runtime/thread_pool.h"
#include "tests/cuda_double/double.h"
#include "tests/support/test_backend.h"

namespace sirocco {

inline constexpr DeviceId kCuda0 = {DeviceId::kCuda, 0};

// Whether SIROCCO_TEST_GPU=1 asks for the real driver.
bool TestsUseRealGpu();
CudaPaths TestCudaPaths();

// Its memory and stream are cuda:0's. A failure of the driver fails the test.
class CudaBackend final : public TestBackend {
 public:
  // Runs on the real driver if `fake` is null.
  explicit CudaBackend(std::shared_ptr<CudaDouble> fake);
  ~CudaBackend() override;

  Runtime& runtime() override { return runtime_; }
  ParallelFor& threads() override { return threads_; }
  void* stream() override { return stream_; }

  void* Allocate(DeviceId device, int64_t bytes) override;
  void Free(DeviceId device, void* memory, int64_t bytes) override;
  void Upload(DeviceId device, void* to, const void* from,
              int64_t bytes) override;
  void Download(DeviceId device, void* to, const void* from,
                int64_t bytes) override;
  // Also raises a failed check, as the next call would.
  absl::Status Synchronize() override;

  CudaDouble* fake() { return fake_.get(); }
  // For a test's own driver calls.
  const std::shared_ptr<CudaContext>& context() { return context_; }
  Device& device() { return *device_; }
  // What the device has logged: each time that it took a slower way.
  std::vector<std::string> notes();

 private:
  absl::StatusOr<std::shared_ptr<Device>> MakeDevice(DeviceId id);
  void Expect(CUresult result, absl::string_view action);

  std::shared_ptr<CudaDouble> fake_;
  std::shared_ptr<CudaPlatform> platform_;
  std::shared_ptr<CudaContext> context_;
  CUstream stream_ = nullptr;
  std::mutex notes_mutex_;
  std::vector<std::string> notes_;
  std::shared_ptr<Device> device_;
  Runtime runtime_;
  ThreadPool threads_{1};
};

// On the double, or on the real driver if TestsUseRealGpu.
std::unique_ptr<CudaBackend> MakeCudaBackend(
    const CudaDoubleOptions& options = {});

}  // namespace sirocco
