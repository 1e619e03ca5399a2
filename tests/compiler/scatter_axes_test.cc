#include "compiler/scatter_axes.h"

#include <gtest/gtest.h>

#include "absl/strings/substitute.h"
#include "compiler/text.h"

namespace sirocco {
namespace {

// Of a scatter of [4, 5] points to `address` + `step` * (an index below 10).
int Apart(absl::string_view address, int step, absl::string_view index = "v7") {
  const absl::StatusOr<Plan> plan =
      ParsePlan(absl::Substitute(R"(plan {
  b0: f32[1000] input 0
  b1: i64[5] input 1
  fault 0: OUT_OF_RANGE "bad index" limit 10
  scatter outer[4,5] inner[] {
    v0: i64 = 0
    v1: i64 = 10
    v2: i64 = b1[i1]
    v3: bool = ge(v2, v0)
    v4: bool = lt(v2, v1)
    v5: bool = and(v3, v4)
    v6: bool = check 0(v5, v2)
    v7: i64 = where(v6, v2, v0)
    v8: i64 = $1
    v9: i64 = mul($2, v8)
    v10: i64 = index($0)
    v11: i64 = add(v9, v10)
    v12: f32 = 1.0
    b0[0, v11] += v12 if v6
  }
  return b0
})",
                                 address, step, index));
  EXPECT_EQ(plan.status(), absl::OkStatus());
  return plan.ok() ? AxisApart(plan->steps[0].kernel) : -2;
}

TEST(AxisApartTest, NeedsAStridePastEveryIndex) {
  EXPECT_EQ(Apart("10*i0", 1), 0);
  EXPECT_EQ(Apart("10*i0 + 7", 1), 0);
  EXPECT_EQ(Apart("9*i0", 1), -1);
  EXPECT_EQ(Apart("19*i0", 2), 0);
  EXPECT_EQ(Apart("18*i0", 2), -1);
}

TEST(AxisApartTest, CountsTheOtherAxes) {
  EXPECT_EQ(Apart("i0 + 40*i1", 4), 1);
  EXPECT_EQ(Apart("i0 + 39*i1", 4), -1);
  EXPECT_EQ(Apart("10*i0 + 10*i1", 1), -1);
  EXPECT_EQ(Apart("10*(i0 // 2)", 1), -1);
}

TEST(AxisApartTest, KnowsNothingOfAnUncheckedIndex) {
  EXPECT_EQ(Apart("10*i0", 1, "v2"), -1);
}

}  // namespace
}  // namespace sirocco
