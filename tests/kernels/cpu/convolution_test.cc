#include <gtest/gtest.h>

#include "tests/support/cpu_backend.h"
#include "tests/support/window_cases.h"

namespace sirocco {
namespace {

using CpuWindowTest = testing::TestWithParam<WindowCase>;

// The L2 is so small that modest sizes span several blocks along every axis.
TEST_P(CpuWindowTest, MatchesTheInterpreter) {
  for (CpuMachine machine : TestMachines()) {
    machine.l2_bytes = machine.vector_bytes << 10;
    EXPECT_EQ(GetParam().Check(*MakeCpuBackend(machine, 2), DeviceId()),
              absl::OkStatus())
        << machine.vector_bytes;
  }
}

INSTANTIATE_TEST_SUITE_P(Cases, CpuWindowTest, testing::ValuesIn(WindowCases()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace sirocco
