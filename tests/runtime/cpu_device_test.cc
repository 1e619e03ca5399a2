#include "runtime/cpu_device.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/cpu_device_segment.h"
#include "runtime/thread_pool.h"
#include "symbolic/status.h"
#include "tests/support/idle_host.h"

namespace sirocco {
namespace {

using testing::Each;

constexpr int64_t kTasks = 101;
constexpr int64_t kSmall = 10;  // Cycles.
constexpr int64_t kLarge = 1000000;
constexpr int64_t kNoFault = kTasks;

// Adds one to the mirrored element of buffer 0, by way of its thread's scratch,
// and writes that to buffer 1. Tasks from parameter 0 on fault.
void Step(const CpuTaskArguments* arguments, int64_t task) {
  auto* scratch = static_cast<volatile int64_t*>(arguments->thread_scratch);
  *scratch = static_cast<int64_t*>(arguments->buffers[0])[kTasks - 1 - task];
  for (int i = 0; i < 100; ++i) *scratch = *scratch + (i == 50 ? 1 : 0);
  static_cast<int64_t*>(arguments->buffers[1])[task] = *scratch;
  if (task < arguments->parameters[0]) return;
  arguments->fault[0] = 8;
  arguments->fault[1] = task;
}

// Launch i reads buffer i and writes the next.
Launch StepLaunch(int index, int64_t cycles, int64_t first_fault = kNoFault) {
  auto kernel = std::make_shared<CpuDeviceKernel>();
  kernel->functions = {Step};
  kernel->schedule.plan = [=](absl::Span<const int64_t>, int) {
    return CpuLaunchPlan{.phases = {{0, kTasks, {first_fault}, cycles}},
                         .thread_scratch_bytes = sizeof(int64_t)};
  };
  return {kernel, {index, index + 1}, {}, [=](int fault, int64_t culprit) {
            return absl::OutOfRangeError(absl::StrCat(
                "launch ", index, " fault ", fault, " at ", culprit));
          }};
}

// Runs only the listed workers, one after another.
class ScriptedThreads final : public ParallelFor {
 public:
  explicit ScriptedThreads(std::vector<int> workers, int count = 4)
      : workers_(std::move(workers)), count_(count) {}
  int thread_count() const override { return count_; }
  void Run(absl::FunctionRef<void(int)> worker) override {
    ++entries_;
    for (const int index : workers_) worker(index);
  }
  int entries() const { return entries_; }

 private:
  std::vector<int> workers_;
  int count_;
  int entries_ = 0;
};

class CpuDeviceTest : public testing::Test {
 protected:
  using Buffers = std::vector<std::vector<int64_t>>;

  void Prepare(std::vector<Launch> launches) {
    launches_ = launches.size();
    segment_ = *device_->Prepare(std::move(launches), {});
  }
  void PrepareSteps(const std::vector<int64_t>& cycles) {
    std::vector<Launch> launches;
    launches.reserve(cycles.size());
    for (const int64_t each : cycles) {
      launches.push_back(StepLaunch(launches.size(), each));
    }
    Prepare(std::move(launches));
  }

  absl::Status Run(ParallelFor& threads, Buffers& buffers) const {
    buffers.assign(launches_ + 1, std::vector<int64_t>(kTasks));
    std::vector<void*> pointers;
    for (std::vector<int64_t>& buffer : buffers)
      pointers.push_back(buffer.data());
    IdleHost host(threads);
    SIROCCO_ASSIGN_OR_RETURN(auto call, device_->Begin(host, 0));
    return call->Run(*segment_, pointers);
  }
  void ExpectAllStepsRun(ParallelFor& threads) const {
    Buffers buffers;
    ASSERT_EQ(Run(threads, buffers), absl::OkStatus());
    ASSERT_THAT(buffers.back(), Each(launches_));
  }

  Device& device() const { return *device_; }

 private:
  std::shared_ptr<Device> device_ = MakeCpuDevice(CpuMachine::Detect());
  std::unique_ptr<Segment> segment_;
  int launches_ = 0;
};

TEST_F(CpuDeviceTest, RunsSmallSegmentsWithoutTheThreads) {
  PrepareSteps({kSmall, kSmall});
  ScriptedThreads threads({0});
  ExpectAllStepsRun(threads);
  EXPECT_EQ(threads.entries(), 0);
}

TEST_F(CpuDeviceTest, EntersTheThreadsOnceForLongWorkEvenIfThereIsOne) {
  PrepareSteps({kLarge, kSmall, kLarge});
  for (const int count : {1, 4}) {
    ScriptedThreads threads({0}, count);
    ExpectAllStepsRun(threads);
    EXPECT_EQ(threads.entries(), 1);
  }
}

TEST_F(CpuDeviceTest, FinishesWhenWorkersAreLateOrAbsent) {
  PrepareSteps({kSmall, kLarge, 9000, kSmall, kSmall, kLarge});
  for (const std::vector<int>& workers :
       {std::vector{0}, std::vector{3}, std::vector{2, 0, 3, 1}}) {
    ScriptedThreads threads(workers);
    ExpectAllStepsRun(threads);
  }
}

TEST_F(CpuDeviceTest, OrdersPhasesForConcurrentCallers) {
  PrepareSteps({kLarge, kLarge, kSmall, 9000, kLarge, kSmall, kLarge});
  std::vector<std::jthread> callers;
  for (const int count : {2, 3, 3}) {
    callers.emplace_back([this, count] {
      ThreadPool threads(count);
      for (int run = 0; run < 100; ++run) ExpectAllStepsRun(threads);
    });
  }
}

TEST_F(CpuDeviceTest, ReportsTheFirstFaultAndRunsNothingAfterIt) {
  ThreadPool threads(3);
  for (const int64_t cycles : {kSmall, kLarge}) {
    Prepare({StepLaunch(0, kLarge), StepLaunch(1, cycles, 17),
             StepLaunch(2, cycles)});
    for (int run = 0; run < 20; ++run) {
      Buffers buffers;
      ASSERT_EQ(Run(threads, buffers),
                absl::OutOfRangeError("launch 1 fault 7 at 17"));
      ASSERT_THAT(buffers.back(), Each(0));
    }
  }
}

TEST_F(CpuDeviceTest, ReusesIdleArenasUntilTrimmed) {
  ThreadPool threads(1);
  IdleHost host(threads);
  auto first = *device().Begin(host, 5000);
  auto second = *device().Begin(host, 5000);
  auto* const arena = static_cast<char*>(first->arena());
  EXPECT_NE(second->arena(), arena);
  arena[100] = 42;
  first.reset();

  first = *device().Begin(host, 4000);
  ASSERT_EQ(first->arena(), arena);
  EXPECT_EQ(arena[100], 42);
  const auto mapped = [&] { return msync(arena, 1, MS_ASYNC) == 0; };
  device().Trim();
  EXPECT_TRUE(mapped());
  first.reset();
  device().Trim();
  EXPECT_FALSE(mapped());
}

TEST_F(CpuDeviceTest, ReportsRunningOutOfMemory) {
  ThreadPool threads(1);
  IdleHost host(threads);
  for (const int64_t bytes : {int64_t{1} << 55, INT64_MAX}) {
    const absl::Status status = device().Begin(host, bytes).status();
    EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
    EXPECT_THAT(std::string(status.message()),
                testing::HasSubstr(absl::StrCat(bytes)));
  }
  EXPECT_TRUE(device().Begin(host, 1 << 22).ok());
}

}  // namespace
}  // namespace sirocco
