#include "python/src/call.h"

#include <algorithm>
#include <string>

#include "absl/container/fixed_array.h"

namespace sirocco::python {
namespace {

nb::handle Owner(const sirocco_value& value) {
  return static_cast<PyObject*>(value.owner);
}

void Release(void* /*context*/, void* owner) {
  Py_DECREF(static_cast<PyObject*>(owner));
}

bool SameShape(const DLTensor& a, const DLTensor& b) {
  return std::equal(a.shape, a.shape + a.ndim, b.shape, b.shape + b.ndim);
}

bool SameStrides(const DLTensor& a, const DLTensor& b) {
  return std::equal(a.strides, a.strides + a.ndim, b.strides);
}

// Whether the core may treat `tensor` as memory that it asked for as `wanted`.
bool Serves(const DLTensor& tensor, const DLTensor& wanted) {
  constexpr uintptr_t kAlignment = 64;
  const uintptr_t address =
      reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset;
  for (int axis = 0; axis < wanted.ndim; ++axis) {
    if (wanted.shape[axis] > 1 &&
        tensor.strides[axis] != wanted.strides[axis]) {
      return false;
    }
  }
  return address % kAlignment == 0;
}

bool SameType(const DLTensor& a, const DLTensor& b) {
  return SameShape(a, b) && a.dtype.code == b.dtype.code &&
         a.dtype.bits == b.dtype.bits &&
         (a.device.device_type == kDLCUDA) ==
             (b.device.device_type == kDLCUDA) &&
         (a.device.device_type != kDLCUDA ||
          a.device.device_id == b.device.device_id);
}

// The core ignores the stride of an axis of size 1. Eager does not: where that
// axis lies among the others can decide the layout of a result.
bool HasOrder(const DLTensor& tensor, const std::vector<size_t>& order) {
  if (std::cmp_not_equal(tensor.ndim, order.size())) return true;
  const auto is_misplaced = [&](size_t outer, size_t inner) {
    const int64_t gap = tensor.strides[outer] - tensor.strides[inner];
    return tensor.shape[inner] == 1 ? gap < 0
                                    : tensor.shape[outer] == 1 && gap <= 0;
  };
  return std::ranges::adjacent_find(order, is_misplaced) == order.end();
}

bool IsRefusal(const sirocco_status* status) {
  if (status == nullptr) return false;
  const auto code = sirocco_status_code(status);
  return code == SIROCCO_MISMATCH || code == SIROCCO_FAILED_PRECONDITION;
}

void HandOver(nb::object tensor, const DLTensor& memory, sirocco_value& value) {
  value.tensor.data = memory.data;
  value.tensor.byte_offset = memory.byte_offset;
  value.owner = tensor.release().ptr();
}

}  // namespace

Call::Call(Runtime& runtime, const Wiring& wiring,
           absl::Span<const nb::object> arguments, const WeightSnapshots* known)
    : runtime_(runtime), wiring_(wiring), arguments_(arguments), known_(known) {
  if (arguments.size() != wiring.argument_count) {
    nb::raise_type_error("the graph takes %zu arguments, and got %zu",
                         wiring.argument_count, arguments.size());
  }
  runtime.FollowTorchProfiler();
  if (wiring.host_calls.empty()) return;
  nb::list frame;
  for (const nb::object& argument : arguments) frame.append(argument);
  for (const nb::object& extra : wiring.extras) frame.append(extra);
  frame_ = std::move(frame);
}

sirocco_status* Call::Run(decltype(sirocco_program_run) run,
                          const sirocco_program* program, Results& results) {
  absl::FixedArray<sirocco_value, 16> inputs(wiring_.inputs.size());
  absl::FixedArray<double> reals(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    Import(wiring_.inputs[i], inputs[i], reals[i]);
  }
  for (const auto& [input, order] : wiring_.axis_orders) {
    if (inputs[input].is_tensor && !HasOrder(inputs[input].tensor, order)) {
      return sirocco_status_new(
          SIROCCO_MISMATCH,
          "an input's axis of size 1 has moved among its other axes");
    }
  }
  sirocco_status* status = Serve([&](const sirocco_host* host) {
    sirocco_status* outcome = run(program, inputs.data(), inputs.size(), host);
    // A call that fails may have made some of its writes.
    if (!wiring_.written.empty() && !IsRefusal(outcome)) RaiseVersions();
    return outcome;
  });
  if (status != nullptr) return status;
  for (const size_t place : wiring_.results)
    results.push_back(nb::borrow(At(place)));
  return nullptr;
}

sirocco_status* Call::Serve(
    absl::FunctionRef<sirocco_status*(const sirocco_host*)> run) {
  const sirocco_host host = {.context = this,
                             .allocate = Callback<&Call::Allocate>,
                             .release = Release,
                             .call = Callback<&Call::CallHost>,
                             .deliver = Callback<&Call::Deliver>,
                             .stream = Callback<&Call::Stream>,
                             .thread_count = ThreadCount,
                             .parallel = Parallel};
  sirocco_status* status = run(&host);
  if (error_) {
    sirocco_status_free(status);
    std::rethrow_exception(error_);
  }
  return status;
}

// Autograd refuses a saved tensor that has changed, and this is how it knows.
void Call::RaiseVersions() const {
  nb::list written;
  for (const size_t place : wiring_.written) written.append(At(place));
  runtime_.RaiseVersions(written);
}

template <auto kMethod, typename... Arguments>
sirocco_status* Call::Callback(void* context, Arguments... arguments) {
  Call& call = *static_cast<Call*>(context);
  try {
    (call.*kMethod)(arguments...);
    return nullptr;
  } catch (const std::exception&) {
    call.error_ = std::current_exception();
    return sirocco_status_new(SIROCCO_ABORTED, "Python raised an exception");
  }
}

int32_t Call::ThreadCount(void* context) {
  Call& call = *static_cast<Call*>(context);
  call.thread_count_ = call.runtime_.ThreadCount();
  return call.thread_count_;
}

void Call::Parallel(void* context, void (*worker)(void*, int32_t), void* job) {
  Call& call = *static_cast<Call*>(context);
  const nb::gil_scoped_release release;
  call.runtime_.threads().Run(call.thread_count_, worker, job);
}

nb::handle Call::At(size_t place) const {
  if (place < arguments_.size()) return arguments_[place];
  if (frame_.is_valid() && std::cmp_less(place, Py_SIZE(frame_.ptr()))) {
    return PyList_GET_ITEM(frame_.ptr(), place);
  }
  place -= wiring_.argument_count;
  return place < wiring_.extras.size()
             ? wiring_.extras[place]
             : outputs_[place - wiring_.extras.size()];
}

void Call::Import(size_t place, sirocco_value& value, double& real) const {
  const nb::handle object = At(place);
  if (const DLTensor* weight = known_ ? known_->Find(place, object) : nullptr) {
    value = {.is_tensor = true, .tensor = *weight, .owner = object.ptr()};
    return;
  }
  if (PyFloat_CheckExact(object.ptr())) {
    real = PyFloat_AS_DOUBLE(object.ptr());
    value = {.is_tensor = true,
             .tensor = {.data = &real,
                        .device = {kDLCPU, 0},
                        .dtype = {kDLFloat, 64, 1}},
             .owner = object.ptr()};
    return;
  }
  value.is_tensor = !PyLong_Check(object.ptr());
  if (!value.is_tensor) {
    value.integer = PyLong_AsLongLong(object.ptr());
    if (value.integer == -1 && PyErr_Occurred() != nullptr) {
      throw nb::python_error();
    }
    return;
  }
  if (!runtime_.IsTensor(object)) {
    nb::raise_type_error("the graph takes tensors and numbers, and got a %s",
                         Py_TYPE(object.ptr())->tp_name);
  }
  runtime_.Describe(object, value.tensor);
  value.owner = object.ptr();
  value.offset = 0;
}

nb::object Call::Export(const sirocco_value& value, bool is_view) const {
  if (!value.is_tensor) return nb::int_(value.integer);
  const nb::handle owner = Owner(value);
  if (PyFloat_CheckExact(owner.ptr())) {
    DLTensor scalar = value.tensor;
    scalar.ndim = 0;
    return runtime_.Reinterpret(runtime_.Allocate(scalar).attr("fill_")(owner),
                                value.tensor, 0);
  }
  if (is_view) return runtime_.View(owner, value.tensor, value.offset);
  DLTensor whole;
  runtime_.Describe(owner, whole);
  if (value.offset == 0 && SameShape(whole, value.tensor) &&
      SameStrides(whole, value.tensor)) {
    return nb::borrow(owner);
  }
  return runtime_.Reinterpret(owner, value.tensor, value.offset);
}

void Call::Allocate(sirocco_value* value) {
  nb::object tensor = runtime_.Allocate(value->tensor);
  DLTensor memory;
  runtime_.Describe(tensor, memory);
  HandOver(std::move(tensor), memory, *value);
}

void Call::CallHost(int64_t id, const sirocco_value* operands,
                    size_t operand_count, sirocco_value* results,
                    size_t result_count) {
  nb::list arguments;
  for (size_t i = 0; i < operand_count; ++i) {
    arguments.append(Export(operands[i], /*is_view=*/false));
  }
  const nb::object& function = wiring_.host_calls.at(id);
  const nb::object returned = function(arguments, frame_);

  absl::FixedArray<nb::object, 4> tensors(result_count);
  absl::FixedArray<DLTensor, 4> memory(result_count);
  for (size_t i = 0; i < result_count; ++i) {
    tensors[i] = returned[i];
    const bool is_tensor = runtime_.IsTensor(tensors[i]);
    if (is_tensor) runtime_.Describe(tensors[i], memory[i]);
    if (!is_tensor || !SameType(memory[i], results[i].tensor)) {
      nb::raise(
          "%s gave a result of another dtype, shape or device than its "
          "fake implementation declares",
          nb::str(function).c_str());
    }
    if (!Serves(memory[i], results[i].tensor)) {
      tensors[i] =
          runtime_.Allocate(results[i].tensor).attr("copy_")(tensors[i]);
      runtime_.Describe(tensors[i], memory[i]);
    }
  }
  for (size_t i = 0; i < result_count; ++i) {
    HandOver(std::move(tensors[i]), memory[i], results[i]);
  }
}

void Call::Deliver(const sirocco_value* outputs, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const bool is_wired = i < wiring_.views.size();
    outputs_.push_back(Export(outputs[i], is_wired && wiring_.views[i]));
    if (is_wired && wiring_.numbers[i] && outputs[i].is_tensor)
      outputs_.back() = outputs_.back().attr("item")();
  }
}

void Call::Stream(int32_t device_index, void** stream) {
  *stream = runtime_.Stream(device_index);
}

}  // namespace sirocco::python
