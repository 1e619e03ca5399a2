// SIROCCO_TEST_SEEDS=first,count runs other graphs than the usual ones.
#include "tests/support/random_graph.h"

#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>

#include "tests/support/cpu_backend.h"
#include "tests/support/cuda_backend.h"

namespace sirocco {
namespace {

constexpr int kShards = 6;

void CheckShard(TestBackend& backend, DeviceId device, int shard, int count) {
  int first = 0;
  if (const char* seeds = std::getenv("SIROCCO_TEST_SEEDS")) {
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion)
    ASSERT_EQ(std::sscanf(seeds, "%d,%d", &first, &count), 2);
  }
  for (int seed = first; seed < first + count; ++seed) {
    if (seed / 2 % kShards != shard) continue;
    const absl::StatusOr<RandomGraph> random = MakeRandomGraph(seed, device);
    ASSERT_TRUE(random.ok()) << "seed " << seed << ": " << random.status();
    const absl::Status status =
        CheckGraph(backend, random->graph, random->options);
    EXPECT_TRUE(status.ok()) << "seed " << seed << ": " << status << "\n"
                             << ToString(random->graph);
  }
}

using RandomGraphTest = testing::TestWithParam<int>;

TEST_P(RandomGraphTest, MatchesTheInterpreter) {
  const std::vector<CpuMachine> machines = TestMachines();
  const int shard = GetParam();
  const auto backend =
      MakeCpuBackend(machines[shard % machines.size()], shard < 3 ? 1 : 3);
  CheckShard(*backend, DeviceId(), shard, 600);
}

INSTANTIATE_TEST_SUITE_P(Shards, RandomGraphTest, testing::Range(0, kShards));

using CudaRandomGraphTest = testing::TestWithParam<int>;

TEST_P(CudaRandomGraphTest, MatchesTheInterpreter) {
  CheckShard(*MakeCudaBackend(), {DeviceId::kCuda, 0}, GetParam(), 120);
}

INSTANTIATE_TEST_SUITE_P(Shards, CudaRandomGraphTest,
                         testing::Range(0, kShards));

}  // namespace
}  // namespace sirocco
