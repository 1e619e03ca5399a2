// Each pass on text: what it changes, and what it must leave alone.
#include "absl/strings/str_replace.h"
#include "tests/compiler/support.h"

namespace sirocco {
namespace {

using testing::HasSubstr;

std::string With(absl::string_view text, absl::string_view from,
                 absl::string_view to) {
  EXPECT_THAT(std::string(text), HasSubstr(std::string(from)));
  return absl::StrReplaceAll(text, {{from, to}});
}

void ExpectLeftAlone(absl::string_view pass, const std::string& text,
                     bool accepts = true) {
  EXPECT_EQ(Opt(pass, text, Compiler(), accepts), text);
}

constexpr char kRelu[] = R"(graph "g" {
  input "x" %0: f32[4]
  %1: f32[4] = relu(%0)
  %2: f32[4] = div(%1, 4)
  return %2
}
)";

TEST(PassesTest, RewriteAfterInference) {
  const std::string after = R"(graph "g" {
  input "x" %0: f32[4]
  %1: bool[4] = lt(%0, 0)
  %2: f32[4] = where(%1, 0, %0)
  %3: f32[4] = mul(%2, 0.25)
  return %3
}
)";
  EXPECT_EQ(Opt("rewrite_after_inference", kRelu), after);
  ExpectLeftAlone("rewrite_after_inference",
                  With(after, "mul(%2, 0.25)", "div(%2, 3)"));
  ExpectLeftAlone("rewrite_before_inference", kRelu);
}

constexpr char kChain[] = R"(plan {
  b0: f32[4] input 0
  b1: f32[4]
  b2: f32[4] host_allocated
  pointwise outer[4] inner[] {
    v0: f32 = b0[i0]
    v1: f32 = exp(v0)
    b1[i0] = v1
  }
  pointwise outer[4] inner[] {
    v0: f32 = b1[i0]
    v1: f32 = sin(v0)
    b2[i0] = v1
  }
  return b2
}
)";

constexpr char kFusedChain[] = R"(plan {
  b0: f32[4] input 0
  b2: f32[4] host_allocated
  pointwise outer[4] inner[] {
    v0: f32 = b0[i0]
    v1: f32 = exp(v0)
    v2: f32 = sin(v1)
    b2[i0] = v2
  }
  return b2
}
)";

TEST(PassesTest, Lower) {
  EXPECT_EQ(
      Opt("lower", With(With(kRelu, "relu", "exp"), "div(%1, 4)", "sin(%1)")),
      kChain);
  EXPECT_THAT(Opt("lower", kRelu), HasSubstr("relu was not decomposed"));
  EXPECT_EQ(
      Opt("lower", kChain),
      "error: opt, step 1 (lower): got an unbound plan; expected a flat graph");
}

TEST(PassesTest, RemoveDeadStores) {
  EXPECT_EQ(Opt("remove_dead_stores", With(kChain, "return b2", "return b0")),
            "plan {\n  b0: f32[4] input 0\n  return b0\n}\n");
  ExpectLeftAlone("remove_dead_stores", kChain);
}

TEST(PassesTest, InlineIntoLoops) {
  EXPECT_EQ(Opt("inline_into_loops", kChain), kFusedChain);
  // The exponential would be computed twice.
  ExpectLeftAlone("inline_into_loops",
                  With(With(kChain, "b1: f32[4]", "b1: f32[4] host_allocated"),
                       "return b2", "return b1, b2"));
}

TEST(PassesTest, ShareRepeatedSteps) {
  const std::string before = R"(plan {
  b0: f32[4] input 0
  b1: f32[4]
  b2: f32[4]
  b3: f32[4] host_allocated
  pointwise outer[4] inner[] {
    v0: f32 = b0[i0]
    v1: f32 = exp(v0)
    b1[i0] = v1
  }
  pointwise outer[4] inner[] {
    v0: f32 = b0[i0]
    v1: f32 = exp(v0)
    b2[i0] = v1
  }
  pointwise outer[4] inner[] {
    v0: f32 = b2[i0]
    b3[i0] = v0
  }
  return b3
}
)";
  const std::string repeat = R"(  pointwise outer[4] inner[] {
    v0: f32 = b0[i0]
    v1: f32 = exp(v0)
    b2[i0] = v1
  }
)";
  EXPECT_EQ(Opt("share_repeated_steps", before),
            With(With(With(before, repeat, ""), "  b2: f32[4]\n", ""),
                 "= b2[i0]", "= b1[i0]"));
  ExpectLeftAlone("share_repeated_steps",
                  With(before, "exp(v0)\n    b2", "sin(v0)\n    b2"));
}

TEST(PassesTest, MergeSteps) {
  EXPECT_EQ(Opt("merge_steps", kChain), kFusedChain);
  ExpectLeftAlone("merge_steps", kChain, /*accepts=*/false);
  ExpectLeftAlone("merge_steps", With(kChain, "= b1[i0]", "= b1[0]"));
}

