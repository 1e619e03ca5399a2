// Errors, devices and contexts.
#include <atomic>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tests/cuda_double/driver.h"

namespace sirocco::cuda_double {
namespace {

const char* ErrorName(CUresult code) {
#define SIROCCO_NAME(name) \
  case name:               \
    return #name
  switch (code) {
    SIROCCO_NAME(CUDA_SUCCESS);
    SIROCCO_NAME(CUDA_ERROR_INVALID_VALUE);
    SIROCCO_NAME(CUDA_ERROR_OUT_OF_MEMORY);
    SIROCCO_NAME(CUDA_ERROR_NOT_INITIALIZED);
    SIROCCO_NAME(CUDA_ERROR_NO_DEVICE);
    SIROCCO_NAME(CUDA_ERROR_INVALID_DEVICE);
    SIROCCO_NAME(CUDA_ERROR_INVALID_CONTEXT);
    SIROCCO_NAME(CUDA_ERROR_INVALID_PTX);
    SIROCCO_NAME(CUDA_ERROR_INVALID_HANDLE);
    SIROCCO_NAME(CUDA_ERROR_ILLEGAL_STATE);
    SIROCCO_NAME(CUDA_ERROR_NOT_FOUND);
    SIROCCO_NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
    SIROCCO_NAME(CUDA_ERROR_CONTEXT_IS_DESTROYED);
    SIROCCO_NAME(CUDA_ERROR_MISALIGNED_ADDRESS);
    SIROCCO_NAME(CUDA_ERROR_LAUNCH_FAILED);
    SIROCCO_NAME(CUDA_ERROR_NOT_SUPPORTED);
    SIROCCO_NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    SIROCCO_NAME(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    SIROCCO_NAME(CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    SIROCCO_NAME(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    SIROCCO_NAME(CUDA_ERROR_CAPTURED_EVENT);
    SIROCCO_NAME(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    default:
      return nullptr;
  }
#undef SIROCCO_NAME
}

}  // namespace

Driver::Driver(const CudaDoubleOptions& options)
    : options_(options),
      engine_(memory_, options.seed),
      contexts_(options.device_count) {
  for (int device = 0; device < options.device_count; ++device) {
    contexts_[device].legacy_stream = streams_.Add({.device = device});
  }
}

Driver::HostThread& Driver::Caller() {
  // The system reuses its own ids, and a new thread must have no context.
  static std::atomic<uint64_t> count = 0;
  thread_local const uint64_t id = ++count;
  return threads_[id];
}

CUresult Driver::Enter(const char* function, Needs needs) {
  function_ = function;
  ++counters_.calls;
  if (needs == Needs::kNothing) return CUDA_SUCCESS;
  if (!counters_.initialized) {
    return Breach(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called");
  }
  if (needs == Needs::kInit) return CUDA_SUCCESS;
  if (CurrentDevice() < 0) {
    return Breach(CUDA_ERROR_INVALID_CONTEXT,
                  "this thread has no current context");
  }
  if (contexts_[CurrentDevice()].references == 0) {
    return Breach(CUDA_ERROR_CONTEXT_IS_DESTROYED,
                  "the current context has been released");
  }
  if (fault_) last_message_ = fault_text_.c_str();
  return fault_;
}

CUresult Driver::Breach(CUresult code, absl::string_view rule) {
  last_code_ = code;
  last_message_ =
      breaches_.insert(absl::StrCat(function_, ": ", rule)).first->c_str();
  if (first_breach_.empty()) first_breach_ = last_message_;
  return code;
}

CUresult Driver::Unknown(absl::string_view what) {
  return Breach(CUDA_ERROR_INVALID_HANDLE,
                absl::StrCat("the ", what, " does not exist"));
}

void Driver::SetFault(CUresult code, std::string text) {
  fault_ = code;
  fault_text_ = std::move(text);
}

CUresult Driver::DriverGetVersion(int* version) {
  *version = options_.driver_version;
  return CUDA_SUCCESS;
}

CUresult Driver::Init(unsigned flags) {
  if (flags != 0) return Breach(CUDA_ERROR_INVALID_VALUE, "flags must be 0");
  counters_.initialized = true;
  return contexts_.empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult Driver::GetErrorName(CUresult code, const char** name) {
  *name = ErrorName(code);
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult Driver::GetErrorString(CUresult code, const char** text) {
  if (code == CUDA_ERROR_OUT_OF_MEMORY) {
    *text = "out of memory";
  } else if (code != CUDA_SUCCESS && (code == fault_ || code == last_code_)) {
    *text = code == fault_ ? fault_text_.c_str() : last_message_;
  } else {
    return GetErrorName(code, text);
  }
  return CUDA_SUCCESS;
}

CUresult Driver::CheckDevice(CUdevice device) {
  return device >= 0 && device < options_.device_count
             ? CUDA_SUCCESS
             : CUDA_ERROR_INVALID_DEVICE;
}

CUresult Driver::DeviceGetCount(int* count) {
  *count = options_.device_count;
  return CUDA_SUCCESS;
}

CUresult Driver::DeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CheckDevice(ordinal);
}

CUresult Driver::DeviceGetAttribute(int* value, CUdevice_attribute attribute,
                                    CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      *value = options_.sm / 10;
      break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      *value = options_.sm % 10;
      break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      *value = options_.multiprocessors;
      break;
    default:
      return Breach(CUDA_ERROR_NOT_SUPPORTED,
                    absl::StrCat("the double lacks attribute ", attribute));
  }
  return CheckDevice(device);
}

CUresult Driver::DevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  SIROCCO_RETURN_IF_CUDA_ERROR(CheckDevice(device));
  ++contexts_[device].references;
  *context = contexts_[device].handle;
  return CUDA_SUCCESS;
}

// What the context owns is kept, so that the counters show a leak.
CUresult Driver::DevicePrimaryCtxRelease(CUdevice device) {
  SIROCCO_RETURN_IF_CUDA_ERROR(CheckDevice(device));
  if (contexts_[device].references == 0) {
    return Breach(CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
  }
  --contexts_[device].references;
  return CUDA_SUCCESS;
}

CUresult Driver::CtxGetCurrent(CUcontext* context) {
  *context = CurrentDevice() < 0 ? nullptr : contexts_[CurrentDevice()].handle;
  return CUDA_SUCCESS;
}

CUresult Driver::CtxSetCurrent(CUcontext context) {
  int device = options_.device_count - 1;
  while (device >= 0 && contexts_[device].handle != context) --device;
  if (context && device < 0) {
    return Breach(CUDA_ERROR_INVALID_CONTEXT, "the context does not exist");
  }
  Caller().device = device;
  return CUDA_SUCCESS;
}

}  // namespace sirocco::cuda_double
