// Holds every CPU kernel that a test runs to the bounds of its buffers.
//
// Before a segment runs, it is rehearsed on copies of its buffers and on
// scratch that each lie against a guard page: at the front and then at the
// back, as planned for one thread and then for the host's. A stray access is a
// crash.
//
// An input's back touches its guard. The rest is aligned to 64 bytes, as
// kernels are promised, so there a read of up to 63 bytes more passes, and
// cannot fault anywhere else either. A write to those bytes fails the call with
// DataLoss.
#pragma once

#include <memory>
#include <vector>

#include "runtime/cpu_device_segment.h"
#include "runtime/device.h"
#include "tests/support/test_host.h"

namespace sirocco {

struct GuardedKernel : CpuDeviceKernel {
  std::vector<Kernel::Buffer> buffers;
};

// Each launch has a GuardedKernel. Only the host knows how far an input reaches
// below its pointer, so nothing is run from a launch with one that is not its.
absl::Status RehearseGuarded(absl::Span<const Launch> launches,
                             absl::Span<void* const> pointers, TestHost& host);

// The device `cpu`, with a rehearsal in each call that a TestHost makes.
std::shared_ptr<Device> WithGuardPages(std::shared_ptr<Device> cpu);

}  // namespace sirocco
