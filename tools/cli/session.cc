#include "tools/cli/session.h"

#include <dlfcn.h>

#include <exception>
#include <filesystem>
#include <optional>

#include "sirocco/c_profile.h"
#include "tools/cli/words.h"

namespace sirocco::cli {
namespace {

// Where a wheel has put the library, NVIDIA's wheels lie beside it.
std::string SitePackages() {
  Dl_info library = {};
  if (dladdr(reinterpret_cast<void*>(sirocco_runtime_new), &library) == 0) {
    return "";
  }
  return (std::filesystem::path(library.dli_fname).parent_path() / "..");
}

void LoadAndWork(sirocco_runtime* runtime, const ModelOptions& options,
                 const std::function<void(const Session&)>& work) {
  std::optional<DLDevice> device;
  if (!options.device.empty()) device = ParseDevice(options.device);
  const sirocco_load_options how = {.device = device ? &*device : nullptr,
                                    .cpu_arguments = true};
  sirocco_model* model = nullptr;
  Check(sirocco_load(runtime, options.path.c_str(), &how, &model));
  const Owned<sirocco_model> owned(model, sirocco_model_free);
  work({runtime, model, *sirocco_model_describe(model)});
}

void Trace(sirocco_runtime* runtime, std::ostream& output,
           const std::function<void()>& work) {
  sirocco_profile* profile = nullptr;
  Check(sirocco_profile_start(runtime, &profile));
  const Owned<sirocco_profile> owned(profile, sirocco_profile_free);
  std::exception_ptr failure;
  try {
    work();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  Check(sirocco_profile_stop(profile));
  Check(sirocco_profile_write_trace(profile, WriterTo(output)));
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

Owned<sirocco_runtime> NewRuntime(std::vector<std::string> libdevice) {
  if (!sirocco_abi_supports(SIROCCO_ABI_MAJOR, SIROCCO_ABI_MINOR)) {
    throw Error("the Sirocco library does not have this command's version");
  }
  libdevice.push_back(SitePackages());
  std::vector<const char*> paths;
  paths.reserve(libdevice.size());
  for (const std::string& path : libdevice) paths.push_back(path.c_str());
  const sirocco_runtime_options options = {paths.data(), paths.size()};
  sirocco_runtime* runtime = nullptr;
  Check(sirocco_runtime_new(&options, &runtime));
  return {runtime, sirocco_runtime_free};
}

DLDevice ParseDevice(const std::string& text) {
  if (text == "cpu") return {kDLCPU, 0};
  if (text == "cuda") return {kDLCUDA, 0};
  if (text.starts_with("cuda:")) {
    const auto index = ParseNumber<uint16_t>(text.substr(text.find(':') + 1));
    if (index) return {kDLCUDA, *index};
  }
  throw Error("there is no device '" + text + "'; use cpu, cuda or cuda:N");
}

void WithModel(const ModelOptions& options,
               const std::function<void(const Session&)>& work) {
  const Owned<sirocco_runtime> runtime = NewRuntime(options.libdevice);
  if (options.threads > 0) {
    Check(sirocco_runtime_set_thread_count(runtime.get(), options.threads));
  }
  const auto run = [&] { LoadAndWork(runtime.get(), options, work); };
  if (options.trace.empty()) return run();
  WriteTo(options.trace,
          [&](std::ostream& output) { Trace(runtime.get(), output, run); });
}

}  // namespace sirocco::cli
