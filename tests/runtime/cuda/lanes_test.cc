#include "runtime/cuda/lanes.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bitset>
#include <random>

namespace sirocco {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAre;
using Accesses = std::vector<Launch::Access>;

TEST(CudaLanesTest, SiblingsRunSideBySideAndThenJoin) {
  CudaLanes lanes;
  lanes.Add({{0, true}}, false);
  for (int sibling = 1; sibling <= 3; ++sibling) {
    const auto place = lanes.Add({{0, false}, {sibling, true}}, false);
    EXPECT_EQ(place.lane, sibling - 1);
    EXPECT_THAT(place.follows, ElementsAre(0));
  }
  EXPECT_THAT(
      lanes.Add({{1, false}, {2, false}, {3, false}, {4, true}}, false).follows,
      UnorderedElementsAre(1, 2, 3));
  EXPECT_THAT(lanes.Add({{4, false}, {0, true}}, false).follows,
              ElementsAre(4));
}

bool Conflict(const Accesses& a, const Accesses& b) {
  for (const auto& x : a) {
    for (const auto& y : b) {
      if (x.memory == y.memory && (x.writes || y.writes)) return true;
    }
  }
  return a.empty() || b.empty();
}

TEST(CudaLanesTest, LaunchesThatConflictOrShareALaneStayInOrder) {
  constexpr int kLaunches = 500;
  std::mt19937 random(1);
  CudaLanes lanes;
  std::vector<Accesses> accesses(kLaunches);
  std::vector<int> lane(kLaunches);
  std::vector<std::bitset<kLaunches>> after(kLaunches);
  for (int i = 0; i < kLaunches; ++i) {
    while (random() % 40 != 0 && accesses[i].size() < 3) {
      accesses[i].push_back(
          {static_cast<int>(random() % 24), random() % 3 == 0});
    }
    const auto place = lanes.Add(accesses[i], random() % 10 == 0);
    lane[i] = place.lane;
    for (const int earlier : place.follows)
      (after[i] |= after[earlier]).set(earlier);
    for (int j = 0; j < i; ++j) {
      if (lane[j] == lane[i] || Conflict(accesses[i], accesses[j])) {
        ASSERT_TRUE(after[i][j]) << i << " may pass " << j;
      }
    }
  }
}

}  // namespace
}  // namespace sirocco
