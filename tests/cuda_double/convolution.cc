#include "tests/cuda_double/convolution.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "symbolic/interpreter.h"
#include "symbolic/status.h"
#include "tests/cuda_double/cudnn.h"
#include "tests/cuda_double/device_array.h"

namespace sirocco::cuda_double {
namespace {

using Shape = CudaConvolution::Shape;

constexpr int kAlignment = 16;
constexpr int kWorkspaceBytes = 1024;

bool ShapesAgree(const CudaConvolution& call) {
  const auto& [image, filter, response] = call.shapes;
  for (const Shape& shape : call.shapes) {
    if (std::ranges::min(shape) <= 0) return false;
  }
  for (int i = 0; i < 2; ++i) {
    const int64_t room = image[2 + i] + (2 * call.padding[i]) -
                         (call.dilation[i] * (filter[2 + i] - 1)) - 1;
    if (call.stride[i] <= 0 || call.dilation[i] <= 0 || call.padding[i] < 0 ||
        room < 0 || response[2 + i] != (room / call.stride[i]) + 1) {
      return false;
    }
  }
  return image[0] == response[0] && filter[0] == response[1] &&
         image[1] % filter[1] == 0 && filter[0] % (image[1] / filter[1]) == 0;
}

int64_t Flat(const Shape& shape, const Shape& index) {
  int64_t flat = 0;
  for (size_t i = 0; i < shape.size(); ++i) flat = (flat * shape[i]) + index[i];
  return flat;
}

// Adds to the result's values the products of the other two arrays'.
void Convolve(const CudaConvolution& call,
              std::array<std::vector<double>, 3>& values) {
  const Shape& image = call.shapes[Convolution::kImage];
  const Shape& filter = call.shapes[Convolution::kFilter];
  const Shape& response = call.shapes[Convolution::kResponse];
  const int64_t outputs_per_group = filter[0] / (image[1] / filter[1]);
  const auto add = [&](absl::Span<const int64_t> at) {
    const Shape weight = {at[1], at[4], at[5], at[6]};
    Shape pixel = {at[0], (at[1] / outputs_per_group * filter[1]) + at[4]};
    for (int i = 0; i < 2; ++i) {
      pixel[2 + i] = (at[2 + i] * call.stride[i]) +
                     (weight[2 + i] * call.dilation[i]) - call.padding[i];
      if (pixel[2 + i] < 0 || pixel[2 + i] >= image[2 + i]) return;
    }
    const std::array elements = {
        &values[0][Flat(image, pixel)], &values[1][Flat(filter, weight)],
        &values[2][Flat(response, {at[0], at[1], at[2], at[3]})]};
    *elements[call.result] +=
        *elements[(call.result + 1) % 3] * *elements[(call.result + 2) % 3];
  };
  ForEachIndex({response[0], response[1], response[2], response[3], filter[1],
                filter[2], filter[3]},
               add);
}

// A plan's arrays, at the addresses of one call.
struct Call {
  CudaConvolution convolution;
  std::array<DeviceArray, 3> arrays;
  DeviceArray workspace;

  // Null if the pointers are fit for cuDNN.
  const char* Problem() const {
    const DeviceArray& result = arrays[convolution.result];
    for (const DeviceArray* other :
         {arrays.data(), &arrays[1], &arrays[2], &workspace}) {
      if (other->address % kAlignment != 0) {
        return "a pointer is not aligned to 16 bytes";
      }
      if (other != &result && other->Overlaps(result)) {
        return "the result overlaps another operand";
      }
    }
    return nullptr;
  }

  absl::Status Run(const Memory& memory, int device) const {
    SIROCCO_RETURN_IF_ERROR(workspace.Clobber(memory, device));
    std::array<std::vector<double>, 3> values;
    for (size_t i = 0; i < arrays.size(); ++i) {
      SIROCCO_ASSIGN_OR_RETURN(values[i], arrays[i].Read(memory, device));
    }
    std::ranges::fill(values[convolution.result], 0);
    Convolve(convolution, values);
    return arrays[convolution.result].Write(memory, device,
                                            values[convolution.result]);
  }
};

class Plan final : public CudaPlatform::ConvolutionPlan,
                   public std::enable_shared_from_this<Plan> {
 public:
  Plan(std::shared_ptr<Driver> driver, const CudaConvolution& convolution,
       int device)
      : driver_(std::move(driver)),
        convolution_(convolution),
        device_(device) {}

  int64_t workspace_bytes() const override { return kWorkspaceBytes; }

  absl::Status Run(const std::array<void*, 3>& arrays, void* workspace,
                   void* stream) override {
    Driver& driver = *driver_;
    const std::scoped_lock lock(driver.mutex());
    SIROCCO_RETURN_IF_ERROR(
        EnterCudnn(driver, "ConvolutionPlan::Run", device_));
    Call call = {
        convolution_, {}, DeviceArray::OfBytes(workspace, kWorkspaceBytes)};
    for (size_t i = 0; i < arrays.size(); ++i) {
      const Shape& shape = convolution_.shapes[i];
      call.arrays[i] = {reinterpret_cast<uint64_t>(arrays[i]),
                        convolution_.dtype, shape,
                        CudaConvolution::StridesOf(shape)};
    }
    if (const char* problem = call.Problem()) {
      driver.Breach(CUDA_ERROR_INVALID_VALUE, problem);
      return LastError(driver);
    }
    const auto run = [&driver, call, device = device_,
                      plan = weak_from_this()] {
      if (plan.expired()) {
        return absl::InternalError(
            "a graph ran a convolution whose plan has been destroyed");
      }
      ++driver.counters().convolutions_run;
      const absl::Status status = call.Run(driver.memory(), device);
      return status.ok() ? status : Annotate(status, "convolution");
    };
    return driver.SubmitTask(static_cast<CUstream>(stream), run)
               ? LastError(driver)
               : absl::OkStatus();
  }

 private:
  std::shared_ptr<Driver> driver_;
  CudaConvolution convolution_;
  int device_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<CudaPlatform::ConvolutionPlan>>
PlanFakeConvolution(std::shared_ptr<Driver> driver,
                    const CudaConvolution& convolution, int device) {
  const std::scoped_lock lock(driver->mutex());
  SIROCCO_RETURN_IF_ERROR(BeginCudnnPlan(*driver, "PlanConvolution", device,
                                         ShapesAgree(convolution)));
  return std::make_shared<Plan>(std::move(driver), convolution, device);
}

}  // namespace sirocco::cuda_double
