#include "runtime/cuda/loaded_kernel.h"

#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

std::vector<int> FunctionsOf(const CudaSchedule& schedule, bool rare) {
  std::vector<int> indices;
  for (int i = 0; i < std::ssize(schedule.functions); ++i) {
    if (schedule.functions[i].is_rare == rare) indices.push_back(i);
  }
  return indices;
}

absl::StatusOr<std::string> MakeImage(CudaPlatform& platform,
                                      const CudaMachine& machine,
                                      const CudaSchedule& schedule,
                                      absl::Span<const int> indices,
                                      const std::string& name) {
  Module module(name);
  for (int index : indices) {
    SIROCCO_RETURN_IF_ERROR(schedule.functions[index].emit(module));
  }
  return platform.MakeImage(std::move(module), machine);
}

}  // namespace

absl::StatusOr<std::shared_ptr<const CudaLoadedKernel>>
CudaLoadedKernel::Compile(std::shared_ptr<CudaContext> context,
                          CudaSchedule schedule, const std::string& name,
                          bool has_checks, DiskCache cache) {
  std::shared_ptr<CudaLoadedKernel> loaded(new CudaLoadedKernel);
  loaded->schedule_ = std::move(schedule);
  loaded->context_ = std::move(context);
  loaded->name_ = name;
  loaded->has_checks_ = has_checks;
  loaded->cache_ = std::move(cache);
  loaded->functions_.resize(loaded->schedule_.functions.size());
  const std::vector<int> common = FunctionsOf(loaded->schedule_, false);
  SIROCCO_ASSIGN_OR_RETURN(loaded->from_disk, loaded->Load(common));
  return loaded;
}

CudaLoadedKernel::~CudaLoadedKernel() {
  for (CUmodule module : modules_) {
    context_->Retire([unload = context_->driver().cuModuleUnload, module] {
      unload(module);
    });
  }
}

absl::StatusOr<CUfunction> CudaLoadedKernel::Function(int index) const {
  const std::lock_guard lock(mutex_);
  if (functions_[index] == nullptr) {
    SIROCCO_RETURN_IF_ERROR(Load({index}).status());
  }
  return functions_[index];
}

absl::StatusOr<bool> CudaLoadedKernel::Load(
    absl::Span<const int> indices) const {
  const DiskCache cache = cache_.For(absl::StrJoin(indices, " "));
  DiskCache::Entry entry = cache.Load().value_or(DiskCache::Entry());
  const bool is_cached = !entry.empty();
  if (!is_cached) {
    // A kernel that only calls libraries has an entry too, so it counts as a
    // hit.
    entry.emplace_back();
    if (!indices.empty()) {
      SIROCCO_ASSIGN_OR_RETURN(
          entry[0], MakeImage(*context_->platform(), context_->machine(),
                              schedule_, indices, name_));
    }
    cache.Store(entry);
  }
  if (indices.empty()) return is_cached;
  const CudaDriver& driver = context_->driver();
  const CudaContext::RelaxedScope scope(*context_);
  SIROCCO_ASSIGN_OR_RETURN(CUmodule module, LoadImage(entry[0]));
  modules_.push_back(module);
  for (int index : indices) {
    const std::string& name = schedule_.functions[index].name;
    CUfunction function = nullptr;
    SIROCCO_RETURN_IF_ERROR(driver.Check(
        driver.cuModuleGetFunction(&function, module, name.c_str()),
        absl::StrCat("load ", name)));
    functions_[index] = function;
  }
  return is_cached;
}

absl::StatusOr<CUmodule> CudaLoadedKernel::LoadImage(
    const std::string& image) const {
  const CudaDriver& driver = context_->driver();
  std::array<char, 2048> errors = {};
  std::array options = {CU_JIT_ERROR_LOG_BUFFER,
                        CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 2> values = {errors.data(),
                                 reinterpret_cast<void*>(errors.size() - 1)};
  CUmodule module = nullptr;
  const CUresult result = driver.cuModuleLoadDataEx(
      &module, image.c_str(), options.size(), options.data(), values.data());
  if (result == CUDA_SUCCESS) return module;
  const absl::Status error = driver.Error(result, "compile " + name_);
  return absl::Status(error.code(),
                      absl::StrCat(error.message(), "\n", errors.data()));
}

absl::StatusOr<std::string> CudaCode(CudaPlatform& platform,
                                     const CudaMachine& machine,
                                     const Kernel& kernel,
                                     const std::string& name) {
  SIROCCO_ASSIGN_OR_RETURN(const CudaSchedule schedule,
                           ScheduleCuda(kernel, machine, name));
  const std::vector<int> common = FunctionsOf(schedule, false);
  if (!common.empty()) {
    return MakeImage(platform, machine, schedule, common, name);
  }
  SIROCCO_ASSIGN_OR_RETURN(const std::string code,
                           MakeImage(platform, machine, schedule,
                                     FunctionsOf(schedule, true), name));
  return "// Compiled only if a launch needs it, as when a library refuses.\n" +
         code;
}

}  // namespace sirocco
