// Saved files: what saving and loading share.
#pragma once

#include <optional>

#include "python/src/runtime.h"
#include "sirocco/c_files.h"

namespace sirocco::python {

inline constexpr sirocco_value kNoValue = {.tensor = {.device = {kDLCPU, 0}}};

// Nothing if a file has no such constant. Text is borrowed from `object`.
std::optional<sirocco_argument> AsConstant(const Runtime& runtime,
                                           nb::handle object);

void BindLoaded(nb::module_& module);
void BindSaving(nb::module_& module);

}  // namespace sirocco::python
