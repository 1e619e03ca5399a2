// What the C interface's handles hold, and its conversions.
#pragma once

#include <array>
#include <exception>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "runtime/program.h"
#include "sirocco/c_api.h"
#include "symbolic/builder.h"

namespace sirocco::c_api {

// The threads of hosts that bring none, started on first use.
class DefaultThreads {
 public:
  ParallelFor& Get();

 private:
  std::once_flag started_;
  std::unique_ptr<ParallelFor> pool_;
};

// Null for an OK status.
sirocco_status* Export(const absl::Status& status);
// Takes ownership of `status`, which may be null.
absl::Status Import(sirocco_status* status);
sirocco_status* OutOfMemory() noexcept;

// Runs `body`, which gives an absl::Status, so that no exception leaves.
template <typename Body>
sirocco_status* Guarded(Body body) noexcept {
  try {
    const absl::Status status = body();
    return status.ok() ? nullptr : Export(status);
  } catch (const std::bad_alloc&) {
    return OutOfMemory();
  } catch (const std::exception& error) {
    return sirocco_status_new(SIROCCO_INTERNAL, error.what());
  } catch (...) {
    return sirocco_status_new(SIROCCO_INTERNAL, "unknown C++ exception");
  }
}

// In the order of DType.
inline constexpr std::array<DLDataType, 10> kDTypes = {{
    {kDLBool, 8, 1},
    {kDLUInt, 8, 1},
    {kDLInt, 8, 1},
    {kDLInt, 16, 1},
    {kDLInt, 32, 1},
    {kDLInt, 64, 1},
    {kDLFloat, 16, 1},
    {kDLBfloat, 16, 1},
    {kDLFloat, 32, 1},
    {kDLFloat, 64, 1},
}};

// These two are inline, since they run for every argument of every call.
inline std::optional<DType> FindDType(DLDataType dtype) {
  if (dtype.lanes != 1) return std::nullopt;
  for (int i = kDTypes.size() - 1; i >= 0; --i) {
    if (kDTypes[i].code == dtype.code && kDTypes[i].bits == dtype.bits) {
      return static_cast<DType>(i);
    }
  }
  return std::nullopt;
}

inline std::optional<DeviceId> FindDevice(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) {
    return DeviceId{};
  }
  if (device.device_type == kDLCUDA && device.device_id >= 0) {
    return DeviceId{DeviceId::kCuda, device.device_id};
  }
  return std::nullopt;
}

// As above, with an error that says what is supported.
absl::StatusOr<DType> Import(DLDataType dtype);
absl::StatusOr<DeviceId> Import(DLDevice device);
DLDataType Export(DType dtype);
DLDevice Export(DeviceId device);

absl::StatusOr<Argument::List> Import(const sirocco_builder& builder,
                                      sirocco_argument_list list);

}  // namespace sirocco::c_api

struct sirocco_status {
  sirocco_code code;
  std::string message;
};

struct sirocco_runtime {
  sirocco::Runtime runtime;
  std::shared_ptr<sirocco::c_api::DefaultThreads> threads;
  bool disabled = false;
};

struct sirocco_builder {
  sirocco::Builder builder;
  std::vector<sirocco::Expr> sizes;  // By id - 1.
  absl::flat_hash_map<sirocco::Expr, int32_t> size_ids;
  std::vector<sirocco_tensor> results;  // Of the last call.
};

struct sirocco_program {
  std::unique_ptr<sirocco::Program> program;
  std::shared_ptr<sirocco::c_api::DefaultThreads> threads;
  // A graph gives only tensors, so integer outputs are worked out here. There
  // is an entry for each output, empty for a tensor.
  std::vector<std::optional<sirocco::Expr>> integer_outputs;
  std::optional<sirocco::Signature> signature;  // If any output is an integer.
};
