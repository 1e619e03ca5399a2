// The CPU as a Device.
#pragma once

#include <memory>

#include "kernels/cpu/cpu_kernel.h"
#include "runtime/device.h"
#include "runtime/disk_cache.h"

namespace sirocco {

// The instructions of `machine.isa` must be this machine's, or fewer.
std::shared_ptr<Device> MakeCpuDevice(const CpuMachine& machine,
                                      const DiskCache& cache = {});

}  // namespace sirocco
