// The CPU as a TestBackend.
#pragma once

#include <memory>
#include <vector>

#include "kernels/cpu/cpu_kernel.h"
#include "tests/support/test_backend.h"

namespace sirocco {

std::unique_ptr<TestBackend> MakeCpuBackend(const CpuMachine& machine,
                                            int threads);

// Generic, AVX2 and AVX-512. One whose instructions this machine lacks keeps
// its width and register count, on the best instructions that there are.
std::vector<CpuMachine> TestMachines();

}  // namespace sirocco
