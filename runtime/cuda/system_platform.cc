// NVIDIA's real libraries. Once opened they stay so: they are not safe to
// close.
#include <dlfcn.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/ptx.h"
#include "runtime/cuda/cuda_platform.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

struct SharedLibrary {
  std::vector<const char*> sonames;  // The best first.
  const char* if_missing;
  const char* if_incomplete;
};

// A copy that the host has loaded wins, so that the process holds only one.
absl::StatusOr<void*> Open(const SharedLibrary& library) {
  for (int flags : {RTLD_LAZY | RTLD_NOLOAD, RTLD_LAZY}) {
    for (const char* soname : library.sonames) {
      if (void* handle = dlopen(soname, flags)) return handle;
    }
  }
  const char* cause = dlerror();
  return absl::FailedPreconditionError(absl::StrCat(
      library.if_missing, " (", cause != nullptr ? cause : "not found", ")"));
}

SharedLibrary Describe(CudaPlatform::Library library) {
  if (library == CudaPlatform::Library::kDriver) {
    return {{"libcuda.so.1"},
            "no NVIDIA driver was found. Install one, or in a container pass "
            "the GPU through",
            "the NVIDIA driver is too old. Update it"};
  }
  return {{"libcublasLt.so.13", "libcublasLt.so.12"},
          "cuBLASLt was not found. Put its folder on LD_LIBRARY_PATH",
          "cuBLASLt is too old. Install version 12 or later"};
}

// cuDNN checks even the stride of an axis of length 1, which means nothing, so
// such an axis is put outside all the others.
CudnnArray ForCudnn(const CudaAttention::Array& array) {
  CudnnArray result = {array.shape, array.strides};
  int64_t extent = array.shape[3];
  for (int axis = 2; axis >= 0; --axis) {
    if (array.shape[axis] == 1) result.strides[axis] = extent;
    extent = std::max(extent, result.shape[axis] * result.strides[axis]);
  }
  result.strides[3] = 1;
  return result;
}

CudnnConvolution::Precision PrecisionOf(const CudaConvolution& convolution) {
  using enum CudnnConvolution::Precision;
  if (convolution.dtype == DType::kF32) return convolution.tf32 ? kTf32 : kF32;
  if (convolution.dtype == DType::kF64) return kF64;
  return convolution.dtype == DType::kF16 ? kF16 : kBF16;
}

class SystemPlatform final : public CudaPlatform {
 public:
  explicit SystemPlatform(CudaPaths paths) : paths_(std::move(paths)) {}

  absl::StatusOr<void*> FindSymbol(Library library, const char* name) override {
    const SharedLibrary description = Describe(library);
    SIROCCO_ASSIGN_OR_RETURN(void* handle, Open(description));
    if (void* address = dlsym(handle, name)) return address;
    return absl::FailedPreconditionError(
        absl::StrCat(description.if_incomplete, " (it lacks ", name, ")"));
  }

  absl::StatusOr<std::string> MakeImage(Module module,
                                        const CudaMachine& machine) override {
    // Most kernels need no libdevice, and CompileToPtx reports one that does.
    std::call_once(libdevice_once_, [this] {
      libdevice_ = FindLibdevice(paths_.libdevice).value_or("");
    });
    return CompileToPtx(std::move(module), machine, libdevice_);
  }

  absl::StatusOr<std::unique_ptr<CudnnGraph>> PlanAttention(
      const CudaAttention& attention, int device_index) override {
    CudnnAttention problem = {
        .arrays = {ForCudnn(attention.query), ForCudnn(attention.key),
                   ForCudnn(attention.value), ForCudnn(attention.result)},
        .is_bf16 = attention.dtype == DType::kBF16,
        .causal = attention.causal,
        .scale = static_cast<float>(attention.scale)};
    if (attention.bias) {
      problem.arrays[CudnnAttention::kBias] = ForCudnn(*attention.bias);
    }
    SIROCCO_ASSIGN_OR_RETURN(auto handle, CudnnHandleFor(device_index));
    return CudnnGraph::Plan(std::move(handle), problem);
  }

  absl::StatusOr<std::unique_ptr<CudnnGraph>> PlanConvolution(
      const CudaConvolution& convolution, int device_index) override {
    CudnnConvolution problem = {
        .result = static_cast<CudnnConvolution::Operand>(convolution.result),
        .precision = PrecisionOf(convolution),
        .stride = convolution.stride,
        .padding = convolution.padding,
        .dilation = convolution.dilation};
    for (size_t i = 0; i < problem.arrays.size(); ++i) {
      const CudaConvolution::Shape& shape = convolution.shapes[i];
      problem.arrays[i] = {shape, CudaConvolution::StridesOf(shape)};
    }
    SIROCCO_ASSIGN_OR_RETURN(auto handle, CudnnHandleFor(device_index));
    return CudnnGraph::Plan(std::move(handle), problem);
  }

 private:
  absl::StatusOr<std::shared_ptr<CudnnHandle>> CudnnHandleFor(
      int device_index) {
    const std::lock_guard lock(cudnn_mutex_);
    std::shared_ptr<CudnnHandle> handle = cudnn_handles_[device_index].lock();
    if (handle != nullptr) return handle;
    const absl::StatusOr<void*> library =
        Open({{"libcudnn.so.9"},
              "cuDNN 9 was not found. Put its folder on LD_LIBRARY_PATH"});
    if (!library.ok())
      return absl::UnimplementedError(library.status().message());
    SIROCCO_ASSIGN_OR_RETURN(handle, MakeCudnnHandle(*library));
    cudnn_handles_[device_index] = handle;
    return handle;
  }

  CudaPaths paths_;
  std::once_flag libdevice_once_;
  std::string libdevice_;
  std::mutex cudnn_mutex_;
  // Plans own the handles, which must not outlive their device's context.
  std::map<int, std::weak_ptr<CudnnHandle>> cudnn_handles_;
};

}  // namespace

std::shared_ptr<CudaPlatform> MakeSystemCudaPlatform(CudaPaths paths) {
  return std::make_shared<SystemPlatform>(std::move(paths));
}

}  // namespace sirocco
