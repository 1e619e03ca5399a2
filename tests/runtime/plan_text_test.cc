// The text forms, on the plans of random graphs.
#include <random>

#include "compiler/text.h"
#include "tests/compiler/support.h"
#include "tests/support/cpu_backend.h"
#include "tests/support/random_graph.h"

namespace sirocco {
namespace {

// The IR after each pass of the pipeline; the last is the finished plan.
std::vector<std::string> Stages(int seed) {
  std::vector<std::string> texts;
  const Compiler compiler(
      {.after = "all", .write = [&](absl::string_view text) {
         texts.emplace_back(text.substr(text.find('\n') + 1));
       }});
  const DeviceId device = {seed % 4 == 0 ? DeviceId::kCuda : DeviceId::kCpu};
  Compilation compilation{.graph = MakeRandomGraph(seed, device).value().graph,
                          .target = FixedTarget()};
  EXPECT_EQ(compiler.Run(compilation), absl::OkStatus()) << "seed " << seed;
  for (const Step& step : compilation.plan.value().steps) {
    if (step.kind != Step::kKernel) continue;
    const std::string text = ToString(step.kernel);
    const absl::StatusOr<Kernel> kernel = ParseKernel(text);
    EXPECT_EQ(kernel.ok() ? ToString(*kernel) : kernel.status().ToString(),
              text);
  }
  return texts;
}

TEST(RandomPlanTextTest, EveryStageReadsBackAsItWasPrinted) {
  const Compiler compiler;
  for (int seed = 0; seed < 150; ++seed) {
    for (const std::string& text : Stages(seed)) {
      ASSERT_EQ(Opt("", text, compiler), text) << "seed " << seed;
    }
  }
}

TEST(RandomPlanTextTest, APlanThatWentThroughTextComputesTheSame) {
  const auto backend = MakeCpuBackend(TestMachines()[0], 1);
  for (const char* after : {"lower", "merge_steps", "plan_memory"}) {
    const auto retype = [](const std::string& text) { return text + "\n"; };
    ASSERT_TRUE(
        backend->runtime()
            .compiler()
            .AddPass(TextPass(absl::StrCat("after_", after), retype), after)
            .ok());
  }
  for (int seed = 0; seed < 20; ++seed) {
    const RandomGraph random = MakeRandomGraph(seed, {}).value();
    EXPECT_EQ(CheckGraph(*backend, random.graph, random.options),
              absl::OkStatus())
        << "seed " << seed;
  }
}

// Swaps a word or number for another of the text's or an awkward one, or drops
// a line.
std::string Damage(std::string text, std::mt19937& random) {
  constexpr char kWord[] = "abcdefghijklmnopqrstuvwxyz_0123456789";
  const auto pick = [&] {
    const size_t inside = text.find_last_of(kWord, random() % text.size());
    const size_t start = text.find_last_not_of(kWord, inside) + 1;
    return std::pair(start, text.find_first_not_of(kWord, start) - start);
  };
  const auto [start, length] = pick();
  const auto [other, other_length] = pick();
  const size_t choice = random() % 10;
  if (choice == 0) {
    const size_t line = text.rfind('\n', start) + 1;
    return text.erase(line, text.find('\n', line) - line);
  }
  constexpr std::array kAwkward = {"0", "1", "-1", "4611686018427387904"};
  return text.replace(start, length,
                      choice <= kAwkward.size()
                          ? kAwkward[choice - 1]
                          : text.substr(other, other_length));
}

TEST(RandomPlanTextTest, DamagedTextIsRefusedOrGoesThroughThePasses) {
  const Compiler compiler;
  const std::string passes =
      "remove_dead_stores,inline_into_loops,restore_in_place_writes,"
      "normalize_axes,merge_steps,inline_into_contractions,normalize_axes,"
      "bind_kernels,plan_memory";
  std::mt19937 random(1);
  int refused = 0;
  int compiled = 0;
  for (int seed = 0; seed < 40; ++seed) {
    for (const std::string& text : Stages(seed)) {
      if (!text.starts_with("plan")) continue;
      const bool is_bound = text.find("launch") != std::string::npos;
      for (int trial = 0; trial < 10; ++trial) {
        const std::string result = Opt(is_bound ? "plan_memory" : passes,
                                       Damage(text, random), compiler);
        ++(result.starts_with("error") ? refused : compiled);
      }
    }
  }
  EXPECT_GT(refused, 200);
  EXPECT_GT(compiled, 200);
}

}  // namespace
}  // namespace sirocco
