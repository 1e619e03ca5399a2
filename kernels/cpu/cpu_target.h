// The CPU as the compiler and the runtime see it: what fuses, and which
// schedule serves a kernel.
#pragma once

#include "compiler/target.h"
#include "kernels/cpu/cpu_kernel.h"

namespace sirocco {

class CpuTarget final : public Target {
 public:
  explicit CpuTarget(const CpuMachine& machine) : machine_(machine) {}

  const CpuMachine& machine() const { return machine_; }
  bool Accepts(const Kernel& fused) const override;
  int PanelWidth(const Kernel& matmul) const override;

 private:
  CpuMachine machine_;
};

// Calls the scheduler for the kernel's kind.
CpuScheduler ScheduleCpu;

}  // namespace sirocco
