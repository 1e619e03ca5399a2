#include <cstdlib>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

int main(int argc, char** argv) {
  // The build's paths are only defaults: the binary may run on another machine.
  setenv("SIROCCO_TEST_LIBDEVICE", SIROCCO_TEST_LIBDEVICE, /*replace=*/0);
  setenv("SIROCCO_TEST_PTXAS", SIROCCO_TEST_PTXAS, /*replace=*/0);
  // Tests count compiles. Those of the disk cache give it a folder of their
  // own.
  setenv("SIROCCO_CACHE_MB", "0", /*replace=*/1);
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
