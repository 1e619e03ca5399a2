// What the compiler asks of a backend.
#pragma once

#include "compiler/kernel.h"

namespace sirocco {

// A backend must run every valid kernel correctly. These answers steer speed.
class Target {
 public:
  virtual ~Target() = default;

  // Whether one launch of `fused` beats launching its parts: a longer epilogue,
  // a computed matmul or attention operand, or another pass over a row. While
  // fusing, `buffers` and `symbols` are still empty, and axes are not merged.
  virtual bool Accepts(const Kernel& fused) const = 0;

  // If the second operand of `matmul` is packed once for all calls, how many of
  // its columns should lie side by side; or 0 if packing gains nothing.
  virtual int PanelWidth(const Kernel& /*matmul*/) const { return 0; }
};

}  // namespace sirocco
