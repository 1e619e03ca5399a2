// Tensor types written as text.
#pragma once

#include "symbolic/layout.h"

namespace sirocco {

// "f32[3,s0]" on `device`, row-major; `symbols` gives s0, s1, ...
TensorType TypeOf(absl::string_view text, DeviceId device = {},
                  absl::Span<const Expr> symbols = {});

}  // namespace sirocco
