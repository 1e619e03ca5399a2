// CPU versions of libdevice's functions.
#pragma once

#include "absl/strings/string_view.h"

namespace sirocco::cuda_double {

// `name` is such as "__nv_expf". Each is as exact as libm, so the errors of
// libdevice itself show only on hardware. Null if there is none.
void* FindDeviceMath(absl::string_view name);

}  // namespace sirocco::cuda_double
