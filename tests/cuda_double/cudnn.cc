#include "tests/cuda_double/cudnn.h"

#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "symbolic/status.h"

namespace sirocco::cuda_double {
namespace {

constexpr int kAlignment = 16;
constexpr int kWorkspaceBytes = 1024;

absl::Status LastError(const Driver& driver) {
  return absl::InternalError(driver.last_message());
}

absl::Status Breach(Driver& driver, absl::string_view rule) {
  driver.Breach(CUDA_ERROR_INVALID_VALUE, rule);
  return LastError(driver);
}

absl::Status Enter(Driver& driver, const char* function, int device) {
  if (driver.Enter(function, Driver::Needs::kContext)) return LastError(driver);
  return driver.CurrentDevice() == device
             ? absl::OkStatus()
             : Breach(driver, "the device's context is not current");
}

// `arrays` are the problem's at one call's addresses, and then the workspace.
absl::Status Compute(const CudnnProblem& problem,
                     const std::vector<DeviceArray>& arrays,
                     const Memory& memory, int device) {
  SIROCCO_RETURN_IF_ERROR(arrays.back().Clobber(memory, device));
  CudnnProblem::Values values(problem.arrays.size());
  for (size_t i = 0; i < values.size(); ++i) {
    SIROCCO_ASSIGN_OR_RETURN(values[i], arrays[i].Read(memory, device));
  }
  return arrays[problem.result].Write(memory, device, problem.compute(values));
}

class Plan final : public CudnnGraph {
 public:
  Plan(std::shared_ptr<Driver> driver, int device, CudnnProblem problem)
      : driver_(std::move(driver)),
        device_(device),
        problem_(std::make_shared<CudnnProblem>(std::move(problem))) {}

  int64_t workspace_bytes() const override { return kWorkspaceBytes; }

  absl::Status Run(absl::Span<void* const> operands, void* workspace,
                   void* stream) const override {
    Driver& driver = *driver_;
    const std::scoped_lock lock(driver.mutex());
    SIROCCO_RETURN_IF_ERROR(Enter(driver, problem_->name, device_));
    std::vector<DeviceArray> arrays = problem_->arrays;
    for (size_t i = 0; i < arrays.size(); ++i) {
      arrays[i].address = reinterpret_cast<uint64_t>(operands[i]);
    }
    arrays.push_back(DeviceArray::OfBytes(workspace, kWorkspaceBytes));
    SIROCCO_RETURN_IF_ERROR(CheckAddresses(arrays));
    if (driver.options().libraries_fail) {
      return absl::InternalError("cuDNN: the double is set to fail");
    }
    const auto run = [&driver, arrays, device = device_,
                      planned = std::weak_ptr(problem_)] {
      const auto problem = planned.lock();
      if (problem == nullptr) {
        return absl::InternalError(
            "a graph ran a call of cuDNN whose plan has been destroyed");
      }
      ++(driver.counters().*problem->counter);
      const absl::Status status =
          Compute(*problem, arrays, driver.memory(), device);
      return status.ok() ? status : Annotate(status, problem->name);
    };
    return driver.SubmitTask(static_cast<CUstream>(stream), run)
               ? LastError(driver)
               : absl::OkStatus();
  }

 private:
  absl::Status CheckAddresses(const std::vector<DeviceArray>& arrays) const {
    const DeviceArray& result = arrays[problem_->result];
    for (const DeviceArray& array : arrays) {
      if (array.address % kAlignment != 0) {
        return Breach(*driver_, "a pointer is not aligned to 16 bytes");
      }
      if (&array != &result && array.Overlaps(result)) {
        return Breach(*driver_, "the result overlaps another operand");
      }
    }
    return absl::OkStatus();
  }

  std::shared_ptr<Driver> driver_;
  int device_;
  std::shared_ptr<const CudnnProblem> problem_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<CudnnGraph>> PlanCudnn(
    std::shared_ptr<Driver> driver, int device, CudnnProblem problem) {
  const std::scoped_lock lock(driver->mutex());
  const CudaDoubleOptions& options = driver->options();
  if (!options.has_cudnn) return absl::UnimplementedError("cuDNN is missing");
  SIROCCO_RETURN_IF_ERROR(Enter(*driver, problem.name, device));
  if (driver->CheckAllowedDuringCapture()) return LastError(*driver);
  if (!problem.shapes_agree) return Breach(*driver, "the shapes disagree");
  if (options.libraries_refuse) {
    problem.why_no_engine = "the double is set to refuse";
  }
  if (problem.why_no_engine != nullptr) {
    return absl::UnimplementedError(
        absl::StrCat("cuDNN has no engine for this ", problem.name, ": ",
                     problem.why_no_engine));
  }
  return std::make_unique<Plan>(std::move(driver), device, std::move(problem));
}

}  // namespace sirocco::cuda_double
