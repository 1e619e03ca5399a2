// Makes a schedule out of variants, each of which serves a class of sizes under
// some assumptions.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "kernels/cuda/assumptions.h"
#include "kernels/cuda/cuda_kernel.h"
#include "kernels/cuda/loop_function.h"

namespace sirocco {

// The counts of a kernel's outer and inner points. A variant is tuned for the
// typical ones, and must be right for any outer count, and for any inner count
// from 1 to `max_inner`, or for 0 if that is 0.
struct SizeClass {
  static constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();
  int64_t outer = 1;
  int64_t inner = 1;
  int64_t max_inner = 1;
};

struct CudaVariant {
  // Part of its functions' names. Variants with one label are the same.
  std::string label;
  std::shared_ptr<const Kernel> kernel;
  int threads = 0;
  int resident_blocks = 1;  // As in CudaFunctionBuilder::Options.
  int phases = 1;           // Functions.
  int parameter_count = 0;
  // What LoopFunction::Split may divide by, beside the kernel's extents.
  std::vector<Expr> divisors;
  std::function<void(LoopFunction&, int phase)> emit;
  // Gives a grid per phase, of which it sets the blocks and parameters.
  std::function<CudaLaunchPlan(absl::Span<const int64_t> symbols)> plan;
};

using VariantChooser = std::function<CudaVariant(const SizeClass&)>;
// Studies a kernel, and adds to `assumptions` what all its variants rely on.
using CudaStrategy = VariantChooser(const std::shared_ptr<const Kernel>& kernel,
                                    const CudaMachine& machine,
                                    CudaAssumptions& assumptions);

// Only the variants for sizes near the hints are compiled up front.
CudaSchedule ScheduleVariants(const Kernel& kernel, const CudaMachine& machine,
                              const std::string& name, CudaStrategy& strategy);

// The value of a size of a kernel that is being launched.
inline int64_t SizeAt(const Expr& size, absl::Span<const int64_t> symbols) {
  return size.Evaluate(symbols).value_or(0);
}

}  // namespace sirocco
