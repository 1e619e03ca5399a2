#include "runtime/cuda/driver.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

constexpr int kOldestVersion = 12030;

std::string VersionText(int version) {
  return absl::StrCat(version / 1000, ".", version % 1000 / 10);
}

absl::Status TooOld(absl::string_view cause) {
  return absl::FailedPreconditionError(absl::StrCat(
      "the NVIDIA driver is too old: ", cause, ". Update it to one for CUDA ",
      VersionText(kOldestVersion), " or later"));
}

template <typename Function>
absl::Status Find(PFN_cuGetProcAddress_v12000 get_address, const char* name,
                  int version, Function& function) {
  void* address = nullptr;
  CUdriverProcAddressQueryResult found = CU_GET_PROC_ADDRESS_SUCCESS;
  if (get_address(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM,
                  &found) != CUDA_SUCCESS ||
      address == nullptr) {
    return TooOld(absl::StrCat("it lacks ", name));
  }
  function = reinterpret_cast<Function>(address);
  return absl::OkStatus();
}

// What the user can do about `result`, or null.
const char* Remedy(CUresult result) {
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
      return "The GPU is out of memory: use smaller inputs, or free some, as "
             "torch.cuda.empty_cache() does";
    case CUDA_ERROR_NO_DEVICE:
      return "No GPU is visible: check nvidia-smi and CUDA_VISIBLE_DEVICES";
    case CUDA_ERROR_NOT_INITIALIZED:
      return "A process forked after CUDA started cannot use it: start workers "
             "with the 'spawn' method";
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
      return "The NVIDIA driver is too old for this code: update it";
    case CUDA_ERROR_STUB_LIBRARY:
      return "libcuda.so.1 is the toolkit's stub: take its folder off the "
             "library path";
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
      return "The NVIDIA driver's library and kernel module differ: reinstall "
             "the driver, or reboot after an update";
    default:
      return nullptr;
  }
}

}  // namespace

absl::StatusOr<CudaDriver> CudaDriver::Load(CudaPlatform& platform) {
  SIROCCO_ASSIGN_OR_RETURN(void* symbol,
                           platform.FindSymbol(CudaPlatform::Library::kDriver,
                                               "cuGetProcAddress_v2"));
  const auto get_address =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(symbol);
  CudaDriver driver;
  SIROCCO_RETURN_IF_ERROR(
      Find(get_address, "cuDriverGetVersion", 2020, driver.cuDriverGetVersion));
  int installed = 0;
  if (driver.cuDriverGetVersion(&installed) == CUDA_SUCCESS &&
      installed < kOldestVersion) {
    return TooOld(absl::StrCat("it is for CUDA ", VersionText(installed)));
  }
#define SIROCCO_FIND(name, version) \
  SIROCCO_RETURN_IF_ERROR(Find(get_address, #name, version, driver.name));
  SIROCCO_CUDA_DRIVER_FUNCTIONS(SIROCCO_FIND)
#undef SIROCCO_FIND
  return driver;
}

absl::Status CudaDriver::Error(CUresult result,
                               absl::string_view action) const {
  const char* name = nullptr;
  const char* text = nullptr;
  cuGetErrorName(result, &name);
  cuGetErrorString(result, &text);
  const std::string message = absl::StrCat(
      "CUDA failed to ", action, ": ", text != nullptr ? text : "unknown error",
      " (", name != nullptr ? name : absl::StrCat(result), ")");
  const char* remedy = Remedy(result);
  if (remedy == nullptr) return absl::InternalError(message);
  return {result == CUDA_ERROR_OUT_OF_MEMORY
              ? absl::StatusCode::kResourceExhausted
              : absl::StatusCode::kFailedPrecondition,
          absl::StrCat(message, ". ", remedy)};
}

}  // namespace sirocco
