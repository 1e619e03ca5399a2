// A host's rules, passes and listeners, as real compiles meet them.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <thread>

#include "absl/strings/str_replace.h"
#include "runtime/c_api_internal.h"
#include "symbolic/graph_parser.h"

namespace sirocco {
namespace {

using c_api::Import;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr char kGraph[] = R"(graph "g" {
  input "x" %0: f32[4]
  %1: f32[4] = sin(%0)
  return %1
})";

class CApiPassesTest : public testing::Test {
 protected:
  using Handle = std::unique_ptr<sirocco_runtime, void (*)(sirocco_runtime*)>;
  using Edit = std::function<sirocco_status*(const char*, sirocco_writer)>;

  static Handle NewRuntime() {
    sirocco_runtime* runtime = nullptr;
    EXPECT_EQ(sirocco_runtime_new(nullptr, &runtime), nullptr);
    return {runtime, sirocco_runtime_free};
  }
  static Edit Replacing(const char* from, const char* to) {
    return [=](const char* text, sirocco_writer output) {
      const std::string edited = absl::StrReplaceAll(text, {{from, to}});
      output.write(output.context, edited.data(), edited.size());
      return nullptr;
    };
  }
  absl::Status AddPass(const std::string& name, const char* after, Edit edit) {
    const sirocco_pass pass = {
        name.c_str(), after, new Edit(std::move(edit)),
        [](void* context, const char* text, sirocco_writer output) {
          return (*static_cast<Edit*>(context))(text, output);
        },
        [](void* context) { delete static_cast<Edit*>(context); }};
    return Import(sirocco_runtime_add_pass(runtime_.get(), &pass));
  }
  absl::Status AddRule(const std::string& name, const char* pattern) {
    return Import(sirocco_runtime_add_rule(runtime_.get(), name.c_str(),
                                           "before-inference", pattern));
  }
  absl::Status Compile(const char* text = kGraph) {
    return runtime_->runtime.Compile(ParseGraph(text).value()).status();
  }
  // The plan, or the error's message.
  std::string RunPasses(const std::string& text = kGraph) {
    std::string output;
    const auto append = [](void* to, const char* piece, size_t size) {
      static_cast<std::string*>(to)->append(piece, size);
    };
    const absl::Status status = Import(sirocco_run_passes(
        runtime_.get(), text.data(), text.size(), nullptr, {&output, append}));
    return output + std::string(status.message());
  }

  Handle runtime_ = NewRuntime();
};

TEST_F(CApiPassesTest, RulesAndPassesChangeOnlyTheirOwnRuntime) {
  ASSERT_TRUE(AddRule("r", "sin(%x) => cos(%x)").ok());
  ASSERT_TRUE(
      AddPass("a", "rewrite_after_inference", Replacing("cos", "tan")).ok());
  ASSERT_TRUE(AddPass("b", "merge_steps", Replacing("tan", "erf")).ok());
  ASSERT_TRUE(AddPass("idle", nullptr, Replacing("erf", "exp")).ok());
  EXPECT_THAT(runtime_->runtime.Explain(ParseGraph(kGraph).value())
                  .value()
                  .kernels.at(0)
                  .source,
              HasSubstr("erf(v0)"));
  const Handle first = std::exchange(runtime_, NewRuntime());
  EXPECT_THAT(RunPasses(), HasSubstr("sin(v0)"));
}

TEST_F(CApiPassesTest, ABadPassIsNamed) {
  const auto fail = [](const char*, sirocco_writer) {
    return sirocco_status_new(SIROCCO_ABORTED, "not today");
  };
  for (const auto& [after, edit, error] : {
           std::tuple("lower", Edit(fail), "(bad): not today"),
           {"lower", Replacing("sin", "fft"),
            "(bad): in the text that it gave: 6:15"},
           {"lower", Replacing("return b1", "return b0"),
            "(bad): gave output f32[4] in storage 0 in place of"},
           {"inline_calls", Replacing("[4]", "[5]"),
            "(bad): gave input f32[5]"},
       }) {
    runtime_ = NewRuntime();
    ASSERT_TRUE(AddPass("bad", after, edit).ok());
    EXPECT_THAT(Compile().ToString(), HasSubstr(error));
  }
}

