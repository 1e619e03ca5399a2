// The module sirocco._native. Its types are declared in _native.pyi.
#include "python/src/builder.h"
#include "python/src/captured.h"
#include "python/src/files.h"
#include "python/src/profiling.h"
#include "python/src/program.h"
#include "python/src/runtime.h"
#include "python/src/state/bind.h"

// NOLINTNEXTLINE(performance-unnecessary-value-param): nanobind's macro.
NB_MODULE(_native, module) {
  // Dynamo's caches keep programs until the process ends.
  nanobind::set_leak_warnings(false);
  sirocco::python::BindRuntime(module);
  sirocco::python::BindBuilder(module);
  sirocco::python::BindProgram(module);
  sirocco::python::BindState(module);
  sirocco::python::BindCaptured(module);
  sirocco::python::BindProfiling(module);
  sirocco::python::BindSaving(module);
  sirocco::python::BindLoaded(module);
}
