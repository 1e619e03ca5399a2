#include "python/src/runtime.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "absl/types/span.h"

namespace sirocco::python {
namespace {

struct NamedDType {
  const char* name;
  DLDataType dtype;
};

constexpr std::array<NamedDType, 10> kDTypes = {{
    {"float32", {kDLFloat, 32, 1}},
    {"bfloat16", {kDLBfloat, 16, 1}},
    {"int64", {kDLInt, 64, 1}},
    {"bool", {kDLBool, 8, 1}},
    {"float16", {kDLFloat, 16, 1}},
    {"float64", {kDLFloat, 64, 1}},
    {"int32", {kDLInt, 32, 1}},
    {"int16", {kDLInt, 16, 1}},
    {"int8", {kDLInt, 8, 1}},
    {"uint8", {kDLUInt, 8, 1}},
}};

nb::object Tuple(const int64_t* values, int count) {
  nb::object tuple = nb::steal(PyTuple_New(count));
  if (!tuple.is_valid()) throw nb::python_error();
  for (int i = 0; i < count; ++i) {
    PyObject* item = PyLong_FromLongLong(values[i]);
    if (item == nullptr) throw nb::python_error();
    PyTuple_SET_ITEM(tuple.ptr(), i, item);
  }
  return tuple;
}

const DLPackExchangeAPI* FindExchange(nb::handle tensor_type) {
  const nb::object capsule = tensor_type.attr("__dlpack_c_exchange_api__");
  const auto* exchange = static_cast<const DLPackExchangeAPI*>(
      PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (exchange == nullptr) throw nb::python_error();
  if (exchange->header.version.major != DLPACK_MAJOR_VERSION ||
      exchange->dltensor_from_py_object_no_sync == nullptr) {
    throw nb::import_error(
        "this torch has a DLPack exchange interface that Sirocco cannot use");
  }
  return exchange;
}

nb::dict Stats(const Runtime& runtime) {
  const sirocco_stats stats = sirocco_runtime_stats(runtime.handle());
  nb::dict totals;
  totals["recordings"] = stats.recordings;
  totals["graphs_compiled"] = stats.graphs_compiled;
  totals["kernels_compiled"] = stats.kernels_compiled;
  totals["disk_hits"] = stats.disk_hits;
  totals["kernel_launches"] = stats.kernel_launches;
  totals["host_calls"] = stats.host_calls;
  totals["breaks"] = stats.breaks;
  return totals;
}

}  // namespace

Runtime::Runtime(nb::handle torch, nb::object make_error,
                 const std::vector<std::string>& libdevice_paths)
    : make_error_(std::move(make_error)),
      tensor_type_(torch.attr("torch").attr("Tensor")),
      device_type_(torch.attr("torch").attr("device")),
      exchange_(FindExchange(tensor_type_)),
      links_(TensorLinks::Find(torch)),
      find_allocator_(torch.attr("find_allocator")),
      reinterpret_(torch.attr("reinterpret")),
      view_(torch.attr("view")),
      raise_versions_(torch.attr("raise_versions")),
      thread_count_(torch.attr("torch").attr("get_num_threads")),
      threads_(nb::cast<std::string>(torch.attr("LIBRARY"))),
      profiler_(torch) {
  for (const auto& [name, dtype] : kDTypes) {
    dtypes_.emplace_back(torch.attr("torch").attr(name), dtype);
  }
  std::vector<const char*> paths;
  paths.reserve(libdevice_paths.size());
  for (const std::string& path : libdevice_paths) paths.push_back(path.c_str());
  const sirocco_runtime_options options = {paths.data(), paths.size()};
  sirocco_runtime* handle = nullptr;
  Check(sirocco_runtime_new(&options, &handle));
  handle_.reset(handle);
}

void Runtime::Raise(sirocco_status* status) const {
  const Owned<sirocco_status, sirocco_status_free> owned(status);
  const nb::object error =
      make_error_(static_cast<int>(sirocco_status_code(status)),
                  sirocco_status_message(status));
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

std::optional<DLDataType> Runtime::AsDType(nb::handle object) const {
  for (const auto& [known, dtype] : dtypes_) {
    if (known.is(object)) return dtype;
  }
  return std::nullopt;
}

std::optional<DLDevice> Runtime::AsDevice(nb::handle object) const {
  if (!object.type().is(device_type_)) return std::nullopt;
  const auto type = nb::cast<std::string>(object.attr("type"));
  if (type == "cpu") return DLDevice{kDLCPU, 0};
  if (type != "cuda") return std::nullopt;
  const nb::object index = object.attr("index");
  return DLDevice{kDLCUDA, index.is_none() ? 0 : nb::cast<int>(index)};
}

nb::handle Runtime::ToPython(DLDataType dtype) const {
  for (const auto& [object, known] : dtypes_) {
    if (known.code == dtype.code && known.bits == dtype.bits) return object;
  }
  throw nb::type_error("the core gave a dtype that torch does not have");
}

nb::object Runtime::ToPython(DLDevice device) const {
  return device.device_type == kDLCUDA ? device_type_("cuda", device.device_id)
                                       : device_type_("cpu");
}

nb::object Runtime::Allocate(const DLTensor& layout) {
  const size_t slot =
      layout.device.device_type == kDLCUDA ? layout.device.device_id + 1 : 0;
  if (slot >= allocators_.size()) allocators_.resize(slot + 1);
  if (!allocators_[slot].is_valid()) {
    nb::object allocator = find_allocator_(ToPython(layout.device));
    allocators_[slot] = std::move(allocator);
  }
  // The call may let another thread in, which may replace both.
  const nb::object allocator = allocators_[slot];
  const nb::object request = RequestFor(layout);
  PyObject* tensor = PyObject_Call(allocator.ptr(), request.ptr(), nullptr);
  if (tensor == nullptr) throw nb::python_error();
  return nb::steal(tensor);
}

nb::object Runtime::RequestFor(const DLTensor& layout) {
  const absl::Span<const int64_t> shape(layout.shape, layout.ndim);
  const absl::Span<const int64_t> strides(layout.strides, layout.ndim);
  const nb::handle dtype = ToPython(layout.dtype);
  if (!dtype.is(last_.dtype) || shape != last_.shape ||
      strides != last_.strides) {
    last_.request = nb::make_tuple(Tuple(layout.shape, layout.ndim),
                                   Tuple(layout.strides, layout.ndim), dtype);
    last_.dtype = dtype;
    last_.shape.assign(shape.begin(), shape.end());
    last_.strides.assign(strides.begin(), strides.end());
  }
  return last_.request;
}

nb::object Runtime::Reinterpret(nb::handle base, const DLTensor& layout,
                                int64_t offset) const {
  return reinterpret_(base, Tuple(layout.shape, layout.ndim),
                      Tuple(layout.strides, layout.ndim), offset);
}

nb::object Runtime::View(nb::handle base, const DLTensor& layout,
                         int64_t offset) const {
  return view_(base, Tuple(layout.shape, layout.ndim),
               Tuple(layout.strides, layout.ndim), offset);
}

void* Runtime::Stream(int device_index) const {
  void* stream = nullptr;
  if (exchange_->current_work_stream(kDLCUDA, device_index, &stream) != 0) {
    throw nb::python_error();
  }
  return stream;
}

int Runtime::ThreadCount() const {
  return threads_.usable() ? nb::cast<int>(thread_count_()) : 1;
}

void BindRuntime(nb::module_& module) {
  nb::class_<Runtime>(module, "Runtime")
      .def(nb::init<nb::handle, nb::object, const std::vector<std::string>&>())
      .def_rw("watcher", &Runtime::watcher, nb::arg().none())
      .def_prop_ro("disabled",
                   [](const Runtime& runtime) {
                     return sirocco_runtime_disabled(runtime.handle());
                   })
      .def("stats", Stats)
      .def("note_fork", [](Runtime& runtime) { runtime.threads().NoteFork(); });
}

}  // namespace sirocco::python
