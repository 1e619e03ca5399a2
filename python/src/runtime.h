// The core's runtime, and what the native module knows of torch. It is all
// handed over from Python, so that nothing here links libtorch.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "python/src/openmp_threads.h"
#include "python/src/profiling.h"
#include "python/src/weight_snapshots.h"
#include "sirocco/c_api.h"

namespace sirocco::python {

namespace nb = nanobind;

template <auto kFree>
struct Deleter {
  template <typename T>
  void operator()(T* handle) const {
    kFree(handle);
  }
};
template <typename T, auto kFree>
using Owned = std::unique_ptr<T, Deleter<kFree>>;

class Runtime {
 public:
  // `torch` is the module sirocco._torch. `make_error` turns a status's code
  // and message into an exception.
  Runtime(nb::handle torch, nb::object make_error,
          const std::vector<std::string>& libdevice_paths);

  sirocco_runtime* handle() const { return handle_.get(); }
  // Raises and frees a status that is not null.
  void Check(sirocco_status* status) const {
    if (status != nullptr) Raise(status);
  }

  // Nothing if the object is something else.
  std::optional<DLDataType> AsDType(nb::handle object) const;
  std::optional<DLDevice> AsDevice(nb::handle object) const;
  nb::handle ToPython(DLDataType dtype) const;
  nb::object ToPython(DLDevice device) const;

  bool IsTensor(nb::handle object) const {
    return PyObject_TypeCheck(
        object.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type_.ptr()));
  }
  // The description lasts while the tensor keeps its layout.
  void Describe(nb::handle tensor, DLTensor& description) const {
    if (exchange_->dltensor_from_py_object_no_sync(tensor.ptr(),
                                                   &description) != 0) {
      throw nb::python_error();
    }
  }
  const std::optional<TensorLinks>& links() const { return links_; }
  nb::object Allocate(const DLTensor& layout);
  // Another layout over the storage of `base`, `offset` elements after its
  // first. Autograd knows of a View, and not of a Reinterpret, which is faster.
  nb::object Reinterpret(nb::handle base, const DLTensor& layout,
                         int64_t offset) const;
  nb::object View(nb::handle base, const DLTensor& layout,
                  int64_t offset) const;
  void RaiseVersions(nb::handle tensors) const { raise_versions_(tensors); }
  void* Stream(int device_index) const;
  int ThreadCount() const;
  void FollowTorchProfiler() { Check(profiler_.Follow(handle())); }
  OpenMpThreads& threads() { return threads_; }

  // None, or a function that is told of each program as it is called.
  nb::object watcher = nb::none();

 private:
  [[noreturn]] void Raise(sirocco_status* status) const;
  // An allocator's arguments. A tiny graph asks for the same on each call.
  nb::object RequestFor(const DLTensor& layout);

  Owned<sirocco_runtime, sirocco_runtime_free> handle_;
  nb::object make_error_;
  nb::object tensor_type_;
  nb::object device_type_;
  std::vector<std::pair<nb::object, DLDataType>> dtypes_;
  const DLPackExchangeAPI* exchange_ = nullptr;
  std::optional<TensorLinks> links_;
  nb::object find_allocator_;
  std::vector<nb::object> allocators_;  // The CPU's, then each GPU's.
  struct {
    std::vector<int64_t> shape;
    std::vector<int64_t> strides;
    nb::handle dtype;
    nb::object request;
  } last_;
  nb::object reinterpret_;
  nb::object view_;
  nb::object raise_versions_;
  nb::object thread_count_;
  OpenMpThreads threads_;
  TorchProfiler profiler_;
};

void BindRuntime(nb::module_& module);

}  // namespace sirocco::python
