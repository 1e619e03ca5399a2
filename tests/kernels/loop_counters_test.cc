#include "kernels/loop_counters.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "gtest/gtest.h"
#include "kernels/llvm_pipeline.h"

namespace sirocco {
namespace {

// How many counters are hidden in a loop around a loop.
int HiddenInNest(bool inner_loop_sums) {
  Module module("test");
  {
    CodeBuilder code(module, "f", {{.is_pointer = true}, {}});
    const Value data = code.parameter(0);
    code.For(code.Int(0), code.parameter(1), 1, [&](Value row) {
      const Variable sum(row);
      code.For(code.Int(0), code.parameter(1), 1, [&](Value column) {
        const Value slot = code.Offset(data, column);
        if (inner_loop_sums) sum.Set(sum.Get() + code.Load(slot));
        code.Write(slot, sum.Get());
      });
    });
  }
  std::string text;
  const auto finish = [&](Module& tidied) {
    HideLoopCounters(tidied);
    text = tidied.ToString();
  };
  EXPECT_EQ(RunLlvm(std::move(module), {.triple = "x86_64-unknown-linux-gnu",
                                        .cpu = "x86-64",
                                        .passes = "sroa",
                                        .finish = finish})
                .status(),
            absl::OkStatus());
  const std::vector<std::string> parts =
      absl::StrSplit(text, "call i64 @llvm.expect");
  return static_cast<int>(parts.size()) - 1;
}

TEST(LoopCountersTest, HidesLoopsThatHoldNothing) {
  EXPECT_EQ(HiddenInNest(false), 2);
}

TEST(LoopCountersTest, LeavesAnInnermostLoopThatHoldsASum) {
  EXPECT_EQ(HiddenInNest(true), 1);
}

}  // namespace
}  // namespace sirocco
