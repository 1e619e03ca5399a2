// Strided arrays in device memory, as the fake libraries read and write them.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "symbolic/dtype.h"
#include "tests/cuda_double/memory.h"

namespace sirocco::cuda_double {

// No size is 0, and no stride negative. Values are listed in row-major order.
struct DeviceArray {
  uint64_t address = 0;
  DType dtype = DType::kF32;
  std::array<int64_t, 4> shape = {1, 1, 1, 1};
  std::array<int64_t, 4> strides = {};

  static DeviceArray OfBytes(const void* start, int64_t bytes);

  // From the first element's start to the last one's end.
  uint64_t SpanBytes() const;
  bool Overlaps(const DeviceArray& other) const;
  absl::StatusOr<std::vector<double>> Read(const Memory& memory,
                                           int device) const;
  absl::Status Write(const Memory& memory, int device,
                     absl::Span<const double> values) const;
  // What a library does to its workspace.
  absl::Status Clobber(const Memory& memory, int device) const;
};

}  // namespace sirocco::cuda_double
