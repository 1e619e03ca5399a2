// Graphs of 100,000 statements, compiled on a small stack.
#include <pthread.h>

#include "symbolic/builder.h"
#include "tests/compiler/support.h"
#include "tests/symbolic/types.h"

namespace sirocco {
namespace {

using List = Argument::List;

void OnASmallStack(std::function<void()> body) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  ASSERT_EQ(pthread_attr_setstacksize(&attributes, 128 << 10), 0);
  const auto run = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_t thread;
  ASSERT_EQ(pthread_create(&thread, &attributes, run, &body), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST(ScalingTest, AHundredThousandStatementsInOneChainCompile) {
  OnASmallStack([] {
    constexpr size_t kLayers = 12'500;
    Builder b("deep");
    Tensor x = b.AddInput("x", TypeOf("f32[4,6]")).value();
    for (size_t layer = 0; layer < kLayers; ++layer) {
      const Tensor weight = b.AddInput("w", TypeOf("f32[6,6]")).value();
      const Tensor y = b("matmul", {x, b("permute", {weight, List{1, 0}})});
      x = b("add", {b("tanh", {b("div", {y, 2})}), x});
      x = b("view", {b("permute", {x, List{0, 1}}), List{2, 12}});
      x = b("view", {x, List{4, 6}});
    }
    Compilation compilation{.graph = std::move(b).Finish({x}).value(),
                            .target = FixedTarget()};
    ASSERT_EQ(compilation.graph.statements.size(), 100'000);
    ASSERT_EQ(Compiler().Run(compilation), absl::OkStatus());
    EXPECT_EQ(compilation.plan->steps.size(), kLayers);
    EXPECT_EQ(compilation.plan->slot_count, 2);
  });
}

}  // namespace
}  // namespace sirocco
