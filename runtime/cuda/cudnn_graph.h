// cuDNN's attention. Its frontend library is very slow to compile, so this
// header includes nothing of Sirocco's and seldom forces a rebuild.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"

namespace sirocco {

// Belongs to the device whose context is current. Safe to share among threads.
struct CudnnHandle;

// `library` is from dlopen, and must be the same throughout the process.
absl::StatusOr<std::shared_ptr<CudnnHandle>> MakeCudnnHandle(void* library);

class CudnnAttention {
 public:
  enum Operand : uint8_t { kQuery, kKey, kValue, kResult, kBias, kCount };
  struct Array {
    std::array<int64_t, 4> shape;
    std::array<int64_t, 4> strides;
  };
  struct Problem {
    std::array<std::optional<Array>, kCount> arrays;
    bool is_bf16 = true;
    bool causal = false;
    float scale = 1;
  };

  // Unimplemented if cuDNN has no engine for it.
  static absl::StatusOr<std::unique_ptr<CudnnAttention>> Plan(
      std::shared_ptr<CudnnHandle> handle, const Problem& problem);

  virtual ~CudnnAttention() = default;
  virtual int64_t workspace_bytes() const = 0;
  virtual absl::Status Run(const std::array<void*, kCount>& operands,
                           void* workspace, void* stream) const = 0;
};

}  // namespace sirocco
