// Kernels built by hand, for what a graph cannot be relied on to produce or the
// interpreter to finish.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <vector>

#include "compiler/kernel_builder.h"
#include "kernels/cpu/loop_cost.h"
#include "kernels/cpu/loops.h"
#include "kernels/cpu/passes.h"
#include "runtime/cpu_device.h"
#include "runtime/thread_pool.h"
#include "symbolic/status.h"
#include "tests/support/cpu_backend.h"
#include "tests/support/idle_host.h"

namespace sirocco {
namespace {

using enum ScalarOp;
constexpr DType kF32 = DType::kF32;

// Every buffer has `dtype`, and is loaded and stored as the body says.
Kernel Finish(KernelBuilder builder, DType dtype, int buffers) {
  Kernel kernel = std::move(builder).Finish();
  kernel.buffers.assign(buffers, {.dtype = dtype, .is_input = true});
  for (const Node& node : kernel.nodes) {
    if (node.kind == Node::kLoad) kernel.buffers[node.buffer].loaded = true;
  }
  for (const Store& store : kernel.stores) {
    kernel.buffers[store.buffer].stored = true;
  }
  return kernel;
}

absl::Status RunKernel(const CpuMachine& machine, const Kernel& kernel,
                       const std::vector<void*>& pointers,
                       const std::vector<int64_t>& symbols = {}) {
  const std::shared_ptr<Device> device = MakeCpuDevice(machine);
  Launch launch = {.symbols = symbols,
                   .describe_fault = [](int, int64_t culprit) {
                     return absl::OutOfRangeError(std::to_string(culprit));
                   }};
  for (size_t i = 0; i < pointers.size(); ++i) launch.buffers.push_back(i);
  SIROCCO_ASSIGN_OR_RETURN(launch.kernel, device->Compile(kernel, "kernel"));
  SIROCCO_ASSIGN_OR_RETURN(auto segment, device->Prepare({launch}, {}));
  ThreadPool threads(3);
  IdleHost host(threads);
  SIROCCO_ASSIGN_OR_RETURN(auto call, device->Begin(host, 0));
  return call->Run(*segment, pointers);
}

// From buffer 0 to buffer 1, over rows or, with `by_column`, down columns.
Kernel Softmax(int64_t outer, int64_t inner, bool by_column = false) {
  KernelBuilder b(Kernel::kLoops, {outer}, {inner});
  const Expr address =
      by_column ? b.Axis(0) + b.Axis(1) * outer : b.Axis(0) * inner + b.Axis(1);
  const NodeId x = b.Load(0, kF32, address);
  const NodeId e = b.Compute(kExp, {b.Compute(kSub, {x, b.Reduce(kMax, x)})});
  b.AddStore({1, address, b.Compute(kDiv, {e, b.Reduce(kAdd, e)}), true});
  return Finish(std::move(b), kF32, 2);
}

// The sums of a [lines, width] tile that is read `repeats` times over. With
// `by_column` there is one per column, and otherwise one in all.
Kernel RepeatedSum(DType dtype, int64_t repeats, int64_t width,
                   bool by_column) {
  KernelBuilder b = by_column
                        ? KernelBuilder(Kernel::kLoops, {width}, {repeats})
                        : KernelBuilder(Kernel::kLoops, {}, {repeats, width});
  const NodeId x = b.Load(0, dtype, b.Axis(by_column ? 0 : 1));
  b.AddStore({1, by_column ? b.Axis(0) : Expr(0), b.Reduce(kAdd, x)});
  return Finish(std::move(b), dtype, 2);
}

template <typename T>
void ExpectAccurateSum(DType dtype, int64_t repeats, int64_t width,
                       bool by_column) {
  std::vector<T> values(width, T{0.1});
  std::vector<T> sums(by_column ? width : 1);
  ASSERT_EQ(RunKernel(CpuMachine::Detect(),
                      RepeatedSum(dtype, repeats, width, by_column),
                      {values.data(), sums.data()}),
            absl::OkStatus());
  const long double exact =
      static_cast<long double>(values[0]) * repeats * (by_column ? 1 : width);
  for (const T sum : sums) {
    ASSERT_LE(std::abs(sum - exact),
              3 * std::numeric_limits<T>::epsilon() * exact);
  }
}

TEST(CpuLoopsKernelTest, SumsOfABillionValuesStayAccurate) {
  ExpectAccurateSum<float>(kF32, 200000, 5000, false);
  ExpectAccurateSum<float>(kF32, 4000000, 32, true);
  ExpectAccurateSum<double>(DType::kF64, 20000, 5000, false);
  ExpectAccurateSum<double>(DType::kF64, 2000000, 16, true);
}

// x = 2x in place, and y = x - max(x) from the old x.
TEST(CpuLoopsKernelTest, LaterPassesSeeWhatAnInPlaceStoreReplaces) {
  constexpr int kSide = 37;
  for (const CpuMachine& machine : TestMachines()) {
    for (const bool by_column : {false, true}) {
      KernelBuilder b(Kernel::kLoops, {kSide}, {kSide});
      const Expr address = b.Axis(by_column) * kSide + b.Axis(!by_column);
      const NodeId old = b.Load(0, kF32, address);
      b.AddStore({0, address, b.Compute(kAdd, {old, old}), true});
      b.AddStore(
          {1, address, b.Compute(kSub, {old, b.Reduce(kMax, old)}), true});
      std::vector<float> x(kSide * kSide);
      std::vector<float> y(x.size());
      for (size_t i = 0; i < x.size(); ++i) x[i] = i;
      ASSERT_EQ(RunKernel(machine, Finish(std::move(b), kF32, 2),
                          {x.data(), y.data()}),
                absl::OkStatus());
      for (int i = 0; i < kSide * kSide; ++i) {
        ASSERT_EQ(x[i], 2 * i);
        ASSERT_EQ(y[i], by_column ? (i / kSide - (kSide - 1)) * kSide
                                  : i % kSide - (kSide - 1));
      }
    }
  }
}

TEST(CpuLoopsKernelTest, AnEmptyRowLoadsAndChecksNothing) {
  for (const int64_t hint : {1, 100}) {
    const Expr length = Expr::Symbol(0, {.hint = hint});
    KernelBuilder b(Kernel::kLoops, {9}, {length});
    b.kernel().symbols = {length};
    const NodeId scale = b.Load(0, kF32, b.Axis(0));
    const NodeId ok =
        b.Check(b.Compute(kIsNan, {scale}), b.Index(b.Axis(0) + 5), 0);
    const NodeId x = b.Load(0, kF32, b.Axis(0) * length + b.Axis(1));
    b.AddStore(
        {1, b.Axis(0), b.Reduce(kAdd, b.Compute(kWhere, {ok, x, scale}))});
    const Kernel kernel = Finish(std::move(b), kF32, 2);
    std::vector<float> sums(9, 1);
    ASSERT_EQ(
        RunKernel(CpuMachine::Detect(), kernel, {nullptr, sums.data()}, {0}),
        absl::OkStatus());
    EXPECT_THAT(sums, testing::Each(0));
    std::vector<float> values(9);
    EXPECT_EQ(RunKernel(CpuMachine::Detect(), kernel,
                        {values.data(), sums.data()}, {1}),
              absl::OutOfRangeError("5"));
  }
}

TEST(CpuLoopsKernelTest, SoftmaxComputesEachExponentialOnce) {
  const CpuMachine machine = CpuMachine::For(CpuMachine::Isa::kAvx2);
  const Kernel kernel = Softmax(64, 200);
  const Passes passes =
      Passes::Of(kernel, machine, ChooseVectorization(kernel, machine));
  std::vector<int> exponentials;
  exponentials.reserve(passes.inner.size());
  for (const LoopPass& pass : passes.inner) {
    exponentials.push_back(std::ranges::count_if(
        pass.nodes, [&](NodeId id) { return kernel.nodes[id].op == kExp; }));
  }
  EXPECT_THAT(exponentials, testing::ElementsAre(0, 1, 0));
  EXPECT_EQ(passes.kept_bytes, 4);
}

TEST(CpuLoopsKernelTest, VectorisesTheContiguousAxis) {
  const CpuMachine machine = CpuMachine::For(CpuMachine::Isa::kAvx2);
  EXPECT_EQ(ChooseVectorization(Softmax(64, 200), machine).axis, 1);
  EXPECT_EQ(ChooseVectorization(Softmax(64, 200, true), machine).axis, 0);
}

TEST(CpuLoopsKernelTest, SharesAFullReductionAmongThreads) {
  Module module("sum");
  const Kernel kernel = RepeatedSum(kF32, 1, 1000000, false);
  const absl::StatusOr<CpuSchedule> schedule =
      ScheduleCpuLoops(kernel, CpuMachine::Detect(), "sum", module);
  ASSERT_EQ(schedule.status(), absl::OkStatus());
  EXPECT_EQ(schedule->plan({}, 1).phases.size(), 1);
  const CpuLaunchPlan plan = schedule->plan({}, 4);
  ASSERT_EQ(plan.phases.size(), 2);
  EXPECT_GE(plan.phases[0].tasks, 4);
}

TEST(CpuLoopsKernelTest, TurnsDownLaterPassesThatWouldLose) {
  const auto accepts = [](const Kernel& kernel) {
    return CpuLoopsAccepts(kernel, CpuMachine::For(CpuMachine::Isa::kAvx2));
  };
  EXPECT_TRUE(accepts(Softmax(1, 1000)));
  EXPECT_TRUE(accepts(Softmax(64, 500000)));
  EXPECT_TRUE(accepts(Softmax(512, 100, true)));
  EXPECT_TRUE(accepts(RepeatedSum(kF32, 1, 100000000, false)));
  EXPECT_FALSE(accepts(Softmax(1, 500000)));
  EXPECT_FALSE(accepts(Softmax(64, 100000000)));
  EXPECT_FALSE(accepts(Softmax(512, 100000, true)));
}

}  // namespace
}  // namespace sirocco
