// A compiled graph as a Python callable.
#pragma once

#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "python/src/builder.h"
#include "python/src/runtime.h"

namespace sirocco::python {

// A call works on a frame: its arguments, then `extras`, then the graph's
// outputs. So what the core cannot hold, or has no need to see, passes by it.
struct Wiring {
  size_t argument_count = 0;
  // Constants, and places for host calls to keep values in.
  std::vector<nb::object> extras;
  std::vector<size_t> inputs;   // The place of each of the graph's inputs.
  std::vector<size_t> results;  // The place of each of the call's results.
  // For each of the graph's outputs, whether autograd must know it as a view.
  std::vector<bool> views;
  // For each of them too, or for none, whether it becomes a Python number.
  std::vector<bool> numbers;
  std::vector<size_t> written;  // The places of the inputs that change.
  // Some of the graph's inputs, each with the order that its axes must have.
  std::vector<std::pair<size_t, std::vector<size_t>>> axis_orders;
  // Each takes its operands and the frame, and gives a list of tensors.
  std::vector<nb::object> host_calls;
};

using Results = absl::InlinedVector<nb::object, 4>;
// Why a call did not fit, or null if it did.
using Mismatch = Owned<sirocco_status, sirocco_status_free>;

class Program {
 public:
  // `wiring` has the attributes of Wiring, and `outputs` for the graph's.
  Program(const Builder& builder, nb::handle wiring);
  // Takes over a program that is only to be explained.
  Program(nb::handle runtime, sirocco_program* handle)
      : runtime_object_(nb::borrow(runtime)),
        runtime_(nb::cast<Runtime&>(runtime)),
        handle_(handle) {}

  const sirocco_program* handle() const { return handle_.get(); }
  const Runtime& runtime() const { return runtime_; }
  const Wiring& wiring() const { return wiring_; }

  // `arguments` is a tuple or a list.
  nb::list Call(nb::handle arguments) const;
  // Does nothing if the arguments do not fit or a guard fails. `known` must
  // have just held for them.
  Mismatch Try(absl::Span<const nb::object> arguments, Results& results,
               const WeightSnapshots* known = nullptr) const;
  nb::dict Explain(nb::handle device) const;

  // Python's own, for explanations.
  nb::object notes = nb::none();
  // Under SIROCCO_CHECK, what a captured function calls in place of Try.
  nb::object checker = nb::none();
  // A captured function's. They are here to be cleared when a weight dies.
  mutable WeightSnapshots snapshots;

 private:
  void TellWatcher() const;

  nb::object runtime_object_;
  Runtime& runtime_;
  Wiring wiring_;
  Owned<sirocco_program, sirocco_program_free> handle_;
};

void BindProgram(nb::module_& module);

}  // namespace sirocco::python
