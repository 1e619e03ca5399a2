#include "tests/cuda_double/double.h"

#include <mutex>

#include "absl/strings/str_cat.h"
#include "symbolic/status.h"
#include "tests/cuda_double/assembler.h"
#include "tests/cuda_double/cudnn.h"
#include "tests/cuda_double/exports.h"
#include "tests/cuda_double/image.h"

namespace sirocco {
namespace cuda_double {
namespace {

// The first driver with cuGetProcAddress_v2.
constexpr int kFirstVersionWithLookup = 12000;

class Double final : public CudaDouble {
 public:
  explicit Double(const CudaDoubleOptions& options)
      : options_(options),
        driver_(std::make_shared<Driver>(options)),
        cublas_lt_(*driver_),
        exports_(*driver_, cublas_lt_) {}

  absl::StatusOr<void*> FindSymbol(Library library, const char* name) override {
    if (!exports_.has_slot()) {
      return absl::ResourceExhaustedError("too many CUDA doubles are alive");
    }
    const bool is_driver = library == Library::kDriver;
    if (is_driver && !options_.has_driver) {
      return absl::FailedPreconditionError(
          "cannot open libcuda.so.1; install NVIDIA's driver");
    }
    if (!is_driver && !options_.has_cublas_lt) {
      return absl::FailedPreconditionError(
          "cannot open libcublasLt.so; install cuBLAS");
    }
    if (is_driver && options_.driver_version < kFirstVersionWithLookup) {
      return absl::FailedPreconditionError(absl::StrCat(
          "libcuda.so.1 is too old to have ", name, "; update the driver"));
    }
    void* address =
        is_driver ? exports_.FindInDriver(name) : exports_.FindInCublasLt(name);
    if (address) return address;
    return absl::NotFoundError(absl::StrCat("the CUDA double has no ", name));
  }

  absl::StatusOr<std::string> MakeImage(Module module,
                                        const CudaMachine& machine) override {
    SIROCCO_RETURN_IF_ERROR(module.Verify());
    const std::string bitcode = module.ToBitcode();
    if (options_.assemble) SIROCCO_RETURN_IF_ERROR(Assemble(bitcode, machine));
    return WriteImage(bitcode, machine.sm);
  }

  absl::StatusOr<std::unique_ptr<CudnnGraph>> PlanAttention(
      const CudaAttention& attention, int device_index) override {
    return PlanCudnn(driver_, device_index,
                     AttentionProblem(attention, options_.sm));
  }

  absl::StatusOr<std::unique_ptr<CudnnGraph>> PlanConvolution(
      const CudaConvolution& convolution, int device_index) override {
    return PlanCudnn(driver_, device_index, ConvolutionProblem(convolution));
  }

  CudaDoubleCounters counters() const override {
    const std::lock_guard lock(driver_->mutex());
    return driver_->counters();
  }

  std::string error() const override {
    const std::lock_guard lock(driver_->mutex());
    return driver_->error();
  }

  void SetMemoryLimit(int64_t bytes) override {
    const std::lock_guard lock(driver_->mutex());
    driver_->options().memory_bytes = bytes;
  }

 private:
  const CudaDoubleOptions options_;
  std::shared_ptr<Driver> driver_;
  CublasLt cublas_lt_;
  Exports exports_;
};

}  // namespace
}  // namespace cuda_double

std::shared_ptr<CudaDouble> MakeCudaDouble(const CudaDoubleOptions& options) {
  return std::make_shared<cuda_double::Double>(options);
}

}  // namespace sirocco
