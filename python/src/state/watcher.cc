#include "python/src/state/watcher.h"

#include <algorithm>

#include "python/src/state/guard.h"

namespace sirocco::python {
namespace {

// How the callback finds the object that the package and its guards own.
Watcher* current = nullptr;

bool IsInterceptorEvent(PyDict_WatchEvent event, PyObject* dict, PyObject* key,
                        PyObject* value) {
  if (event == PyDict_EVENT_ADDED) return IsInterceptor(value);
  if (event != PyDict_EVENT_DELETED || !IsText(key, "_compiled_call_impl")) {
    return false;
  }
  PyObject* old = PyDict_GetItem(dict, key);
  return old != nullptr && IsInterceptor(old);
}

}  // namespace

Watcher::Watcher(nb::handle example)
    : id_(current == nullptr ? PyDict_AddWatcher(OnEvent) : -1) {
  PyErr_Clear();
  if (id_ < 0) return;
  const nb::object dict = example.attr("__dict__");
  example.attr("value") = 0;
  current = this;
  PyDict_Watch(id_, dict.ptr());
  example.attr("value") = 1;
  hears_of_attributes_ = has_heard_;
  PyDict_Unwatch(id_, dict.ptr());
}

Watcher::~Watcher() {
  if (id_ < 0) return;
  current = nullptr;
  if (PyDict_ClearWatcher(id_) != 0) PyErr_Clear();
}

bool Watcher::Watch(PyObject* dict, Guard* guard, int node) {
  const bool may_be_inside_object =
      reinterpret_cast<PyDictObject*>(dict)->ma_values != nullptr;
  if (id_ < 0 || (may_be_inside_object && !hears_of_attributes_)) return false;
  PyDict_Watch(id_, dict);
  watched_[dict].emplace_back(guard, node);
  return true;
}

void Watcher::Unwatch(PyObject* dict, Guard* guard, int node) {
  const auto found = watched_.find(dict);
  auto& subscribers = found->second;
  *std::ranges::find(subscribers, Subscriber(guard, node)) = subscribers.back();
  subscribers.pop_back();
  if (!subscribers.empty()) return;
  watched_.erase(found);
  PyDict_Unwatch(id_, dict);
}

int Watcher::OnEvent(PyDict_WatchEvent event, PyObject* dict, PyObject* key,
                     PyObject* value) {
  if (current == nullptr) return 0;
  current->has_heard_ = true;
  const auto found = current->watched_.find(dict);
  if (found == current->watched_.end()) return 0;
  if (event == PyDict_EVENT_DEALLOCATED) {
    for (const auto& [guard, node] : found->second) guard->Forget(node);
    current->watched_.erase(found);
  } else if (!IsInterceptorEvent(event, dict, key, value)) {
    // When a dict is cloned into an empty one, `key` is the source.
    PyObject* changed = event == PyDict_EVENT_CLONED ? nullptr : key;
    for (const auto& [guard, node] : found->second) guard->Touch(node, changed);
  }
  return 0;
}

}  // namespace sirocco::python
