#include "python/src/program.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "python/src/call.h"
#include "sirocco/c_cache.h"

namespace sirocco::python {
namespace {

std::vector<nb::object> Objects(nb::handle items) {
  std::vector<nb::object> objects;
  for (const nb::handle item : items) objects.push_back(nb::borrow(item));
  return objects;
}

Wiring ToWiring(nb::handle from) {
  Wiring wiring = {
      .argument_count = nb::cast<size_t>(from.attr("argument_count")),
      .extras = Objects(from.attr("extras")),
      .inputs = nb::cast<std::vector<size_t>>(from.attr("inputs")),
      .results = nb::cast<std::vector<size_t>>(from.attr("results")),
      .views = nb::cast<std::vector<bool>>(from.attr("views")),
      .numbers = nb::cast<std::vector<bool>>(from.attr("numbers")),
      .written = nb::cast<std::vector<size_t>>(from.attr("written")),
      .axis_orders =
          nb::cast<decltype(Wiring::axis_orders)>(from.attr("axis_orders")),
      .host_calls = Objects(from.attr("host_calls"))};
  const auto all_below = [](const std::vector<size_t>& places, size_t end) {
    return std::ranges::all_of(places,
                               [end](size_t place) { return place < end; });
  };
  const size_t given = wiring.argument_count + wiring.extras.size();
  const nb::object outputs = from.attr("outputs");
  wiring.numbers.resize(wiring.views.size());
  if (wiring.views.size() != nb::len(outputs) ||
      !all_below(wiring.written, given) || !all_below(wiring.inputs, given) ||
      !all_below(wiring.results, given + wiring.views.size())) {
    throw nb::value_error("the wiring names a place outside the frame");
  }
  for (const auto& [input, order] : wiring.axis_orders) {
    if (input >= wiring.inputs.size() || !all_below(order, order.size())) {
      throw nb::value_error("the wiring orders axes that are not there");
    }
  }
  return wiring;
}

absl::Span<const nb::object> ItemsOf(const nb::tuple& items) {
  static_assert(sizeof(nb::object) == sizeof(PyObject*));
  return {
      reinterpret_cast<const nb::object*>(PySequence_Fast_ITEMS(items.ptr())),
      items.size()};
}

nb::list ToList(const Results& results) {
  nb::list list;
  for (const nb::object& result : results) list.append(result);
  return list;
}

// Gives the results, or says why the arguments do not fit.
nb::object TryRun(const Program& program, nb::handle arguments) {
  const nb::tuple frozen(arguments);
  Results results;
  const Mismatch mismatch = program.Try(ItemsOf(frozen), results);
  if (mismatch) return nb::str(sirocco_status_message(mismatch.get()));
  return ToList(results);
}

void Forget(const Program& program, const std::vector<uintptr_t>& addresses) {
  program.snapshots.Clear();
  std::vector<const void*> pointers;
  pointers.reserve(addresses.size());
  for (const uintptr_t address : addresses) {
    pointers.push_back(reinterpret_cast<const void*>(address));
  }
  program.runtime().Check(sirocco_program_forget(
      program.handle(), pointers.data(), pointers.size()));
}

nb::list Strings(const char* const* strings, size_t count) {
  nb::list list;
  for (size_t i = 0; i < count; ++i) list.append(strings[i]);
  return list;
}

nb::dict Report(const Runtime& runtime, const sirocco_kernel_report& kernel) {
  nb::dict report;
  report["name"] = kernel.name;
  report["device"] = runtime.ToPython(kernel.device);
  report["launches"] = kernel.launches;
  report["origins"] = Strings(kernel.origins, kernel.origin_count);
  report["source"] = kernel.source;
  report["code"] = kernel.code;
  return report;
}

}  // namespace

Program::Program(const Builder& builder, nb::handle wiring)
    : runtime_object_(nb::borrow(builder.runtime_object())),
      runtime_(builder.runtime()),
      wiring_(ToWiring(wiring)) {
  ArgumentStore store;
  const sirocco_argument_list outputs =
      builder.ToArguments(wiring.attr("outputs"), store);
  sirocco_program* handle = nullptr;
  sirocco_status* status = nullptr;
  {
    const nb::gil_scoped_release release;
    status =
        sirocco_compile(runtime_.handle(), builder.handle(), outputs, &handle);
  }
  runtime_.Check(status);
  handle_.reset(handle);
}

void Program::TellWatcher() const {
  if (runtime_.watcher.is_none()) return;
  const nb::object watcher = runtime_.watcher;
  watcher(nb::find(*this));
}

nb::list Program::Call(nb::handle arguments) const {
  if (!checker.is_none()) {
    // If the arguments do not fit, the run below says why.
    const nb::object checked = checker(arguments);
    if (!checked.is_none()) return nb::cast<nb::list>(checked);
  }
  TellWatcher();
  // A tuple, since another thread could change a list while kernels run.
  const nb::tuple frozen(arguments);
  Results results;
  runtime_.Check(python::Call(runtime_, wiring_, ItemsOf(frozen))
                     .Run(sirocco_program_run, handle_.get(), results));
  return ToList(results);
}

Mismatch Program::Try(absl::Span<const nb::object> arguments, Results& results,
                      const WeightSnapshots* known) const {
  sirocco_status* status =
      python::Call(runtime_, wiring_, arguments, known)
          .Run(sirocco_program_try, handle_.get(), results);
  if (status != nullptr && sirocco_status_code(status) == SIROCCO_MISMATCH)
    return Mismatch(status);
  runtime_.Check(status);
  TellWatcher();
  return nullptr;
}

nb::dict Program::Explain(nb::handle device) const {
  const std::optional<DLDevice> target = runtime_.AsDevice(device);
  if (!target && !device.is_none()) {
    throw nb::value_error("explain: the device must be the CPU or a CUDA one");
  }
  sirocco_explanation* text = nullptr;
  sirocco_status* status = nullptr;
  {
    const nb::gil_scoped_release release;
    status = sirocco_explain(runtime_.handle(), handle_.get(),
                             target ? &*target : nullptr, &text);
  }
  runtime_.Check(status);
  const nb::capsule owned(
      text, "sirocco_explanation", [](void* handle) noexcept {
        sirocco_explanation_free(static_cast<sirocco_explanation*>(handle));
      });
  nb::list kernels;
  for (size_t i = 0; i < text->kernel_count; ++i) {
    kernels.append(Report(runtime_, text->kernels[i]));
  }
  nb::dict report;
  report["handle"] = owned;
  report["host_functions"] = nb::cast(wiring_.host_calls);
  report["graph"] = text->graph;
  report["plan"] = text->plan;
  report["kernels"] = kernels;
  report["host_calls"] = Strings(text->host_calls, text->host_call_count);
  return report;
}

void BindProgram(nb::module_& module) {
  nb::class_<Program>(module, "Program", nb::is_weak_referenceable())
      .def(nb::init<const Builder&, nb::handle>())
      .def("run", &Program::Call)
      .def("try_run", TryRun)
      .def("forget", Forget)
      .def("__call__",
           [](const Program& program, const nb::args& arguments) {
             return program.Call(arguments);
           })
      .def("explain", &Program::Explain, nb::arg().none())
      .def_rw("checker", &Program::checker, nb::arg().none())
      .def_rw("notes", &Program::notes, nb::arg().none());
}

}  // namespace sirocco::python
