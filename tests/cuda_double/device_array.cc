#include "tests/cuda_double/device_array.h"

#include "absl/functional/function_ref.h"
#include "symbolic/status.h"

namespace sirocco::cuda_double {
namespace {

absl::Status ForEachElement(const DeviceArray& array, const Memory& memory,
                            int device,
                            absl::FunctionRef<void(std::byte*)> visit) {
  SIROCCO_ASSIGN_OR_RETURN(
      std::byte * data, memory.Reach(device, array.address, array.SpanBytes()));
  const int bytes = ByteSize(array.dtype);
  const auto& [shape, strides] = std::tie(array.shape, array.strides);
  for (int64_t i = 0; i < shape[0] * shape[1]; ++i) {
    const int64_t matrix =
        i / shape[1] * strides[0] + i % shape[1] * strides[1];
    for (int64_t row = 0; row < shape[2]; ++row) {
      for (int64_t column = 0; column < shape[3]; ++column) {
        visit(data + (matrix + row * strides[2] + column * strides[3]) * bytes);
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

DeviceArray DeviceArray::OfBytes(const void* start, int64_t bytes) {
  return {reinterpret_cast<uint64_t>(start),
          DType::kU8,
          {1, 1, 1, bytes},
          {0, 0, 0, 1}};
}

uint64_t DeviceArray::SpanBytes() const {
  int64_t last = 0;
  for (size_t i = 0; i < shape.size(); ++i) last += (shape[i] - 1) * strides[i];
  return (last + 1) * ByteSize(dtype);
}

bool DeviceArray::Overlaps(const DeviceArray& other) const {
  return address < other.address + other.SpanBytes() &&
         other.address < address + SpanBytes();
}

absl::StatusOr<std::vector<double>> DeviceArray::Read(const Memory& memory,
                                                      int device) const {
  std::vector<double> values;
  SIROCCO_RETURN_IF_ERROR(
      ForEachElement(*this, memory, device, [&](const std::byte* element) {
        values.push_back(Scalar::Load(element, dtype).ToDouble());
      }));
  return values;
}

absl::Status DeviceArray::Write(const Memory& memory, int device,
                                absl::Span<const double> values) const {
  const double* next = values.data();
  return ForEachElement(*this, memory, device, [&](std::byte* element) {
    Scalar::FromDouble(*next++, dtype).Store(element);
  });
}

absl::Status DeviceArray::Clobber(const Memory& memory, int device) const {
  SIROCCO_ASSIGN_OR_RETURN(std::byte * data,
                           memory.Reach(device, address, SpanBytes()));
  FillWithGarbage(data, SpanBytes());
  return absl::OkStatus();
}

}  // namespace sirocco::cuda_double
