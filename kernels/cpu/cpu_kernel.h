// What a CPU schedule produces, and what the runtime launches.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/kernel.h"
#include "kernels/body_emitter.h"
#include "kernels/code_builder.h"
#include "kernels/math.h"

namespace sirocco {

struct CpuMachine {
  enum class Isa : uint8_t { kGeneric, kAvx2, kAvx512 };

  // The best that this machine has, with its cache sizes.
  static CpuMachine Detect();
  static CpuMachine For(Isa isa);

  // What LLVM may emit.
  Isa isa = Isa::kGeneric;
  // What schedules aim for. A test may set them wider than `isa`, to run the
  // AVX-512 schedules on a machine without it.
  int vector_bytes = 16;
  int vector_registers = 16;
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 512 << 10;
  // Whether tiles multiply bf16 values two at a time. Below AVX-512, which only
  // a test asks for, the instruction is emulated.
  bool bf16_pairs = false;

  int Lanes(DType dtype) const { return vector_bytes / ByteSize(dtype); }
  MathTarget math() const;
};

// What generated code is given. Every field is 8 bytes.
struct CpuTaskArguments {
  void* const* buffers;
  const int64_t* symbols;
  const int64_t* parameters;  // CpuPhase::parameters
  void* shared_scratch;       // Kept across a launch's phases.
  void* thread_scratch;       // Kept only during one task.
  // A failed check sets [0] to its number plus 1, and [1] to the culprit.
  int64_t* fault;
};
using CpuFunction = void (*)(const CpuTaskArguments* arguments, int64_t task);

// Tasks that may run in any order, on any threads. A launch's phases run one
// after another.
struct CpuPhase {
  int function = 0;  // Into CpuSchedule::functions.
  int64_t tasks = 1;
  std::vector<int64_t> parameters;
  int64_t cycles = 0;  // A rough total, to decide whether threads will pay.
};

// Scratch is aligned to 64 bytes, and starts with arbitrary contents.
struct CpuLaunchPlan {
  std::vector<CpuPhase> phases;
  int64_t shared_scratch_bytes = 0;
  int64_t thread_scratch_bytes = 0;
};

struct CpuSchedule {
  std::vector<std::string> functions;
  // Picks functions and tiles for the sizes. It owns all that it needs.
  std::function<CpuLaunchPlan(absl::Span<const int64_t> symbols, int threads)>
      plan;
};

// Starts a CpuFunction in `module`, and unpacks its arguments.
class CpuFunctionBuilder {
 public:
  CpuFunctionBuilder(Module& module, const std::string& name,
                     const Kernel& kernel, const CpuMachine& machine);

  CodeBuilder& code() { return code_; }
  const KernelFrame& frame() const { return frame_; }
  Value task();
  Value Parameter(int index);
  Value SharedScratch(DType dtype);
  Value ThreadScratch(DType dtype);

 private:
  CodeBuilder code_;
  KernelFrame frame_;
};

// Each adds its functions to `module`, under names that start with `name`.
using CpuScheduler = absl::StatusOr<CpuSchedule>(const Kernel& kernel,
                                                 const CpuMachine& machine,
                                                 const std::string& name,
                                                 Module& module);
CpuScheduler ScheduleCpuLoops, ScheduleCpuScan, ScheduleCpuScatter,
    ScheduleCpuMatmul, ScheduleCpuAttention;

}  // namespace sirocco
