// The C interface: statuses and runtimes.
#include "sirocco/c_api.h"

#include <utility>

#include "runtime/c_api_embedding.h"
#include "runtime/c_api_internal.h"
#include "runtime/cpu_device.h"
#include "runtime/cuda/cuda_platform.h"
#include "runtime/environment.h"
#include "runtime/thread_pool.h"

namespace sirocco::c_api {
namespace {

// Codes that the header does not name are reported as our own fault.
sirocco_code ExportCode(absl::StatusCode code) {
  for (const sirocco_code known :
       {SIROCCO_MISMATCH, SIROCCO_INVALID_ARGUMENT, SIROCCO_NOT_FOUND,
        SIROCCO_RESOURCE_EXHAUSTED, SIROCCO_FAILED_PRECONDITION,
        SIROCCO_ABORTED, SIROCCO_OUT_OF_RANGE, SIROCCO_UNIMPLEMENTED,
        SIROCCO_UNAVAILABLE}) {
    if (static_cast<int>(code) == known) return known;
  }
  return SIROCCO_INTERNAL;
}

Runtime::DeviceFactory SystemDevices(const CudaPaths& paths) {
  return [paths, platform = MakeSystemCudaPlatform(paths),
          cache = DiskCache(Environment::Read())](
             DeviceId id) -> absl::StatusOr<std::shared_ptr<Device>> {
    if (id.kind == DeviceId::kCpu) {
      return MakeCpuDevice(CpuMachine::Detect(), cache);
    }
    return MakeCudaDevice(
        platform, paths, id.index,
        [environment = Environment::Read()](const std::string& note) {
          environment.Log(note);
        },
        cache);
  };
}

}  // namespace

ParallelFor& DefaultThreads::Get() {
  std::call_once(started_, [this] { pool_ = std::make_unique<ThreadPool>(); });
  return *pool_;
}

bool DefaultThreads::Start(int count) {
  bool is_first = false;
  std::call_once(started_, [&] {
    pool_ = std::make_unique<ThreadPool>(count);
    is_first = true;
  });
  return is_first;
}

sirocco_runtime* NewRuntime(Runtime runtime) {
  auto threads = std::make_shared<DefaultThreads>();
  auto embedding = std::make_shared<Embedding>(runtime, threads);
  return new sirocco_runtime{.runtime = std::move(runtime),
                             .threads = std::move(threads),
                             .embedding = std::move(embedding),
                             .disabled = Environment::Read().disable};
}

sirocco_status* Export(const absl::Status& status) {
  if (status.ok()) return nullptr;
  return new sirocco_status{ExportCode(status.code()),
                            std::string(status.message())};
}

absl::Status Import(sirocco_status* status) {
  if (status == nullptr) return absl::OkStatus();
  const std::unique_ptr<sirocco_status, void (*)(sirocco_status*)> owned(
      status, sirocco_status_free);
  return {static_cast<absl::StatusCode>(owned->code), owned->message};
}

sirocco_status* OutOfMemory() noexcept {
  // The message is short enough to need no allocation. It is never written.
  static sirocco_status status{SIROCCO_RESOURCE_EXHAUSTED, "out of memory"};
  return &status;
}

}  // namespace sirocco::c_api

using sirocco::c_api::OutOfMemory;

bool sirocco_abi_supports(int32_t major, int32_t minor) {
  if (major != SIROCCO_ABI_MAJOR) return false;
  return major == 0 ? minor == SIROCCO_ABI_MINOR : minor <= SIROCCO_ABI_MINOR;
}

sirocco_status* sirocco_status_new(sirocco_code code, const char* message) {
  try {
    return new sirocco_status{code == SIROCCO_OK ? SIROCCO_INTERNAL : code,
                              message};
  } catch (const std::bad_alloc&) {
    return OutOfMemory();
  }
}

sirocco_code sirocco_status_code(const sirocco_status* status) {
  return status == nullptr ? SIROCCO_OK : status->code;
}

const char* sirocco_status_message(const sirocco_status* status) {
  return status == nullptr ? "" : status->message.c_str();
}

void sirocco_status_free(sirocco_status* status) {
  if (status != OutOfMemory()) delete status;
}

sirocco_status* sirocco_runtime_new(const sirocco_runtime_options* options,
                                    sirocco_runtime** runtime) {
  return sirocco::c_api::Guarded([&] {
    sirocco::CudaPaths paths;
    if (options != nullptr) {
      paths.libdevice.assign(
          options->libdevice_paths,
          options->libdevice_paths + options->libdevice_path_count);
    }
    *runtime = sirocco::c_api::NewRuntime(
        sirocco::Runtime(sirocco::c_api::SystemDevices(paths)));
    return absl::OkStatus();
  });
}

void sirocco_runtime_free(sirocco_runtime* runtime) { delete runtime; }

sirocco_stats sirocco_runtime_stats(const sirocco_runtime* runtime) {
  const sirocco::Stats& stats = runtime->runtime.stats();
  return {.recordings = stats.recordings,
          .graphs_compiled = stats.graphs_compiled,
          .kernels_compiled = stats.kernels_compiled,
          .disk_hits = stats.disk_hits,
          .kernel_launches = stats.kernel_launches,
          .host_calls = stats.host_calls,
          .breaks = stats.breaks};
}

sirocco_status* sirocco_runtime_set_thread_count(sirocco_runtime* runtime,
                                                 int32_t count) {
  return sirocco::c_api::Guarded([&] {
    if (count < 1) {
      return absl::InvalidArgumentError("the thread count must be at least 1");
    }
    if (runtime->threads->Start(count)) return absl::OkStatus();
    return absl::FailedPreconditionError(
        "the runtime's threads have started; set their count before any call");
  });
}

bool sirocco_runtime_disabled(const sirocco_runtime* runtime) {
  return runtime->disabled;
}
