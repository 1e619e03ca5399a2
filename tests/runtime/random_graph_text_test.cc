// Takes the random graphs through the text form, and into calls and out again.
#include <gtest/gtest.h>

#include "compiler/passes.h"
#include "symbolic/builder.h"
#include "tests/support/random_graph.h"
#include "tests/symbolic/graph_runs.h"

namespace sirocco {
namespace {

constexpr int kSeeds = 400;

// `graph`, with the last half of its statements in a layer, and all in another.
Graph InLayers(const Graph& graph) {
  Builder builder(graph);
  for (const size_t first : {graph.statements.size() / 2, size_t{0}}) {
    EXPECT_EQ(builder.Outline({.statements = first}, Statement::kLayer,
                              {"part"}, graph.outputs),
              absl::OkStatus());
  }
  return std::move(builder).Finish(graph.outputs).value();
}

TEST(RandomGraphTextTest, ParsesBackToTheSameGraph) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    const DeviceId device = {seed % 3 == 0 ? DeviceId::kCuda : DeviceId::kCpu};
    const Graph graph = MakeRandomGraph(seed, device).value().graph;
    const Graph parsed = GraphOf(ToString(graph));
    ASSERT_EQ(ToString(parsed), ToString(graph)) << "seed " << seed;
    ASSERT_EQ(ValuesOf(parsed), ValuesOf(graph)) << "seed " << seed;
  }
}

TEST(RandomGraphTextTest, KeepsItsValuesThroughOutliningTextAndInlining) {
  int ran = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = MakeRandomGraph(seed, DeviceId()).value().graph;
    const std::vector<std::string> values = ValuesOf(graph);
    ran += values.size() > 1;
    const std::string text = ToString(InLayers(graph));
    Compilation compilation{.graph = GraphOf(text)};
    ASSERT_EQ(ToString(compilation.graph), text);
    ASSERT_EQ(ValuesOf(compilation.graph), values);
    ASSERT_EQ(InlineCalls(compilation).status(), absl::OkStatus());
    ASSERT_EQ(ValuesOf(compilation.graph), values);
  }
  EXPECT_GT(ran, kSeeds * 3 / 4);
}

}  // namespace
}  // namespace sirocco
