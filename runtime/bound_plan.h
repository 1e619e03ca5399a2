// A plan with every size worked out, so that a call only binds pointers.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/plan.h"
#include "runtime/device.h"

namespace sirocco {

struct Label;

// A plan, its machine code and the devices that it runs on.
struct LoadedPlan {
  struct NamedDevice {
    DeviceId id;
    std::shared_ptr<Device> device;
  };
  // First, so that the devices outlive their code.
  std::vector<NamedDevice> devices;
  Plan plan;
  std::vector<std::shared_ptr<const DeviceKernel>> code;  // By step.
  std::vector<Lifetime> lifetimes;

  // A position in `devices`.
  int Find(DeviceId id) const;
};

struct BoundView {
  int buffer = -1;  // Or none, for an integer: the value is `offset`.
  DType dtype = DType::kF32;
  DeviceId device;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  int64_t offset = 0;

  // With no data or owner.
  TensorRef ToTensor() const {
    return {nullptr, dtype, device, shape, strides, nullptr, offset};
  }
};

// A segment of kernels, a host call or a transfer.
struct Stage {
  std::vector<BoundView> allocations;  // Made by the host beforehand.
  int device = 0;
  std::unique_ptr<Segment> segment;
  std::vector<int> launched_steps;  // Of the plan, for each launch.
  const Step* step = nullptr;       // Of a host call or transfer.
  std::vector<BoundView> operands;
  std::vector<BoundView> results;
  int64_t transfer_bytes = 0;
  std::vector<int>
      releases;  // The host's buffers that are not needed after it.
};

struct BoundPlan {
  // `skipped` marks the kernel steps to leave out, unless it is empty.
  static absl::StatusOr<std::unique_ptr<BoundPlan>> Make(
      const LoadedPlan& loaded, absl::Span<const int64_t> symbols,
      const std::vector<bool>& skipped = {});

  struct Place {
    int buffer;
    int device;
    int64_t byte_offset;
  };
  std::vector<Place> arena_places;
  std::vector<int64_t> arena_bytes;  // By device.
  std::vector<Stage> stages;
  std::vector<BoundView> outputs;

  // For profilers. The first call that is watched labels each step.
  std::vector<int64_t> symbols;
  mutable std::once_flag labelled;
  mutable std::vector<std::shared_ptr<const Label>> labels;
};

}  // namespace sirocco
