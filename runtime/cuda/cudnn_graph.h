// cuDNN's attention and convolution. Its frontend library is very slow to
// compile, so this header includes nothing of Sirocco's and seldom forces a
// rebuild.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace sirocco {

// Belongs to the device whose context is current. Safe to share among threads.
struct CudnnHandle;

// `library` is from dlopen, and must be the same throughout the process.
absl::StatusOr<std::shared_ptr<CudnnHandle>> MakeCudnnHandle(void* library);

struct CudnnArray {
  std::array<int64_t, 4> shape;
  std::array<int64_t, 4> strides;
};

struct CudnnAttention {
  enum Operand : uint8_t { kQuery, kKey, kValue, kResult, kBias, kCount };

  std::array<std::optional<CudnnArray>, kCount> arrays;
  bool is_bf16 = true;
  bool causal = false;
  float scale = 1;
};

struct CudnnConvolution {
  enum Operand : uint8_t { kImage, kFilter, kResponse, kCount };
  enum class Precision : uint8_t { kF16, kBF16, kTf32, kF32, kF64 };

  Operand result = kResponse;
  Precision precision = Precision::kF32;
  std::array<CudnnArray, kCount> arrays;
  std::array<int64_t, 2> stride, padding, dilation;
};

class CudnnGraph {
 public:
  // Unimplemented if cuDNN has no engine for it.
  static absl::StatusOr<std::unique_ptr<CudnnGraph>> Plan(
      std::shared_ptr<CudnnHandle> handle, const CudnnAttention& problem);
  static absl::StatusOr<std::unique_ptr<CudnnGraph>> Plan(
      std::shared_ptr<CudnnHandle> handle, const CudnnConvolution& problem);

  virtual ~CudnnGraph() = default;
  virtual int64_t workspace_bytes() const = 0;
  // Absent operands are null.
  virtual absl::Status Run(absl::Span<void* const> operands, void* workspace,
                           void* stream) const = 0;
};

}  // namespace sirocco
