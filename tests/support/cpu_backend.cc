#include "tests/support/cpu_backend.h"

#include <algorithm>

#include "runtime/cpu_device.h"
#include "runtime/thread_pool.h"
#include "tests/support/guarded_device.h"

namespace sirocco {
namespace {

class CpuBackend final : public TestBackend {
 public:
  CpuBackend(const CpuMachine& machine, int threads)
      : runtime_([machine](DeviceId device)
                     -> absl::StatusOr<std::shared_ptr<Device>> {
          if (device.kind == DeviceId::kCpu) {
            return WithGuardPages(MakeCpuDevice(machine));
          }
          return absl::InvalidArgumentError("the CPU backend has no " +
                                            device.ToString());
        }),
        threads_(threads) {}

  Runtime& runtime() override { return runtime_; }
  ParallelFor& threads() override { return threads_; }

 private:
  Runtime runtime_;
  ThreadPool threads_;
};

}  // namespace

std::unique_ptr<TestBackend> MakeCpuBackend(const CpuMachine& machine,
                                            int threads) {
  return std::make_unique<CpuBackend>(machine, threads);
}

std::vector<CpuMachine> TestMachines() {
  using Isa = CpuMachine::Isa;
  std::vector<CpuMachine> machines;
  for (Isa isa : {Isa::kGeneric, Isa::kAvx2, Isa::kAvx512}) {
    machines.push_back(CpuMachine::For(isa));
    machines.back().isa = std::min(isa, CpuMachine::Detect().isa);
  }
  return machines;
}

}  // namespace sirocco
