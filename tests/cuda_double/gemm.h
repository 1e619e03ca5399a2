// The arithmetic behind the fake cuBLASLt.
#pragma once

#include <optional>

#include "absl/status/status.h"
#include "kernels/cuda/cuda_kernel.h"
#include "tests/cuda_double/device_array.h"

namespace sirocco::cuda_double {

// d = activation(alpha a b + beta c + bias). Each array is [1, batch, rows,
// columns], and the bias is broadcast to the shape of d.
struct Gemm {
  DeviceArray a, b, d;
  std::optional<DeviceArray> c, bias, workspace;
  double alpha = 1;
  double beta = 0;
  bool tf32 = false;  // Rounds a and b to 10 bits of mantissa.
  CudaGemm::Activation activation = CudaGemm::Activation::kNone;

  // Whether d or the workspace overlaps another operand. Only c may be d.
  bool HasOverlap() const;
  absl::Status Run(const Memory& memory, int device) const;
};

}  // namespace sirocco::cuda_double
