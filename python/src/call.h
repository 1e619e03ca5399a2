// One call of a program, with torch as its host.
#pragma once

#include <exception>

#include "absl/functional/function_ref.h"
#include "python/src/program.h"

namespace sirocco::python {

class Call {
 public:
  Call(Runtime& runtime, const Wiring& wiring,
       absl::Span<const nb::object> arguments,
       const WeightSnapshots* known = nullptr);

  // An exception that Python raised during the call is raised again as itself.
  // Any other failure is the caller's to free.
  sirocco_status* Run(decltype(sirocco_program_run) run,
                      const sirocco_program* program, Results& results);
  // The same for a caller that has no wiring: `run` gets this call as a host.
  sirocco_status* Serve(
      absl::FunctionRef<sirocco_status*(const sirocco_host*)> run);
  const Results& outputs() const { return outputs_; }

 private:
  // Adapts a method to the C interface, which no exception may cross.
  template <auto kMethod, typename... Arguments>
  static sirocco_status* Callback(void* context, Arguments... arguments);
  static int32_t ThreadCount(void* context);
  static void Parallel(void* context, void (*worker)(void*, int32_t),
                       void* job);

  nb::handle At(size_t place) const;
  // A float is kept in `real`.
  void Import(size_t place, sirocco_value& value, double& real) const;
  void RaiseVersions() const;
  nb::object Export(const sirocco_value& value, bool is_view) const;

  void Allocate(sirocco_value* value);
  void CallHost(int64_t id, const sirocco_value* operands, size_t operand_count,
                sirocco_value* results, size_t result_count);
  void Deliver(const sirocco_value* outputs, size_t count);
  void Stream(int32_t device_index, void** stream);

  Runtime& runtime_;
  const Wiring& wiring_;
  absl::Span<const nb::object> arguments_;
  const WeightSnapshots* known_;
  // The arguments and extras as a list, if there are host calls to change it.
  nb::object frame_;
  Results outputs_;
  int thread_count_ = 1;
  std::exception_ptr error_;
};

}  // namespace sirocco::python
