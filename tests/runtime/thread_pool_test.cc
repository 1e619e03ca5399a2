#include "runtime/thread_pool.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <thread>
#include <vector>

#include "tests/runtime/scratch.h"

namespace sirocco {
namespace {

// How often each index ran, in a job that waits for `together` workers.
std::vector<int> Visits(ThreadPool& pool, int together) {
  std::vector<int> visits(pool.thread_count());
  std::atomic<int> arrived = 0;
  pool.Run([&](int index) {
    ++arrived;
    SpinUntil([&] { return arrived >= together; });
    ++visits[index];
  });
  return visits;
}

TEST(ThreadPoolTest, GivesEachThreadItsOwnIndex) {
  ThreadPool pool(3);
  for (int run = 0; run < 20; ++run) {
    ASSERT_THAT(Visits(pool, 3), testing::ElementsAre(1, 1, 1));
  }
}

TEST(ThreadPoolTest, ServesConcurrentCallers) {
  ThreadPool pool(3);
  std::vector<std::jthread> callers;
  callers.reserve(4);
  for (int caller = 0; caller < 4; ++caller) {
    callers.emplace_back([&] {
      for (int run = 0; run < 500; ++run) {
        const std::vector<int> visits = Visits(pool, 1);
        ASSERT_EQ(visits[0], 1);
        ASSERT_THAT(visits, testing::Each(testing::Le(1)));
      }
    });
  }
}

TEST(ThreadPoolTest, RunsANestedJobOnItsCaller) {
  ThreadPool pool(2);
  pool.Run(
      [&](int) { EXPECT_THAT(Visits(pool, 1), testing::ElementsAre(1, 0)); });
}

TEST(ThreadPoolTest, WorksAndEndsInAForkedChild) {
  auto pool = std::make_unique<ThreadPool>(3);
  Visits(*pool, 3);
  const pid_t child = fork();
  if (child == 0) {
    const bool alone = Visits(*pool, 1) == std::vector{1, 0, 0};
    pool.reset();
    _exit(alone ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

class CpuQuotaTest : public testing::Test {
 protected:
  void Write(const std::string& path, const std::string& text) const {
    const std::filesystem::path file = root_ + path;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << text << "\n";
  }
  int Quota() const { return CpuQuota(root_); }

 private:
  const Scratch scratch_;
  const std::string root_ = scratch_ / "root";
};

TEST_F(CpuQuotaTest, TakesTheTightestOfTheGroupsAbove) {
  const int unlimited = Quota();
  Write("/proc/self/cgroup", "0::/pod/box");
  Write("/sys/fs/cgroup/pod/box/cpu.max", "max 100000");
  EXPECT_EQ(Quota(), unlimited);
  Write("/sys/fs/cgroup/pod/cpu.max", "150000 100000");
  EXPECT_EQ(Quota(), std::min(unlimited, 2));
  Write("/sys/fs/cgroup/cpu.max", "50000 100000");
  EXPECT_EQ(Quota(), 1);
}

TEST_F(CpuQuotaTest, ReadsVersionOneGroups) {
  const int unlimited = Quota();
  Write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  Write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(Quota(), unlimited);
  Write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000");
  EXPECT_EQ(Quota(), 1);
}

}  // namespace
}  // namespace sirocco
