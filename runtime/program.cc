#include "runtime/program.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>

#include "absl/strings/str_format.h"
#include "compiler/passes.h"
#include "runtime/environment.h"
#include "runtime/kernel_cache.h"
#include "runtime/replay.h"
#include "symbolic/status.h"

namespace sirocco {

struct Runtime::State {
  DeviceFactory make_device;
  Environment environment = Environment::Read();
  std::shared_ptr<Stats> stats = std::make_shared<Stats>();
  KernelCache kernels;
  std::mutex devices_mutex;
  std::map<DeviceId, std::shared_ptr<Device>> devices;

  absl::StatusOr<std::shared_ptr<Device>> GetDevice(DeviceId id) {
    const std::scoped_lock lock(devices_mutex);
    std::shared_ptr<Device>& device = devices[id];
    if (device == nullptr) {
      SIROCCO_ASSIGN_OR_RETURN(device, make_device(id));
    }
    return device;
  }

  void Log(absl::string_view what, absl::string_view name,
           double seconds) const {
    environment.Log(
        absl::StrFormat("%s %s: %.2f ms", what, name, seconds * 1e3));
  }

  // The result has no machine code yet.
  absl::StatusOr<LoadedPlan> MakePlan(Graph graph) {
    SIROCCO_RETURN_IF_ERROR(Verify(graph));
    LoadedPlan loaded;
    for (const TensorInfo& tensor : graph.tensors) {
      const DeviceId id = tensor.type.device;
      if (loaded.Find(id) < std::ssize(loaded.devices)) continue;
      SIROCCO_ASSIGN_OR_RETURN(auto device, GetDevice(id));
      loaded.devices.push_back({id, std::move(device)});
    }
    Compilation compilation{.graph = std::move(graph)};
    compilation.target = [&](DeviceId id) -> const Target& {
      return loaded.devices[loaded.Find(id)].device->target();
    };
    const auto report = [&](const PassReport& done) {
      Log("pass", done.pass.name, done.seconds);
      if (!environment.Dumps(done.pass.name)) return;
      absl::FPrintF(stderr, "# after %s\n%s", done.pass.name,
                    ToString(done.compilation));
    };
    SIROCCO_RETURN_IF_ERROR(DefaultPipeline().Run(compilation, report));
    loaded.plan = *std::move(compilation.plan);
    loaded.lifetimes = Lifetimes(loaded.plan);
    return loaded;
  }
};

namespace {

void MoveToDevice(Graph& graph, DeviceId device) {
  for (TensorInfo& tensor : graph.tensors) tensor.type.device = device;
  for (Statement& statement : graph.statements) {
    for (Argument& argument : statement.arguments) {
      if (argument.As<DeviceId>() != nullptr) argument = device;
    }
  }
}

}  // namespace

Runtime::Runtime(DeviceFactory make_device)
    : state_(std::make_shared<State>()) {
  state_->make_device = std::move(make_device);
}

const Stats& Runtime::stats() const { return *state_->stats; }

absl::StatusOr<std::unique_ptr<Program>> Runtime::Compile(Graph graph) {
  State& state = *state_;
  ++state.stats->recordings;
  SIROCCO_ASSIGN_OR_RETURN(LoadedPlan loaded, state.MakePlan(graph));
  const auto compile = [&](const Step& step) {
    const std::string name = KernelName(step);
    const auto start = std::chrono::steady_clock::now();
    auto code = loaded.devices[loaded.Find(step.device)].device->Compile(
        step.kernel, name);
    const std::chrono::duration<double> time =
        std::chrono::steady_clock::now() - start;
    state.Log("kernel", name, time.count());
    if (code.ok()) ++state.stats->kernels_compiled;
    return code;
  };
  SIROCCO_ASSIGN_OR_RETURN(loaded.code,
                           state.kernels.Get(loaded.plan, compile));
  SIROCCO_ASSIGN_OR_RETURN(
      auto program,
      MakeProgram(std::move(graph), std::move(loaded), state.stats));
  ++state.stats->graphs_compiled;
  return program;
}

absl::StatusOr<Explanation> Runtime::Explain(Graph graph,
                                             std::optional<DeviceId> device) {
  if (device) MoveToDevice(graph, *device);
  Explanation explanation{.graph = ToString(graph)};
  SIROCCO_ASSIGN_OR_RETURN(const LoadedPlan loaded,
                           state_->MakePlan(std::move(graph)));
  explanation.plan = ToString(loaded.plan);
  absl::flat_hash_map<std::string, size_t> reports;
  for (const Step& step : loaded.plan.steps) {
    if (step.kind == Step::kHostCall) {
      Origin origin = *step.origins[0];
      origin.op = step.host_name;
      explanation.host_calls.push_back(origin.ToString());
    }
    if (step.kind != Step::kKernel) continue;
    const auto [known, is_new] =
        reports.try_emplace(KernelKey(step), reports.size());
    if (is_new) {
      Explanation::KernelReport report{.name = KernelName(step),
                                       .device = step.device,
                                       .source = ToString(step.kernel)};
      for (const OriginRef& origin : step.origins) {
        report.origins.push_back(origin->ToString());
      }
      Device& backend = *loaded.devices[loaded.Find(step.device)].device;
      SIROCCO_ASSIGN_OR_RETURN(report.code,
                               backend.Code(step.kernel, report.name));
      explanation.kernels.push_back(std::move(report));
    }
    ++explanation.kernels[known->second].launches;
  }
  return explanation;
}

}  // namespace sirocco
