#include "runtime/program.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <map>
#include <mutex>
#include <system_error>

#include "absl/strings/str_format.h"
#include "compiler/compiler.h"
#include "runtime/environment.h"
#include "runtime/kernel_cache.h"
#include "runtime/profile/nvtx.h"
#include "runtime/replay.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

void WriteToStandardError(absl::string_view text) {
  absl::FPrintF(stderr, "%s", text);
}

void LogTime(const Event& event) {
  if (!event.is_end) return;
  absl::FPrintF(stderr, "sirocco: %s %s: %.2f ms\n", Name(event.kind),
                event.name, event.seconds * 1e3);
}

// Gives a sentence that says where the text went.
std::string SaveReproducer(const std::string& folder, const std::string& text) {
  std::string path = folder + "/sirocco-XXXXXX.ir";
  const int file = mkstemps(path.data(), /*suffixlen=*/3);
  if (file >= 0 && close(file) == 0 &&
      std::ofstream(path) << text << std::flush) {
    return "A reproducer for `sirocco opt` is in " + path;
  }
  return absl::StrCat("No reproducer could be written in ", folder, ": ",
                      std::generic_category().message(errno));
}

void MoveToDevice(Graph& graph, DeviceId device) {
  for (TensorInfo& tensor : graph.tensors) tensor.type.device = device;
  for (Statement& statement : graph.statements) {
    for (Argument& argument : statement.arguments) {
      if (argument.As<DeviceId>() != nullptr) argument = device;
    }
  }
}

}  // namespace

struct Runtime::State {
  DeviceFactory make_device;
  Environment environment = Environment::Read();
  std::shared_ptr<Stats> stats = std::make_shared<Stats>();
  std::shared_ptr<Profiler> profiler = std::make_shared<Profiler>();
  Compiler compiler{{environment.dump_before, environment.dump_after,
                     environment.dump_wrap, environment.dump_rules,
                     WriteToStandardError}};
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

  absl::Status RunPasses(Compilation& compilation, const PassChoice& passes,
                         const Events& events) {
    SIROCCO_RETURN_IF_ERROR(Verify(compilation));
    compilation.target = [this](DeviceId id) -> absl::StatusOr<const Target*> {
      SIROCCO_ASSIGN_OR_RETURN(const auto device, GetDevice(id));
      return &device->target();
    };
    return compiler.Run(compilation, passes, &events);
  }

  // Takes the plan. The result has no machine code yet.
  absl::StatusOr<LoadedPlan> Load(Compilation& compilation) {
    if (!HasForm(compilation, PassInfo::kBoundPlan)) {
      return absl::InvalidArgumentError("the passes left no bound plan");
    }
    LoadedPlan loaded{.plan = *std::move(compilation.plan)};
    loaded.lifetimes = Lifetimes(loaded.plan);
    for (size_t id = 0; id < loaded.plan.buffers.size(); ++id) {
      const Buffer& buffer = loaded.plan.buffers[id];
      if (buffer.home == Buffer::kArena && buffer.slot < 0) {
        if (loaded.lifetimes[id].first < 0) continue;
        return absl::InvalidArgumentError(
            absl::StrCat("the passes left b", id, " without a slot"));
      }
      const DeviceId place = buffer.type.device;
      if (loaded.Find(place) < std::ssize(loaded.devices)) continue;
      SIROCCO_ASSIGN_OR_RETURN(auto device, GetDevice(place));
      loaded.devices.push_back({place, std::move(device)});
    }
    return loaded;
  }

  absl::Status GenerateCode(const Graph& graph, LoadedPlan& loaded,
                            const Events& events) {
    const auto compile = [&](const Step& step) {
      const std::string name = KernelName(step);
      const auto describe = [&](Event& event) {
        event.name = name;
        event.graph = graph.name;
        event.flags = step.device.ToString();
        event.types = InputTypes(graph);
      };
      Device& device = *loaded.devices[loaded.Find(step.device)].device;
      absl::StatusOr<KernelCache::Code> code;
      const absl::Status status = events.Span(Event::kKernel, describe, [&] {
        code = device.Compile(step.kernel, name);
        return code.status();
      });
      if (!status.ok()) return code;
      ++((*code)->from_disk ? stats->disk_hits : stats->kernels_compiled);
      return code;
    };
    SIROCCO_ASSIGN_OR_RETURN(loaded.code, kernels.Get(loaded.plan, compile));
    return absl::OkStatus();
  }

