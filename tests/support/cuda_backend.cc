#include "tests/support/cuda_backend.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <stdexcept>
#include <utility>

#include "runtime/cpu_device.h"
#include "symbolic/status.h"
#include "tests/support/idle_host.h"

namespace sirocco {

bool TestsUseRealGpu() {
  const char* value = std::getenv("SIROCCO_TEST_GPU");
  return value != nullptr && absl::string_view(value) == "1";
}

CudaPaths TestCudaPaths() {
  const char* libdevice = std::getenv("SIROCCO_TEST_LIBDEVICE");
  return libdevice != nullptr ? CudaPaths{{libdevice}} : CudaPaths{};
}

CudaBackend::CudaBackend(std::shared_ptr<CudaDouble> fake)
    : fake_(std::move(fake)),
      platform_(fake_ ? fake_ : MakeSystemCudaPlatform(TestCudaPaths())),
      runtime_([this](DeviceId id) { return MakeDevice(id); }) {
  auto context = CudaContext::Start(platform_, 0, nullptr);
  // GoogleTest reports this as the test's failure, and goes on to the next.
  if (!context.ok()) throw std::runtime_error(context.status().ToString());
  context_ = *std::move(context);
  const CudaContext::Scope scope(*context_);
  Expect(context_->driver().cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING),
         "create a stream");
  device_ = MakeCudaDevice(platform_, TestCudaPaths(), 0,
                           [this](const std::string& note) {
                             if (fake_ == nullptr) std::cerr << note << '\n';
                             const std::lock_guard lock(notes_mutex_);
                             notes_.push_back(note);
                           });
}

CudaBackend::~CudaBackend() {
  context_->Release([this] { context_->driver().cuStreamDestroy(stream_); });
}

absl::StatusOr<std::shared_ptr<Device>> CudaBackend::MakeDevice(DeviceId id) {
  if (id.kind == DeviceId::kCpu) return MakeCpuDevice(CpuMachine::Detect());
  if (id == kCuda0) return device_;
  return absl::InvalidArgumentError("the CUDA backend has no " + id.ToString());
}

void CudaBackend::Expect(CUresult result, absl::string_view action) {
  EXPECT_EQ(context_->driver().Check(result, action), absl::OkStatus());
}

void* CudaBackend::Allocate(DeviceId device, int64_t bytes) {
  if (device.kind == DeviceId::kCpu)
    return TestBackend::Allocate(device, bytes);
  const CudaContext::RelaxedScope scope(*context_);
  CUdeviceptr address = 0;
  Expect(context_->driver().cuMemAlloc(&address, std::max<int64_t>(bytes, 1)),
         "allocate a tensor");
  void* memory = reinterpret_cast<void*>(address);
  // Real memory often holds zeros, or the last test's right answer.
  if (fake_ == nullptr) {
    Upload(device, memory, std::string(bytes, '\xff').data(), bytes);
  }
  return memory;
}

void CudaBackend::Free(DeviceId device, void* memory, int64_t bytes) {
  if (device.kind == DeviceId::kCpu) {
    TestBackend::Free(device, memory, bytes);
    return;
  }
  // A fault in the queued work is for Synchronize to report.
  if (!context_->Synchronize(stream_).ok()) return;
  const CudaContext::RelaxedScope scope(*context_);
  Expect(context_->driver().cuMemFree(DeviceAddress(memory)), "free a tensor");
}

void CudaBackend::Upload(DeviceId device, void* to, const void* from,
                         int64_t bytes) {
  if (device.kind == DeviceId::kCpu) {
    TestBackend::Upload(device, to, from, bytes);
  } else if (bytes > 0) {
    const CudaContext::Scope scope(*context_);
    Expect(context_->driver().cuMemcpyHtoDAsync(DeviceAddress(to), from, bytes,
                                                stream_),
           "upload a tensor");
    EXPECT_EQ(context_->Synchronize(stream_), absl::OkStatus());
  }
}

void CudaBackend::Download(DeviceId device, void* to, const void* from,
                           int64_t bytes) {
  if (device.kind == DeviceId::kCpu) {
    TestBackend::Download(device, to, from, bytes);
  } else if (bytes > 0) {
    const CudaContext::Scope scope(*context_);
    Expect(context_->driver().cuMemcpyDtoHAsync(to, DeviceAddress(from), bytes,
                                                stream_),
           "download a tensor");
    EXPECT_EQ(context_->Synchronize(stream_), absl::OkStatus());
  }
}

absl::Status CudaBackend::Synchronize() {
  if (fake_ != nullptr && !fake_->error().empty()) {
    return absl::InternalError(fake_->error());
  }
  SIROCCO_RETURN_IF_ERROR(context_->Synchronize(stream_));
  IdleHost host(threads_, stream_);
  return device_->Begin(host, 0).status();
}

std::vector<std::string> CudaBackend::notes() {
  const std::lock_guard lock(notes_mutex_);
  return notes_;
}

std::unique_ptr<CudaBackend> MakeCudaBackend(const CudaDoubleOptions& options) {
  return std::make_unique<CudaBackend>(
      TestsUseRealGpu() ? nullptr : MakeCudaDouble(options));
}

}  // namespace sirocco
