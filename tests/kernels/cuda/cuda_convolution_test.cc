#include <gtest/gtest.h>

#include <algorithm>

#include "tests/support/cuda_backend.h"
#include "tests/support/window_cases.h"

namespace sirocco {
namespace {

using CudaWindowTest = testing::TestWithParam<WindowCase>;

TEST_P(CudaWindowTest, MatchesTheInterpreter) {
  const WindowCase& test = GetParam();
  const auto backend = MakeCudaBackend();
  EXPECT_EQ(test.Check(*backend, kCuda0), absl::OkStatus());
  if (const CudaDouble* fake = backend->fake()) {
    EXPECT_EQ(fake->counters().convolutions_run,
              test.library_calls * std::max<int>(test.sizes.size(), 1));
  }
}

INSTANTIATE_TEST_SUITE_P(Cases, CudaWindowTest,
                         testing::ValuesIn(WindowCases()),
                         testing::PrintToStringParamName());

TEST(CudaConvolutionTest, GeneratedKernelsServeWhenCudnnRefuses) {
  CudaBackend backend(MakeCudaDouble({.libraries_refuse = true}));
  for (const WindowCase& test : WindowCases()) {
    if (test.name != "Dilated" && test.name != "Grouped" &&
        test.name != "Upsampled") {
      continue;
    }
    EXPECT_EQ(test.Check(backend, kCuda0), absl::OkStatus()) << test.name;
  }
  EXPECT_EQ(backend.fake()->counters().convolutions_run, 0);
  EXPECT_FALSE(backend.notes().empty());
}

}  // namespace
}  // namespace sirocco