  // Adds to `graph` what the passes came to require of its symbols.
  absl::StatusOr<LoadedPlan> Compile(Graph& graph) {
    Compilation compilation{.graph = graph};
    SIROCCO_RETURN_IF_ERROR(RunPasses(compilation, {}, compiler.events()));
    SIROCCO_ASSIGN_OR_RETURN(LoadedPlan loaded, Load(compilation));
    SIROCCO_RETURN_IF_ERROR(GenerateCode(graph, loaded, compiler.events()));
    graph.requirements = std::move(compilation.graph.requirements);
    return loaded;
  }

  absl::Status WithReproducer(const absl::Status& error,
                              const Graph& graph) const {
    // An invalid graph cannot be printed, and is the caller's own mistake.
    if (environment.reproducer_dir.empty() || !Verify(graph).ok()) return error;
    return {error.code(),
            absl::StrCat(error.message(), "\n",
                         SaveReproducer(environment.reproducer_dir,
                                        compiler.Reproducer(graph, error)))};
  }
};

Runtime::Runtime(DeviceFactory make_device)
    : state_(std::make_shared<State>()) {
  state_->make_device = std::move(make_device);
  if (state_->environment.log) compiler().events().Subscribe({}, LogTime);
  if (state_->environment.nvtx) {
    profiler().Change(
        [](Watchers& watchers) { watchers.nvtx_ranges = MakeNvtxRanges(); });
  }
}

absl::StatusOr<std::shared_ptr<Device>> Runtime::GetDevice(DeviceId id) {
  return state_->GetDevice(id);
}

Stats& Runtime::stats() const { return *state_->stats; }

Profiler& Runtime::profiler() const { return *state_->profiler; }

Compiler& Runtime::compiler() { return state_->compiler; }

absl::Status Runtime::RunPasses(Compilation& compilation,
                                const PassChoice& passes, bool generate_code,
                                const Events& events) {
  SIROCCO_RETURN_IF_ERROR(state_->RunPasses(compilation, passes, events));
  if (!generate_code) return absl::OkStatus();
  Compilation copy{.plan = compilation.plan};
  SIROCCO_ASSIGN_OR_RETURN(LoadedPlan loaded, state_->Load(copy));
  return state_->GenerateCode(compilation.graph, loaded, events);
}

absl::StatusOr<std::unique_ptr<Program>> Runtime::Compile(Graph graph) {
  State& state = *state_;
  ++state.stats->recordings;
  absl::StatusOr<LoadedPlan> loaded = state.Compile(graph);
  if (!loaded.ok()) return state.WithReproducer(loaded.status(), graph);
  SIROCCO_ASSIGN_OR_RETURN(auto program,
                           MakeProgram(std::move(graph), *std::move(loaded),
                                       state.stats, state.profiler));
  ++state.stats->graphs_compiled;
  return program;
}

absl::StatusOr<Explanation> Runtime::Explain(Graph graph,
                                             std::optional<DeviceId> device) {
  if (device) MoveToDevice(graph, *device);
  Explanation explanation{.graph = ToString(graph), .name = graph.name};
  for (const auto& input : graph.inputs)
    explanation.inputs.push_back(input.name);
  Compilation compilation{.graph = std::move(graph)};
  SIROCCO_RETURN_IF_ERROR(
      state_->RunPasses(compilation, {}, compiler().events()));
  SIROCCO_ASSIGN_OR_RETURN(LoadedPlan loaded, state_->Load(compilation));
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
  explanation.steps = std::make_shared<Plan>(std::move(loaded.plan));
  return explanation;
}

}  // namespace sirocco