TEST_F(CApiPassesTest, ARefusedPassIsDestroyedAndLeavesNoTrace) {
  const auto token = std::make_shared<int>();
  const auto hold = [&] {
    return [token](const char*, sirocco_writer) { return nullptr; };
  };
  EXPECT_TRUE(absl::IsNotFound(AddPass("mine", "nowhere", hold())));
  EXPECT_TRUE(absl::IsInvalidArgument(AddPass("lower", "lower", hold())));
  EXPECT_EQ(token.use_count(), 1);
  EXPECT_TRUE(AddPass("mine", "lower", hold()).ok());
  EXPECT_TRUE(Compile().ok());
  runtime_.reset();
  EXPECT_EQ(token.use_count(), 1);
}

TEST_F(CApiPassesTest, WhatARuleRequiresOfSizesIsKept) {
  ASSERT_TRUE(AddRule("r", "add(%x, sum(%y, [0])) => add(%x, %y)").ok());
  const auto program = runtime_->runtime.Compile(ParseGraph(R"(graph "g" {
    s0 in 2.. near 4
    s1 in 2.. near 4
    input "x" %0: f32[s0]
    input "y" %1: f32[s1]
    %2: f32[] = sum(%1, [0])
    %3: f32[s0] = add(%0, %2)
    return %3
  })")
                                                     .value());
  ASSERT_EQ(program.status(), absl::OkStatus());
  EXPECT_THAT(ToString((*program)->graph()), HasSubstr("require"));
}

TEST_F(CApiPassesTest, AListenerHearsItsKindUntilItIsRemoved) {
  using Lines = std::vector<std::string>;
  Lines heard;
  sirocco_listener listener = {
      "kernel", &heard, [](void* context, const sirocco_event* e) {
        static_cast<Lines*>(context)->push_back(
            absl::StrCat(e->is_end, e->failed, " ", e->name, " ", e->graph, " ",
                         e->flags, " ", e->types));
      }};
  int64_t id = 0;
  ASSERT_EQ(sirocco_runtime_add_listener(runtime_.get(), &listener, &id),
            nullptr);
  ASSERT_TRUE(Compile().ok());
  sirocco_runtime_remove_listener(runtime_.get(), id);
  ASSERT_TRUE(Compile().ok());
  EXPECT_THAT(heard, ElementsAre("00 pointwise g cpu f32[4]",
                                 "10 pointwise g cpu f32[4]"));
  listener.kind = "lunch";
  EXPECT_TRUE(absl::IsInvalidArgument(
      Import(sirocco_runtime_add_listener(runtime_.get(), &listener, &id))));
}

TEST_F(CApiPassesTest, AHostMayExtendTheRuntimeWhileThreadsCompile) {
  // From inside a compile, which then goes on without the new rule.
  std::once_flag once;
  ASSERT_TRUE(
      AddPass("meddle", "inline_calls", [&](const char*, sirocco_writer) {
        std::call_once(once, [&] {
          EXPECT_TRUE(AddRule("r", "sin(%x) => cos(%x)").ok());
        });
        return nullptr;
      }).ok());
  EXPECT_THAT(RunPasses(), HasSubstr("sin(v0)"));
  std::vector<std::jthread> threads(4);
  for (size_t thread = 0; thread < threads.size(); ++thread) {
    threads[thread] = std::jthread([&, thread] {
      for (int i = 0; i < 10; ++i) {
        const std::string name = absl::StrCat("t", thread, "_", i);
        EXPECT_TRUE(AddRule(name, "tan(%x) => %x").ok());
        EXPECT_TRUE(AddPass(name, "lower", Replacing("\n", "\n\n")).ok());
        EXPECT_THAT(RunPasses(), HasSubstr("cos(v0)"));
      }
    });
  }
  threads.clear();
}

TEST_F(CApiPassesTest, AFailedCompileNamesAReproducerThatFailsAlike) {
  const char* const pattern = "sin(%x) => sin(%x)";
  ASSERT_TRUE(AddRule("again", pattern).ok());
  const std::string plain(Compile().message());
  EXPECT_THAT(plain, Not(HasSubstr("reproducer")));

  setenv("SIROCCO_REPRODUCER_DIR", testing::TempDir().c_str(), 1);
  runtime_ = NewRuntime();
  unsetenv("SIROCCO_REPRODUCER_DIR");
  ASSERT_TRUE(AddRule("again", pattern).ok());
  const std::string message(Compile().message());
  const std::string path = message.substr(message.find(testing::TempDir()));
  std::ifstream file(path);
  const std::string text(std::istreambuf_iterator<char>(file), {});
  std::filesystem::remove(path);
  EXPECT_THAT(text, HasSubstr("--rule again before-inference $'sin(%x) =>"));
  EXPECT_EQ(RunPasses(text), plain);
}

}  // namespace
}  // namespace sirocco
