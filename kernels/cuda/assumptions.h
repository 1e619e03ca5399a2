// What a GPU function takes for granted in order to be fast: aligned memory,
// sizes that divide evenly, and 32-bit indices. A schedule collects these when
// compiling, and its plan checks them at each launch.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/types/span.h"
#include "compiler/kernel.h"
#include "kernels/cuda/cuda_kernel.h"

namespace sirocco {

inline constexpr int kWarpSize = 32;
inline constexpr int kWidestAccessBytes = 16;
inline constexpr int64_t kMaxBlocksX = (int64_t{1} << 31) - 1;

constexpr int64_t DivideRoundingUp(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}

std::vector<int64_t> SymbolHints(const Kernel& kernel);

// Whether every symbol, buffer size, count of outer or inner points, address
// and part of an address fits an i32, with 2^26 to spare for padded tiles.
bool FitsInt32(const Kernel& kernel, absl::Span<const int64_t> symbols);

// Nothing is ever assumed that is false at the symbols' hints. Divisors and
// lanes are powers of two.
class CudaAssumptions {
 public:
  // What may be assumed. Each includes those before it.
  enum class Reach : uint8_t { kNothing, kUsualMemory, kEvenSizes };

  // Starts by assuming nothing, so it holds for every launch.
  explicit CudaAssumptions(std::shared_ptr<const Kernel> kernel,
                           Reach reach = Reach::kEvenSizes);

  void AssumeInt32Indices();
  // Returns whether `size`, an expression of symbols, is now known to be a
  // multiple of `divisor`.
  bool AssumeMultiple(const Expr& size, int64_t divisor);
  // The schedule's own promise: wherever it accesses several lanes at once,
  // along whichever axis, the position on `axis` is a multiple of `step`.
  void PromiseAxisStep(int axis, int step);
  // For a schedule whose stages run along different axes, and so each need a
  // copy with promises of their own. What was assumed of launches stays.
  void WithdrawPromises();
  // Assumes what aligns a run of `lanes` elements from `address` as widely as
  // it can be, and returns RunAlignment. Promise the axis steps first.
  int AssumeAlignedRun(int buffer, const Expr& address, int lanes);
  // Promises that runs along `axis` start at multiples of `lanes`, and assumes
  // alignment for each load and store whose stride along it is 1.
  void AssumeAlignedRunsAlong(int axis, int lanes);

  DType index_type() const { return index_type_; }
  // The greatest power of two, up to 2^30, that is known to divide `expr`.
  int64_t KnownDivisor(const Expr& expr) const;
  // As KernelFrame::run_alignment: from the element size up to 16 bytes.
  int RunAlignment(int buffer, const Expr& address, int lanes) const;
  // Whether a launch may fail to meet them for its sizes' remainders alone.
  bool constrains_sizes() const;

  bool HoldFor(const CudaLaunchFacts& facts) const;

 private:
  struct Multiple {
    Expr expr;  // Of symbols alone, or one axis.
    int64_t divisor;
  };
  int64_t StatedDivisor(const Expr& expr) const;
  int64_t DivisorOfAtom(const AtomRef& atom) const;
  int64_t DivisorOfTerms(const Expr& expr) const;

  std::shared_ptr<const Kernel> kernel_;
  Reach reach_;
  DType index_type_ = DType::kI64;
  uint64_t aligned_inputs_ = 0;
  std::vector<Multiple> multiples_;
};

}  // namespace sirocco
