#include "kernels/cuda/assumptions.h"

#include <gtest/gtest.h>

#include <memory>
#include <vector>

#include "compiler/kernel_builder.h"
#include "kernels/cuda/loop_function.h"

namespace sirocco {
namespace {

// Copies s0 rows of s1 floats from an input whose rows are s2 apart.
std::shared_ptr<const Kernel> RowCopy(int64_t width, int64_t pitch) {
  const std::vector<Expr> s = {Expr::Symbol(0, {.hint = 4}),
                               Expr::Symbol(1, {.hint = width}),
                               Expr::Symbol(2, {.hint = pitch})};
  KernelBuilder b(Kernel::kLoops, {s[0], s[1]});
  b.kernel().symbols = s;
  b.kernel().buffers = {{.size = s[0] * s[2], .loaded = true, .is_input = true},
                        {.size = s[0] * s[1], .stored = true}};
  b.AddStore({1, b.Axis(0) * s[1] + b.Axis(1),
              b.Load(0, DType::kF32, b.Axis(0) * s[2] + b.Axis(1))});
  return std::make_shared<const Kernel>(std::move(b).Finish());
}

bool Hold(const CudaAssumptions& assumptions,
          const std::vector<int64_t>& symbols, uint64_t misaligned = 0) {
  return assumptions.HoldFor({symbols, misaligned});
}

TEST(CudaAssumptionsTest, AssumesWhatAlignsRunsAndChecksItAtLaunch) {
  const auto kernel = RowCopy(64, 70);
  const Expr& load = kernel->nodes[0].expr;
  CudaAssumptions assumptions(kernel);
  EXPECT_EQ(assumptions.RunAlignment(0, load, 4), 4);
  EXPECT_TRUE(Hold(assumptions, {3, 5, 7}, 1));

  assumptions.AssumeAlignedRunsAlong(1, 4);
  EXPECT_EQ(assumptions.RunAlignment(0, load, 4), 8);
  EXPECT_EQ(assumptions.RunAlignment(0, load + 1, 4), 4);
  EXPECT_EQ(assumptions.RunAlignment(1, kernel->stores[0].address, 4), 16);
  EXPECT_TRUE(Hold(assumptions, {3, 12, 14}));
  EXPECT_FALSE(Hold(assumptions, {3, 12, 14}, 1));
  EXPECT_FALSE(Hold(assumptions, {3, 10, 14}));
  EXPECT_FALSE(Hold(assumptions, {3, 12, 15}));
}

TEST(CudaAssumptionsTest, StaysWithinItsReach) {
  const auto kernel = RowCopy(64, 64);
  CudaAssumptions assumptions(kernel, CudaAssumptions::Reach::kUsualMemory);
  EXPECT_FALSE(assumptions.AssumeMultiple(kernel->extents[1], 4));
  EXPECT_TRUE(assumptions.AssumeMultiple(kernel->extents[1] * 12 + 8, 4));
  EXPECT_FALSE(assumptions.constrains_sizes());
}

TEST(CudaAssumptionsTest, NarrowIndicesNeedSmallAddressesAndCounts) {
  CudaAssumptions assumptions(RowCopy(64, 64));
  assumptions.AssumeInt32Indices();
  EXPECT_EQ(assumptions.index_type(), DType::kI32);
  EXPECT_TRUE(Hold(assumptions, {1 << 15, 1 << 15, 1 << 15}));
  EXPECT_FALSE(Hold(assumptions, {1 << 16, 1 << 15, 0}));
  EXPECT_FALSE(Hold(assumptions, {3, 1, 1 << 30}));
}

TEST(CudaAssumptionsTest, NarrowIndicesNeedSmallIntermediates) {
  KernelBuilder b(Kernel::kLoops, {1 << 20});
  b.kernel().buffers = {{.dtype = DType::kI64, .size = 1 << 20}};
  b.AddStore({0, b.Axis(0), b.Index(Mod(b.Axis(0) * b.Axis(0), 7))});
  EXPECT_FALSE(FitsInt32(std::move(b).Finish(), {}));
}

TEST(CudaReciprocalTest, DividesExactlyUpToTheLargestIndex) {
  constexpr int64_t kLargest = (int64_t{1} << 31) - 1;
  for (const int64_t divisor :
       std::vector<int64_t>{1, 2, 3, 7, 641, 65537, (1 << 30) + 1, kLargest}) {
    std::vector<int64_t> reciprocal;
    LoopFunction::AppendReciprocal(divisor, reciprocal);
    EXPECT_LT(reciprocal[0], int64_t{1} << 32);
    const int64_t last = kLargest / divisor * divisor;
    for (const int64_t n : {divisor - 1, divisor, last - 1, last, kLargest}) {
      EXPECT_EQ(n * reciprocal[0] >> reciprocal[1], n / divisor) << n;
    }
  }
}

}  // namespace
}  // namespace sirocco
