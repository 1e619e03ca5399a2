#include <gtest/gtest.h>

#include "compiler/passes.h"
#include "tests/symbolic/graph_runs.h"

namespace sirocco {
namespace {

// Also holds the result to the interpreter's run of the calls themselves.
std::string Inlined(absl::string_view text) {
  Compilation compilation{.graph = GraphOf(text)};
  const std::vector<std::string> before = ValuesOf(compilation.graph);
  EXPECT_GT(before.size(), 1) << before[0];
  const absl::StatusOr<bool> changed = InlineCalls(compilation);
  if (!changed.ok()) return changed.status().ToString();
  EXPECT_EQ(ValuesOf(compilation.graph), before);
  return *changed ? ToString(compilation.graph) : "unchanged";
}

TEST(InlineCallsTest, LeavesAFlatGraphAlone) {
  EXPECT_EQ(Inlined("graph { input %x: f32[2] %y = %x.exp() return %y }"),
            "unchanged");
}

TEST(InlineCallsTest, TheLayerPathAndSourceStackReachEveryOrigin) {
  EXPECT_EQ(Inlined(R"(
    graph @act {
      n in 0..
      input %x: f32[n]
      %y = amax(%x, [0]) from "max" at "act.py":1
      return %y
    }
    graph @block {
      n in 0..
      input %x: f32[n]
      %y = layer @act(%x) at "block.py":2
      return %y
    }
    graph "net" {
      n in 0.. near 3
      input %x: f32[n]
      %y = fast layer "first" @block(%x) in "net"
      return %y
    })"),
            R"(graph "net" {
  s0 in 0.. near 3
  input "x" %0: f32[s0]
  require 1 <= s0 "amax: axis 0 must not be empty" else OUT_OF_RANGE from "max" in "net.first.act" at "act.py":1, "block.py":2
  %1: f32[] = fast amax(%0, [0]) from "max" in "net.first.act" at "act.py":1, "block.py":2
  return %1
}
)");
}

TEST(InlineCallsTest, ViewsAndWritesInABodyLandInTheCallersStorage) {
  EXPECT_EQ(Inlined(R"(
    graph @f {
      input %row: f32[3]
      %end = as_strided(%row, [2], [1], 1)
      %negated = neg(%end)
      copy_(%end, %negated)
      %last = select(%negated, 0, 1)
      return %row, %last
    }
    graph {
      input %x: f32[2,3]
      %row = select(%x, 0, 1)
      %same, %last = call @f(%row)
      return %same, %last
    })"),
            R"(graph "" {
  input "x" %0: f32[2,3]
  %1: f32[3] offset[3] = select(%0, 0, 1)
  %2: f32[2] offset[4] = as_strided(%1, [2], [1], 4)
  %3: f32[2] = neg(%2)
  copy_(%2, %3)
  %4: f32[] offset[1] = select(%3, 0, 1)
  return %1, %4
}
)");
}

TEST(InlineCallsTest, ContextsBecomeCastsAndMarks) {
  EXPECT_EQ(Inlined(R"(
    graph @f {
      input %x: f32[2,2] grad
      %product = matmul(%x, %x)
      %sum = add(%product, %x) with no_grad
      return %sum
    }
    graph {
      input %x: f32[2,2] grad
      %y = function @f(%x) with autocast(bf16)
      return %y
    })"),
            R"(graph "" {
  input "x" %0: f32[2,2] grad
  %1: bf16[2,2] grad = cast(%0, bf16)
  %2: bf16[2,2] grad = cast(%0, bf16)
  %3: bf16[2,2] grad = matmul(%1, %2)
  %4: f32[2,2] grad = cast(%3, f32)
  %5: f32[2,2] = add(%4, %0)
  return %5
}
)");
}

}  // namespace
}  // namespace sirocco
