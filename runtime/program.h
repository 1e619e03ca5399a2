// A compiled graph, and the runtime that compiles it.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/device.h"
#include "runtime/host.h"
#include "symbolic/graph.h"

namespace sirocco {

class Compiler;
class Events;
class Profiler;
struct Compilation;
struct Plan;

// Running totals.
struct Stats {
  std::atomic<int64_t> recordings = 0;
  std::atomic<int64_t> graphs_compiled = 0;
  std::atomic<int64_t> kernels_compiled = 0;
  std::atomic<int64_t> disk_hits = 0;
  std::atomic<int64_t> kernel_launches = 0;
  std::atomic<int64_t> host_calls = 0;
  std::atomic<int64_t> breaks = 0;
};

struct Explanation {
  struct KernelReport {
    std::string name;
    DeviceId device;
    int launches = 0;                  // Steps of the plan that run it.
    std::vector<std::string> origins;  // The calls fused into the first.
    std::string source;                // Kernel IR.
    std::string code;                  // Assembly or PTX.
  };
  std::string graph;  // Statement IR, as recorded.
  std::string plan;
  std::vector<KernelReport> kernels;
  std::vector<std::string> host_calls;
  std::string name;                   // The graph's.
  std::vector<std::string> inputs;    // Their names.
  std::shared_ptr<const Plan> steps;  // What `plan` is the text of.
};

class Program {
 public:
  virtual ~Program() = default;

  // Safe to call from many threads. Nothing is written unless the arguments
  // fit the graph; inputs that overlap against its promise give
  // FailedPrecondition.
  virtual absl::Status Run(absl::Span<const CallArgument> arguments,
                           Host& host) const = 0;
  // Whether Run accepts the way in which the arguments overlap.
  virtual bool AllowsOverlap(
      absl::Span<const CallArgument> arguments) const = 0;
  virtual const Graph& graph() const = 0;
};

// Owns devices and caches. Two runtimes share nothing, and programs keep what
// they need of theirs alive.
class Runtime {
 public:
  // Called once per device, on first use.
  using DeviceFactory =
      std::function<absl::StatusOr<std::shared_ptr<Device>>(DeviceId)>;

  explicit Runtime(DeviceFactory make_device);

  absl::StatusOr<std::unique_ptr<Program>> Compile(Graph graph);
  // What Compile makes of `graph`; with `device`, if all of it were there.
  absl::StatusOr<Explanation> Explain(Graph graph,
                                      std::optional<DeviceId> device = {});
  absl::StatusOr<std::shared_ptr<Device>> GetDevice(DeviceId id);
  Stats& stats() const;
  Profiler& profiler() const;

  // The passes, rules and listeners of this runtime's compiles.
  Compiler& compiler();
  // As Compiler::Run, for this runtime's devices. With `generate_code`, goes on
  // to compile the kernels.
  absl::Status RunPasses(Compilation& compilation,
                         const std::optional<std::vector<std::string>>& passes,
                         bool generate_code, const Events& events);

  struct State;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace sirocco
