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

template <typename Function>
PyMethodDef Method(const char* name, Function* function) {
  return {name,
          reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(function)),
          METH_FASTCALL, nullptr};
}

nb::object Bound(const PyMethodDef& method, Monitor* monitor) {
  return Checked(PyCFunction_New(const_cast<PyMethodDef*>(&method),
                                 nb::capsule(monitor).ptr()));
}

Monitor& MonitorIn(PyObject* capsule) {
  return *static_cast<Monitor*>(PyCapsule_GetPointer(capsule, nullptr));
}

}  // namespace

Monitor::Monitor()
    : monitoring_(nb::module_::import_("sys").attr("monitoring")),
      disable_(monitoring_.attr("DISABLE")),
      collector_callbacks_(nb::module_::import_("gc").attr("callbacks")) {
  static const PyMethodDef kStart = Method("start", OnCollection<true>);
  static const PyMethodDef kStop = Method("stop", OnCollection<false>);
  on_collection_start_ = Bound(kStart, this);
  on_collection_stop_ = Bound(kStop, this);
}

template <Monitor::Handler kHandler, bool kWhilePaused>
PyObject* Monitor::Dispatch(PyObject* capsule, PyObject* const* args,
                            Py_ssize_t /*count*/) {
  Monitor& monitor = MonitorIn(capsule);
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

// A real call may be long, so the collector goes on. What it runs is not the
// call's own code.
template <bool kStarts>
PyObject* Monitor::OnCollection(PyObject* capsule, PyObject* const* args,
                                Py_ssize_t count) {
  if (count > 0 && IsText(args[0], kStarts ? "start" : "stop")) {
    for (Observer* observer : MonitorIn(capsule).observers_) {
      if (observer->thread() == PyThreadState_Get() && !observer->IsRehearsal())
        observer->set_in_collector(kStarts);
    }
  }
  Py_RETURN_NONE;
}

// The two enclose the program's own callbacks.
void Monitor::WatchCollector(bool on) {
  if (on) {
    collector_callbacks_.insert(0, on_collection_start_);
    collector_callbacks_.append(on_collection_stop_);
    return;
  }
  for (size_t i = collector_callbacks_.size(); i-- > 0;) {
    const nb::object each = collector_callbacks_[i];
    if (each.is(on_collection_start_) || each.is(on_collection_stop_))
      nb::del(collector_callbacks_[i]);
  }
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
    WatchCollector(true);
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
  WatchCollector(false);
  Register(false);
  monitoring_.attr("free_tool_id")(tool_);
}

void Monitor::Register(bool on) {
  static const PyMethodDef kCallbacks[] = {
      Method("PY_START", Dispatch<OnStart, false>),
      Method("PY_RETURN", Dispatch<OnLeave, true>),
      Method("PY_UNWIND", Dispatch<OnLeave, true>),
      Method("INSTRUCTION", Dispatch<OnInstruction, false>),
      Method("CALL", Dispatch<OnCall, false>),
      Method("BRANCH", Dispatch<OnBranch, false>)};
  registering_ = PyThreadState_Get();
  const absl::Cleanup done = [this] { registering_ = nullptr; };
  for (const PyMethodDef& each : kCallbacks) {
    monitoring_.attr("register_callback")(tool_, Event(each.ml_name),
                                          on ? Bound(each, this) : nb::none());
  }
}

int Monitor::Event(const char* name) const {
  return nb::cast<int>(monitoring_.attr("events").attr(name));
}

}  // namespace sirocco::python
