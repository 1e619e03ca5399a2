#include "tests/support/guarded_device.h"

#include <gtest/gtest.h>

#include <array>
#include <csignal>
#include <vector>

#include "tests/support/cpu_backend.h"

namespace sirocco {
namespace {

enum Place : uint8_t { kInput, kIntermediate, kSharedScratch, kThreadScratch };

constexpr int64_t kBytes = 100;         // Of each place.
constexpr int64_t kAlignedBytes = 128;  // What can be read of an aligned one.

// The parameters are the place, the byte, and whether to write it.
void Touch(const CpuTaskArguments* arguments, int64_t /*task*/) {
  const std::array<void*, 4> places = {
      arguments->buffers[0], arguments->buffers[1], arguments->shared_scratch,
      arguments->thread_scratch};
  const int64_t* parameters = arguments->parameters;
  volatile char* byte =
      static_cast<char*>(places[parameters[0]]) + parameters[1];
  const char value = *byte;
  if (parameters[2] != 0) *byte = static_cast<char>(value + 1);
}

absl::Status Rehearse(Place place, int64_t byte, bool writes = false) {
  const auto kernel = std::make_shared<GuardedKernel>();
  kernel->functions = {Touch};
  kernel->schedule.plan = [=](absl::Span<const int64_t>, int) {
    return CpuLaunchPlan{.phases = {{.parameters = {place, byte, writes}}},
                         .shared_scratch_bytes = kBytes,
                         .thread_scratch_bytes = kBytes};
  };
  kernel->buffers = {{.dtype = DType::kU8, .size = kBytes, .is_input = true},
                     {.dtype = DType::kU8, .size = kBytes}};
  const auto backend = MakeCpuBackend(CpuMachine::Detect(), 1);
  TestHost host(*backend);
  std::vector<std::byte> memory(kBytes);
  return RehearseGuarded({Launch{kernel, {0, 1}}},
                         {host.Upload({}, memory)->data, memory.data()}, host);
}

// A sanitizer would turn the signal into an exit.
void RehearseUnhandled(Place place, int64_t byte) {
  std::signal(SIGSEGV, SIG_DFL);
  Rehearse(place, byte).IgnoreError();
}

using GuardedDeviceDeathTest = testing::TestWithParam<Place>;

TEST_P(GuardedDeviceDeathTest, AllowsEveryByteAndStopsAReadOnEitherSide) {
  const Place place = GetParam();
  EXPECT_EQ(Rehearse(place, 0, /*writes=*/true), absl::OkStatus());
  EXPECT_EQ(Rehearse(place, kBytes - 1, /*writes=*/true), absl::OkStatus());
  for (const int64_t byte :
       {int64_t{-1}, place == kInput ? kBytes : kAlignedBytes}) {
    EXPECT_EXIT(RehearseUnhandled(place, byte),
                testing::KilledBySignal(SIGSEGV), "");
  }
}

INSTANTIATE_TEST_SUITE_P(Places, GuardedDeviceDeathTest,
                         testing::Values(kInput, kIntermediate, kSharedScratch,
                                         kThreadScratch));

TEST(GuardedDeviceTest, FindsAWriteShortOfTheGuardPage) {
  for (const Place place : {kIntermediate, kSharedScratch, kThreadScratch}) {
    EXPECT_TRUE(absl::IsDataLoss(Rehearse(place, kBytes, /*writes=*/true)));
  }
}

}  // namespace
}  // namespace sirocco
