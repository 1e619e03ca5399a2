#include "python/src/state/monitor.h"

#include <algorithm>
#include <stdexcept>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "python/src/state/observer.h"

namespace sirocco::python {
namespace {

int Offset(PyObject* number) { return static_cast<int>(PyLong_AsLong(number)); }

// Each says whether the observer is done with this place in the code.
bool OnStart(Observer& observer, PyObject* const* args) {
  observer.Start(args[0]);
  return false;
}
bool OnLeave(Observer& observer, PyObject* const* args) {
  observer.Leave(args[0]);
  return false;
}
bool OnInstruction(Observer& observer, PyObject* const* args) {
  return observer.Execute(args[0], Offset(args[1]));
}
bool OnCall(Observer& observer, PyObject* const* args) {
  observer.Call(args[0], Offset(args[1]), args[2], args[3]);
  return false;
}
bool OnBranch(Observer& observer, PyObject* const* args) {
  observer.Branch(args[0], Offset(args[1]), Offset(args[2]));
  return false;
}

}  // namespace

Monitor::Monitor()
    : monitoring_(nb::module_::import_("sys").attr("monitoring")),
      disable_(monitoring_.attr("DISABLE")) {}

template <Monitor::Handler kHandler, bool kWhilePaused>
PyObject* Monitor::Dispatch(PyObject* capsule, PyObject* const* args,
                            Py_ssize_t /*count*/) {
  auto& monitor =
      *static_cast<Monitor*>(PyCapsule_GetPointer(capsule, nullptr));
  const PyThreadState* thread = PyThreadState_Get();
  absl::InlinedVector<Observer*, 2> own;
  for (Observer* observer : monitor.observers_) {
    if (observer->thread() == thread &&
        (kWhilePaused || !observer->IsPaused())) {
      own.push_back(observer);
    }
  }
  bool is_done = false;
  try {
    for (Observer* observer : own) is_done = kHandler(*observer, args);
  } catch (nb::python_error& error) {
    error.restore();
    return nullptr;
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
    return nullptr;
  }
  // An event that is turned off is off for every observer.
  return Py_NewRef(is_done && monitor.observers_.size() == 1
                       ? monitor.disable_.ptr()
                       : Py_None);
}

void Monitor::Add(Observer* observer) {
  while (registering_ != nullptr && registering_ != PyThreadState_Get()) {
    const nb::gil_scoped_release release;
    std::this_thread::yield();
  }
  if (observers_.empty()) Start();
  observers_.push_back(observer);
  // The finalizers of unrelated garbage would count as the call's own code.
  if (observer->IsRehearsal()) PauseCollector();
}

void Monitor::Remove(Observer* observer) {
  std::erase(observers_, observer);
  if (observer->IsRehearsal()) ResumeCollector();
  if (observers_.empty()) Stop();
}

nb::object Monitor::WithoutCollector(nb::handle function) {
  PauseCollector();
  const absl::Cleanup resume = [this] { ResumeCollector(); };
  return function();
}

void Monitor::PauseCollector() {
  if (pauses_++ == 0) was_collecting_ = PyGC_Disable() != 0;
}

void Monitor::ResumeCollector() {
  if (--pauses_ == 0 && was_collecting_) PyGC_Enable();
}

void Monitor::Arm(PyObject* code, bool observed, bool returns) {
  int events = returns ? Event("PY_RETURN") : 0;
  if (observed) events |= Event("INSTRUCTION") | Event("CALL");
  if (observed && std::ranges::any_of(observers_, &Observer::FollowsBranches)) {
    events |= Event("BRANCH");
  }
  const nb::object set = monitoring_.attr("set_local_events");
  if (!armed_.try_emplace(code, nb::borrow(code)).second) {
    set(tool_, nb::handle(code), 0);
  }
  set(tool_, nb::handle(code), events);
}

void Monitor::NoteFork() {
  registering_ = nullptr;
  const PyThreadState* thread = PyThreadState_Get();
  for (Observer* observer : std::vector(observers_)) {
    if (observer->thread() != thread) observer->Finish();
  }
}

void Monitor::Start() {
  // Python sets the others aside for debuggers, coverage and profilers.
  for (const int tool : {4, 3, 5}) {
    if (!monitoring_.attr("get_tool")(tool).is_none()) continue;
    monitoring_.attr("use_tool_id")(tool, "sirocco");
    tool_ = tool;
    Register(true);
    monitoring_.attr("set_events")(tool_,
                                   Event("PY_START") | Event("PY_UNWIND"));
    return;
  }
  throw std::runtime_error("capture: sys.monitoring has no tool id to spare");
}

void Monitor::Stop() {
  const auto armed = std::exchange(armed_, {});  // Released last.
  const nb::object set = monitoring_.attr("set_local_events");
  for (const auto& [address, code] : armed) set(tool_, code, 0);
  monitoring_.attr("set_events")(tool_, 0);
  Register(false);
  monitoring_.attr("free_tool_id")(tool_);
}

void Monitor::Register(bool on) {
  const auto method = [](const char* event, auto* callback) {
    return PyMethodDef{
        event, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(callback)),
        METH_FASTCALL, nullptr};
  };
  static const PyMethodDef kCallbacks[] = {
      method("PY_START", Dispatch<OnStart, false>),
      method("PY_RETURN", Dispatch<OnLeave, true>),
      method("PY_UNWIND", Dispatch<OnLeave, true>),
      method("INSTRUCTION", Dispatch<OnInstruction, false>),
      method("CALL", Dispatch<OnCall, false>),
      method("BRANCH", Dispatch<OnBranch, false>)};
  registering_ = PyThreadState_Get();
  const absl::Cleanup done = [this] { registering_ = nullptr; };
  const nb::capsule self(this);
  for (const PyMethodDef& each : kCallbacks) {
    monitoring_.attr("register_callback")(
        tool_, Event(each.ml_name),
        on ? Checked(
                 PyCFunction_New(const_cast<PyMethodDef*>(&each), self.ptr()))
           : nb::none());
  }
}

int Monitor::Event(const char* name) const {
  return nb::cast<int>(monitoring_.attr("events").attr(name));
}

}  // namespace sirocco::python
