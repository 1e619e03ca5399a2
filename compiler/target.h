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
};

}  // namespace sirocco
