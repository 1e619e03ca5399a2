// A GPU's kernels in a profile.
#include <gmock/gmock.h>

#include <vector>

#include "runtime/profile/profile.h"
#include "symbolic/builder.h"
#include "tests/runtime/cuda/caller.h"

namespace sirocco {
namespace {

using testing::ElementsAre;
using testing::SizeIs;

using LaunchTimerTest = CudaRuntimeTest;

TEST_F(LaunchTimerTest, TimesEachLaunchOfAWarmProgram) {
  Builder b("sums");
  const Tensor x = Unwrap(b.AddInput("x", TypeOf("f32[2,2]", kCuda0)));
  const Tensor y = b("cumsum", {b("cumsum", {x, 1}), 0});
  const auto program =
      Unwrap(backend.runtime().Compile(Unwrap(std::move(b).Finish({y}))));
  const GpuTensor input = caller.Make(DType::kF32, {2, 2}, {1, 2, 3, 4});
  const auto call = [&] {
    EXPECT_THAT(caller.Read(Unwrap(caller.Run(*program, {input}))),
                ElementsAre(1, 3, 4, 10));
  };
  for (int i = 0; i < 3; ++i) call();
  Profile profile(backend.runtime());
  call();
  call();
  ASSERT_EQ(profile.Stop(), absl::OkStatus());
  call();

  const Records& records = *Unwrap(profile.records());
  std::vector<Record> launches;
  std::vector<Record> runs;
  for (const Record& record : records.list) {
    if (record.role == Record::kLaunch) launches.push_back(record);
    if (record.role == Record::kOnGpu) runs.push_back(record);
  }
  ASSERT_THAT(launches, SizeIs(4));
  ASSERT_THAT(runs, SizeIs(4));
  int64_t end = 0;
  for (size_t i = 0; i < runs.size(); ++i) {
    EXPECT_EQ(runs[i].label, launches[i].label);
    EXPECT_GE(runs[i].interval.start, end);
    end = runs[i].interval.end;
    EXPECT_GT(end, runs[i].interval.start);
  }
  EXPECT_THAT(ToTrace(records), testing::HasSubstr("cuda:0 stream"));
}

}  // namespace
}  // namespace sirocco
