// Modules and launches.
#include <cstdio>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tests/cuda_double/driver.h"
#include "tests/cuda_double/image.h"

namespace sirocco::cuda_double {
namespace {

void WriteErrorLog(const std::string& text,
                   absl::Span<const CUjit_option> options, void** values) {
  char* log = nullptr;
  uint32_t size = 0;
  for (size_t i = 0; i < options.size(); ++i) {
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER) {
      log = static_cast<char*>(values[i]);
    } else if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) {
      size = reinterpret_cast<uintptr_t>(values[i]);
    }
  }
  if (log) std::snprintf(log, size, "%s", text.c_str());
}

CUresult CodeOf(Fault::Kind kind) {
  if (kind == Fault::kIllegalAddress) return CUDA_ERROR_ILLEGAL_ADDRESS;
  if (kind == Fault::kMisalignedAddress) return CUDA_ERROR_MISALIGNED_ADDRESS;
  return CUDA_ERROR_LAUNCH_FAILED;
}

}  // namespace

CUresult Driver::ModuleLoadDataEx(CUmodule* module, const void* image,
                                  unsigned count, CUjit_option* options,
                                  void** values) {
  SIROCCO_RETURN_IF_CUDA_ERROR(CheckAllowedDuringCapture());
  absl::StatusOr<CpuModule> code =
      LoadImage(static_cast<const char*>(image), options_.sm);
  if (!code.ok()) {
    const std::string text(code.status().message());
    WriteErrorLog(text, {options, count}, values);
    return Breach(CUDA_ERROR_INVALID_PTX, text);
  }
  *module = modules_.Add({CurrentDevice(), *std::move(code)});
  LoadedModule& loaded = *modules_.Find(*module);
  for (const CpuKernel& kernel : loaded.code.kernels) {
    loaded.functions.push_back(functions_.Add({loaded.device, &kernel}));
  }
  ++counters_.loaded_modules;
  return CUDA_SUCCESS;
}

CUresult Driver::ModuleGetFunction(CUfunction* function, CUmodule module,
                                   const char* name) {
  const LoadedModule* loaded = modules_.Find(module);
  if (!loaded) return Unknown("module");
  for (size_t i = 0; i < loaded->functions.size(); ++i) {
    if (loaded->code.kernels[i].name != name) continue;
    *function = loaded->functions[i];
    return CUDA_SUCCESS;
  }
  return Breach(CUDA_ERROR_NOT_FOUND,
                absl::StrCat("the module has no kernel ", name));
}

CUresult Driver::ModuleUnload(CUmodule module) {
  SIROCCO_RETURN_IF_CUDA_ERROR(CheckAllowedDuringCapture());
  const LoadedModule* loaded = modules_.Find(module);
  if (!loaded) return Unknown("module");
  for (CUfunction function : loaded->functions) functions_.Remove(function);
  modules_.Remove(module);
  --counters_.loaded_modules;
  return CUDA_SUCCESS;
}

CUresult Driver::CheckGrid(const CUDA_KERNEL_NODE_PARAMS& launch,
                           const CpuKernel& kernel) {
  const auto within = [](unsigned size, int64_t limit) {
    return size >= 1 && size <= limit;
  };
  if (!within(launch.gridDimX, INT32_MAX) || !within(launch.gridDimY, 65535) ||
      !within(launch.gridDimZ, 65535)) {
    return Breach(
        CUDA_ERROR_INVALID_VALUE,
        absl::StrFormat("%s: the grid (%d, %d, %d) is empty or too large",
                        kernel.name, launch.gridDimX, launch.gridDimY,
                        launch.gridDimZ));
  }
  if (launch.blockDimY != 1 || launch.blockDimZ != 1 ||
      launch.sharedMemBytes != 0) {
    return Breach(CUDA_ERROR_NOT_SUPPORTED,
                  "the double runs only one-dimensional blocks with static "
                  "shared memory");
  }
  if (kernel.required_threads != 0 &&
      std::cmp_not_equal(launch.blockDimX, kernel.required_threads)) {
    return Breach(
        CUDA_ERROR_INVALID_VALUE,
        absl::StrFormat("%s requires %d threads a block, not %d", kernel.name,
                        kernel.required_threads, launch.blockDimX));
  }
  if (!within(launch.blockDimX, kernel.max_threads)) {
    return Breach(
        CUDA_ERROR_INVALID_VALUE,
        absl::StrFormat("%s takes 1 to %d threads a block, not %d", kernel.name,
                        kernel.max_threads, launch.blockDimX));
  }
  return CUDA_SUCCESS;
}

CUresult Driver::PrepareCall(const CUDA_KERNEL_NODE_PARAMS& launch, int device,
                             KernelCall& call) {
  const Function* function = functions_.Find(launch.func);
  if (!function) return Unknown("function");
  if (function->device != device) {
    return Breach(CUDA_ERROR_INVALID_HANDLE,
                  "the function was loaded in another context");
  }
  const CpuKernel& kernel = *function->kernel;
  SIROCCO_RETURN_IF_CUDA_ERROR(CheckGrid(launch, kernel));
  if (launch.extra ||
      (!launch.kernelParams && !kernel.parameter_bytes.empty())) {
    return Breach(CUDA_ERROR_INVALID_VALUE,
                  "the arguments must be in kernelParams");
  }
  call.function = launch.func;
  call.grid.blocks = {launch.gridDimX, launch.gridDimY, launch.gridDimZ};
  call.grid.threads = launch.blockDimX;
  call.grid.arguments.assign(kernel.parameter_bytes.size(), 0);
  for (size_t i = 0; i < kernel.parameter_bytes.size(); ++i) {
    std::memcpy(&call.grid.arguments[i], launch.kernelParams[i],
                kernel.parameter_bytes[i]);
  }
  return CUDA_SUCCESS;
}

CUresult Driver::LaunchKernelEx(const CUlaunchConfig* config,
                                CUfunction function, void** parameters,
                                void** extra) {
  KernelCall call;
  SIROCCO_RETURN_IF_CUDA_ERROR(PrepareCall(
      {function, config->gridDimX, config->gridDimY, config->gridDimZ,
       config->blockDimX, config->blockDimY, config->blockDimZ,
       config->sharedMemBytes, parameters, extra},
      CurrentDevice(), call));
  for (const CUlaunchAttribute& attribute :
       absl::MakeSpan(config->attrs, config->numAttrs)) {
    if (attribute.id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) {
      return Breach(CUDA_ERROR_NOT_SUPPORTED,
                    absl::StrCat("the double lacks attribute ", attribute.id));
    }
    call.grid.is_dependent =
        attribute.value.programmaticStreamSerializationAllowed;
  }
  return Submit(config->hStream, std::move(call));
}

void Driver::RunKernel(const KernelCall& call, const Stream& stream) {
  const Function* function = functions_.Find(call.function);
  if (!function) {
    SetFault(CUDA_ERROR_LAUNCH_FAILED,
             "a graph ran a kernel whose module has been unloaded");
    return;
  }
  Grid grid = call.grid;
  grid.is_dependent &= stream.ends_in_kernel;
  ++counters_.kernels_run;
  if (auto fault = engine_.Run(*function->kernel, grid, stream.device)) {
    SetFault(CodeOf(fault->kind), std::move(fault->text));
  }
}

}  // namespace sirocco::cuda_double
