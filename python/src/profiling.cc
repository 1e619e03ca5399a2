#include "python/src/profiling.h"

#include <deque>
#include <string>
#include <vector>

#include "python/src/runtime.h"
#include "sirocco/c_profile.h"

namespace sirocco::python {
namespace {

// A range that fails is not worth failing the call for.
void* BeginRange(void* range_type, const char* kernel) {
  const nb::gil_scoped_acquire acquire;
  try {
    nb::object range = nb::handle(static_cast<PyObject*>(range_type))(
        std::string("sirocco::").append(kernel).c_str());
    range.attr("__enter__")();
    return range.release().ptr();
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("a range of torch.profiler");
    return nullptr;
  }
}

void EndRange(void* /*range_type*/, void* range) {
  if (range == nullptr) return;
  const nb::gil_scoped_acquire acquire;
  try {
    nb::steal(static_cast<PyObject*>(range))
        .attr("__exit__")(nb::none(), nb::none(), nb::none());
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("a range of torch.profiler");
  }
}

// Holds C strings for any objects, whatever their text.
class Texts {
 public:
  const char* operator()(nb::handle object) {
    if (object.is_none()) return nullptr;
    const nb::object bytes = nb::str(object)
                                 .attr("replace")(nb::str("", 1), "\\x00")
                                 .attr("encode")("utf-8", "backslashreplace");
    return texts_.emplace_back(PyBytes_AS_STRING(bytes.ptr())).c_str();
  }

 private:
  std::deque<std::string> texts_;
};

// What `write` gives to a writer.
template <typename Subject>
nb::str Written(const Runtime& runtime, const Subject* subject,
                sirocco_status* (*write)(const Subject*, sirocco_writer)) {
  std::string text;
  const auto append = [](void* context, const char* piece, size_t size) {
    static_cast<std::string*>(context)->append(piece, size);
  };
  runtime.Check(write(subject, {&text, append}));
  return nb::str(text.data(), text.size());
}

class Profile {
 public:
  explicit Profile(const Runtime& runtime) : runtime_(runtime) {
    sirocco_profile* handle = nullptr;
    runtime.Check(sirocco_profile_start(runtime.handle(), &handle));
    handle_.reset(handle);
  }

  void Stop() const {
    sirocco_status* status = nullptr;
    {
      const nb::gil_scoped_release release;
      status = sirocco_profile_stop(handle_.get());
    }
    runtime_.Check(status);
  }
  nb::str Trace() const {
    return Written(runtime_, handle_.get(), sirocco_profile_write_trace);
  }
  nb::str Table() const {
    return Written(runtime_, handle_.get(), sirocco_profile_write_table);
  }

 private:
  const Runtime& runtime_;
  Owned<sirocco_profile, sirocco_profile_free> handle_;
};

// With no `start`, an instant.
void AddToProfiles(const Runtime& runtime, const nb::str& kind,
                   const nb::str& name, const nb::dict& details,
                   nb::handle start) {
  Texts texts;
  std::vector<sirocco_detail> list;
  for (const auto [key, value] : details) {
    list.push_back({texts(key), texts(nb::str(value))});
  }
  const sirocco_label label = {texts(kind), texts(name), list.data(),
                               list.size()};
  runtime.Check(start.is_none()
                    ? sirocco_runtime_add_instant(runtime.handle(), &label)
                    : sirocco_runtime_add_span(runtime.handle(), &label,
                                               nb::cast<int64_t>(start)));
}

// Gives the text and the DOT. A graph is the "handle" of Program::Explain.
nb::tuple WriteReport(const Runtime& runtime, const nb::list& graphs,
                      const nb::list& remarks) {
  std::vector<const sirocco_explanation*> explanations;
  for (const nb::handle graph : graphs) {
    explanations.push_back(static_cast<const sirocco_explanation*>(
        nb::cast<nb::capsule>(graph).data("sirocco_explanation")));
  }
  Texts texts;
  std::vector<sirocco_remark> list;
  for (const nb::handle remark : remarks) {
    list.push_back({.host_call = texts(remark.attr("host_call")),
                    .reason = texts(remark.attr("reason")),
                    .advice = texts(remark.attr("advice"))});
  }
  const sirocco_report report = {explanations.data(), explanations.size(),
                                 list.data(), list.size()};
  return nb::make_tuple(Written(runtime, &report, sirocco_report_write_text),
                        Written(runtime, &report, sirocco_report_write_dot));
}

}  // namespace

TorchProfiler::TorchProfiler(nb::handle torch)
    : state_(torch.attr("PROFILER_STATE")),
      flag_(torch.attr("PROFILER_FLAG")),
      range_type_(torch.attr("ProfilerRange")) {}

sirocco_status* TorchProfiler::Switch(sirocco_runtime* runtime) {
  is_on_ = !is_on_;
  const sirocco_ranges ranges = {range_type_.ptr(), BeginRange, EndRange};
  return sirocco_runtime_set_ranges(runtime, is_on_ ? &ranges : nullptr);
}

void BindProfiling(nb::module_& module) {
  nb::class_<Profile>(module, "Profile")
      .def(nb::init<const Runtime&>(), nb::keep_alive<1, 2>())
      .def("stop", &Profile::Stop)
      .def("trace", &Profile::Trace)
      .def("table", &Profile::Table);
  module.def("is_profiled", [](const Runtime& runtime) {
    return sirocco_runtime_is_profiled(runtime.handle());
  });
  module.def("add_to_profiles", AddToProfiles, nb::arg(), nb::arg(), nb::arg(),
             nb::arg(), nb::arg().none());
  module.def("write_report", WriteReport);
  module.def("check_is_requested", sirocco_check_is_requested);
}

}  // namespace sirocco::python
