// Runs compiled graphs as a host would, and holds them to the interpreter.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/program.h"
#include "symbolic/interpreter.h"
#include "tests/symbolic/types.h"

namespace sirocco {

// A runtime, and memory for its tensors.
class TestBackend {
 public:
  virtual ~TestBackend() = default;

  virtual Runtime& runtime() = 0;
  virtual ParallelFor& threads() = 0;
  virtual void* stream() { return nullptr; }

  // These serve the CPU; a GPU backend extends them. Memory is aligned to 64
  // bytes and starts as garbage, and an access past its end is caught.
  virtual void* Allocate(DeviceId device, int64_t bytes);
  virtual void Free(DeviceId device, void* memory, int64_t bytes);
  virtual void Upload(DeviceId device, void* to, const void* from,
                      int64_t bytes);
  virtual void Download(DeviceId device, void* to, const void* from,
                        int64_t bytes);
  // Waits for queued work, and gives any error that it met.
  virtual absl::Status Synchronize() { return absl::OkStatus(); }
};

struct CheckOptions {
  // The symbols' values for each call, all served by one compile. By default
  // there is one call, at the hints.
  std::vector<std::vector<int64_t>> sizes;
  uint64_t seed = 1;
  // Starts every input this many elements into its allocation.
  int input_offset = 0;
  // Gives element `address` of an input's storage. Where it gives nothing,
  // floats are normal with deviation 1 and integers lie from -8 to 8.
  std::function<std::optional<double>(int input, int64_t address)> fill;
  // A float may differ by this many of its dtype's epsilons, times the largest
  // finite magnitude in its tensor. All else, NaN and infinity included, must
  // be equal.
  double epsilons = 8;
  // Serves the graph's host calls in both runs.
  ReferenceHostCall host_call;
};

// Compiles `graph`, calls it on random inputs, and compares the outputs and
// every input's storage with the interpreter's. Inputs of one overlap group
// share an allocation. A call's own error is returned as it is, and a wrong
// result as DataLoss.
absl::Status CheckGraph(TestBackend& backend, const Graph& graph,
                        const CheckOptions& options = {});

}  // namespace sirocco