TEST(PassesTest, InlineIntoContractions) {
  const std::string before = R"(plan {
  b0: f32[2,2] input 0
  b1: f32[2,2]
  b2: f32[2,2] host_allocated
  pointwise outer[4] inner[] {
    v0: f32 = b0[i0]
    v1: f32 = neg(v0)
    b1[i0] = v1
  }
  matmul outer[2,2] inner[2] {
    v0: f32 = b1[2*i0 + i2]
    v1: f32 = b0[i1 + 2*i2]
    v2: f32 = dot(v0, v1)
    b2[2*i0 + i1] = v2
  }
  return b2
}
)";
  EXPECT_EQ(Opt("inline_into_contractions", before), R"(plan {
  b0: f32[2,2] input 0
  b2: f32[2,2] host_allocated
  matmul outer[2,2] inner[2] {
    v0: f32 = b0[2*i0 + i2]
    v1: f32 = neg(v0)
    v2: f32 = b0[i1 + 2*i2]
    v3: f32 = dot(v1, v2)
    b2[2*i0 + i1] = v3
  }
  return b2
}
)");
  ExpectLeftAlone("inline_into_contractions", before, /*accepts=*/false);
  ExpectLeftAlone("inline_into_loops", before);
}

TEST(PassesTest, RestoreInPlaceWrites) {
  const std::string before = R"(plan {
  b0: f32[4] input 0
  b1: f32[4]
  pointwise outer[4] inner[] {
    v0: f32 = b0[i0]
    b1[i0] = v0
  }
  pointwise outer[] inner[] {
    v0: f32 = 1.0
    b1[2] = v0
  }
  pointwise outer[4] inner[] {
    v0: f32 = b1[i0]
    b0[i0] = v0
  }
  return
}
)";
  EXPECT_EQ(Opt("restore_in_place_writes", before), R"(plan {
  b0: f32[4] input 0
  pointwise outer[] inner[] {
    v0: f32 = 1.0
    b0[2] = v0
  }
  return
}
)");
  ExpectLeftAlone("restore_in_place_writes", With(before, "1.0", "b0[1]"));
}

TEST(PassesTest, NormalizeAxes) {
  const std::string square =
      With(With(kFusedChain, "outer[4]", "outer[2,2]"), "[i0]", "[2*i0 + i1]");
  EXPECT_EQ(Opt("normalize_axes", square), kFusedChain);
  ExpectLeftAlone("normalize_axes",
                  With(square, "b0[2*i0 + i1]", "b0[i0 + 2*i1]"));
}

constexpr char kBound[] = R"(plan {
  s3 in 1..100 near 70
  b4: f32[s3] input 0
  b7: f32[s3]
  launch(b4, b7) symbols[s3] pointwise outer[s0] inner[] {
    s0 in 1..100 near 100
    b0: input f32[s0]
    b1: f32[s0]
    v0: f32 = b0[i0]
    b1[i0] = v0
  }
  return
}
)";

TEST(PassesTest, BindKernels) {
  EXPECT_EQ(Opt("bind_kernels", R"(plan {
    s3 in 1..100 near 70
    b4: f32[s3] input 0
    b7: f32[s3]
    pointwise outer[s3] inner[] { v0: f32 = b4[i0]  b7[i0] = v0 }
    pointwise outer[0] inner[] { v0: f32 = 0.0  b7[0] = v0 }
    return
  })"),
            kBound);
  ExpectLeftAlone("bind_kernels", "plan {\n  return\n}\n");
  EXPECT_THAT(Opt("bind_kernels", kBound), HasSubstr("got a bound plan"));
}

TEST(PassesTest, PlanMemory) {
  EXPECT_EQ(Opt("plan_memory,plan_memory", kBound),
            With(kBound, "b7: f32[s3]", "b7: f32[s3] slot 0"));
  ExpectLeftAlone("plan_memory",
                  With(kBound, "b7: f32[s3]", "b7: f32[s3] host_allocated"));
}

TEST(PlanTextTest, AnErrorGivesLineAndColumn) {
  for (const auto& [from, to, error] : {
           std::tuple("plan", "plot",
                      "1:1: expected 'graph' or 'plan', got 'plot'"),
           {"exp", "fft", "7:15: expected a scalar op, got 'fft'"},
           {"exp(v0)", "exp(v1)",
            "7:19: expected a value defined above, got 'v1'"},
           {"b0[i0]", "b0[i1]", "6:18: i1 is not declared"},
           {"b0[i0]", "b9[i0]", "5:3: b9 is not declared"},
           {"exp(v0)", "add(v0)", "5:3: step 0: v1 does not fit its operands"},
           {"exp(v0)", "reduce add(v0)",
            "5:3: step 0: v1 does not belong in this kind of kernel"},
           {"b0: f32", "b0: f64",
            "5:3: step 0: v0 loads no buffer of its dtype and device"},
           {"    b1[i0] = v1\n", "", "5:3: step 0: it stores nothing"},
           {"= b1[i0]", "= b2[i0]",
            "10:3: step 1: it reads b2 before it is written"},
           {"return b2", "return b1",
            "15:3: output b1 is in the arena, or is never written"},
       }) {
    EXPECT_EQ(Opt("", With(kChain, from, to)), absl::StrCat("error: ", error));
  }
}

TEST(PlanTextTest, ANegativeDividendReadsBack) {
  const std::string text = With(kBound, "b0[i0]", "b0[((-1) % s0)]");
  EXPECT_EQ(Opt("", text), text);
}

TEST(PlanTextTest, LineEndsMarksTabsAndCommentsChangeNothing) {
  EXPECT_EQ(Opt("", "\xEF\xBB\xBF" + With(With(kChain, "\n", " # note\r\n\r\n"),
                                          "  ", "\t")),
            kChain);
}

}  // namespace
}  // namespace sirocco
