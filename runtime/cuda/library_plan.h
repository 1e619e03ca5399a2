// A call of cuBLASLt or cuDNN, planned for one set of shapes and alignments.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "absl/status/status.h"
#include "runtime/cuda/driver.h"

namespace sirocco {

// One value for each operand: of a product, of attention or of a convolution.
// cuDNN's go by CudnnAttention::Operand and CudnnConvolution::Operand.
template <typename T>
using PerOperand = std::array<T, 5>;
enum GemmOperand : uint8_t {
  kGemmA,
  kGemmB,
  kGemmResult,
  kGemmBias,
  kGemmAddend
};

// No kernel of ours or of a library needs more than this.
inline constexpr int kFullAlignment = 16;

// The largest power of two, up to kFullAlignment, that divides `bytes`.
constexpr int AlignmentOf(int64_t bytes) {
  const int64_t bits = bytes | kFullAlignment;
  return static_cast<int>(bits & -bits);
}

// Safe to run from many threads.
class CudaLibraryPlan {
 public:
  virtual ~CudaLibraryPlan() = default;
  virtual int64_t workspace_bytes() const = 0;
  // Absent operands are null. The context is current.
  virtual absl::Status Run(const PerOperand<void*>& operands, void* workspace,
                           CUstream stream) = 0;

  // Set once the library has failed to run what it planned.
  std::atomic<bool> is_refused = false;
};

}  // namespace sirocco
