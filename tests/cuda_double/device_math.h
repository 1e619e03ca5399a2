// CPU versions of libdevice's functions and NVVM's arithmetic intrinsics.
#pragma once

#include "absl/strings/string_view.h"

namespace sirocco::cuda_double {

// `name` is such as "__nv_expf" or "llvm.nvvm.ex2.approx.ftz.f32". The
// approximate ones are as exact as libm. Null if there is none.
void* FindDeviceMath(absl::string_view name);

}  // namespace sirocco::cuda_double
