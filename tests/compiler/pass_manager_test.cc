#include "compiler/pass_manager.h"

#include <unistd.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "symbolic/graph_parser.h"
#include "tests/compiler/support.h"

namespace sirocco {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using Names = std::vector<std::string>;
using Changed = absl::StatusOr<bool>;
using enum absl::StatusCode;

class PassManagerTest : public testing::Test {
 protected:
  // Registers a pass that logs its name and then does `body`.
  void Register(
      PassInfo pass, const std::function<Changed(PassRun&)>& body =
                         [](PassRun&) { return false; }) {
    pass.make = RunHook([this, body, name = pass.name](PassRun& run) {
      log_.push_back(name);
      return body(run);
    });
    ASSERT_EQ(manager_.registry().Register(pass).status(), absl::OkStatus());
  }
  absl::Status Finalize(const Names& passes, const Dumps& dumps = {}) {
    manager_ = PassManager("trial", manager_.registry());
    for (const auto& pass : passes) SIROCCO_RETURN_IF_ERROR(manager_.Add(pass));
    return manager_.Finalize(dumps);
  }
  absl::Status Run(const Names& passes, const Dumps& dumps = {}) {
    SIROCCO_RETURN_IF_ERROR(Finalize(passes, dumps));
    log_.clear();
    return manager_.Run(compilation_, events_);
  }

  PassManager manager_{"trial"};
  Compilation compilation_{ParseGraph(R"(graph "g" {
    input "x" %0: f32[4]
    %1: f32[4] = exp(%0)
    return %1
  })")
                               .value()};
  Events events_;
  Names log_;
};

TEST_F(PassManagerTest, RegistryNumbersPassesAndKnowsThemByName) {
  Register({.name = "a"});
  Register({.name = "b", .kind = PassInfo::kAnalysis});
  PassRegistry& registry = manager_.registry();
  EXPECT_THAT(registry.List(),
              ElementsAre(Field(&PassInfo::id, 0), Field(&PassInfo::id, 1)));
  EXPECT_FALSE(registry.Find("a").value()->is_analysis());
  EXPECT_TRUE(registry.Find("b").value()->is_analysis());
  EXPECT_THAT(registry.Find("c").status(), FailsWith(kNotFound, "named 'c'"));
  EXPECT_THAT(registry.Register(*registry.Find("a").value()).status(),
              FailsWith(kInvalidArgument, "already a pass named a"));
  EXPECT_THAT(registry.Register({.name = "a,b"}).status(),
              FailsWith(kInvalidArgument, "cannot be named 'a,b'"));
}

TEST_F(PassManagerTest, AddingUndoesFinalizing) {
  for (const char* name : {"a", "b", "c"}) Register({.name = name});
  const auto refusal = FailsWith(kFailedPrecondition, "trial is not finalized");
  EXPECT_THAT(manager_.Run(compilation_), refusal);
  ASSERT_TRUE(Run({"a", "a"}).ok());
  EXPECT_THAT(manager_.Add("d"), FailsWith(kNotFound, "'d'"));
  EXPECT_THAT(manager_.AddAfter("d", "a"), FailsWith(kNotFound, "'d'"));
  EXPECT_THAT(manager_.AddAfter("b", "c"), FailsWith(kNotFound, "no pass 'c'"));
  ASSERT_TRUE(manager_.AddAfter("b", "a").ok());
  EXPECT_THAT(manager_.Run(compilation_), refusal);
  ASSERT_TRUE(manager_.Finalize().ok());
  ASSERT_TRUE(manager_.Add("c").ok());
  EXPECT_THAT(manager_.Run(compilation_), refusal);
  EXPECT_THAT(manager_.passes(), ElementsAre("a", "b", "a", "c"));
}

TEST_F(PassManagerTest, RejectsMissingMisorderedAndCyclicRequirements) {
  Register({.name = "a", .kind = PassInfo::kAnalysis});
  Register({.name = "b", .kind = PassInfo::kAnalysis, .required = {"a"}});
  Register({.name = "c", .required = {"b"}});
  Register({.name = "lost", .required = {"unknown"}});
  Register({.name = "hen", .required = {"egg"}});
  Register({.name = "egg", .required = {"hen"}});
  EXPECT_THAT(Finalize({"c"}),
              FailsWith(kInvalidArgument,
                        "c requires a, which is not in the pipeline"));
  EXPECT_THAT(Finalize({"a", "c", "b"}),
              FailsWith(kInvalidArgument, "c requires b, which comes later"));
  EXPECT_THAT(Finalize({"lost"}), FailsWith(kNotFound, "'unknown'"));
  EXPECT_THAT(Finalize({"egg", "hen"}),
              FailsWith(kInvalidArgument, "cycle: egg -> hen -> egg"));
  ASSERT_TRUE(Finalize({}).ok());
  ASSERT_TRUE(manager_.AddWithAnalyses("c").ok());
  EXPECT_THAT(manager_.passes(), ElementsAre("a", "b", "c"));
}

TEST_F(PassManagerTest, CachesAnAnalysisUntilAChangeDoesNotPreserveIt) {
  int version = 0;
  std::vector<int> seen;
  const auto use = [&](PassRun& run) -> Changed {
    SIROCCO_ASSIGN_OR_RETURN(const int* result, run.Get<int>("facts"));
    seen.push_back(*result);
    return false;
  };
  const auto change = [](PassRun&) { return true; };
  Register({.name = "facts", .kind = PassInfo::kAnalysis}, [&](PassRun& run) {
    run.SetResult(++version);
    return false;
  });
  Register({.name = "use", .required = {"facts"}}, use);
  Register({.name = "sneak"}, use);
  Register({.name = "keep", .preserved = {"facts"}}, change);
  Register({.name = "spoil"}, change);
  Register({.name = "meddle", .kind = PassInfo::kAnalysis}, change);
  ASSERT_TRUE(
      Run({"facts", "use", "facts", "keep", "use", "spoil", "use", "use"})
          .ok());
  EXPECT_THAT(seen, ElementsAre(1, 1, 2, 2));
  EXPECT_THAT(Run({"facts", "sneak"}), FailsWith(kInternal, "not among"));
  EXPECT_THAT(Run({"meddle"}), FailsWith(kInternal, "must not change"));
}

TEST_F(PassManagerTest, EachRunHasItsOwnInstanceAndTimesItsThreeHooks) {
  struct Counting final : Pass {
    explicit Counting(Names& log) : log(log) {}
    Changed Note(absl::string_view hook) {
      log.push_back(absl::StrCat(hook, ++calls));
      return hook == "finalize";
    }
    Changed Initialize(PassRun&) override { return Note("initialize"); }
    Changed Run(PassRun&) override { return Note("run"); }
    Changed Finalize(PassRun&) override { return Note("finalize"); }
    Names& log;
    int calls = 0;
  };
  const auto make = [&] { return std::make_unique<Counting>(log_); };
  ASSERT_TRUE(manager_.registry().Register({"count", "", make}).ok());
  ASSERT_TRUE(Run({"count", "count"}).ok());
  EXPECT_THAT(log_, ElementsAre("initialize1", "run2", "finalize3",
                                "initialize1", "run2", "finalize3"));
  ASSERT_EQ(compilation_.timings.size(), 2);
  const auto& [name, seconds, changed] = compilation_.timings[1];
  EXPECT_EQ(name, "count");
  EXPECT_THAT(seconds, testing::Each(testing::Gt(0)));
  EXPECT_TRUE(changed);
}

TEST_F(PassManagerTest, StopsAtAnErrorAnEarlyEndOrInvalidIr) {
  Register({.name = "a"});
  Register({.name = "fail"}, [](PassRun&) { return absl::AbortedError("no"); });
  Register({.name = "end"}, [](PassRun& run) {
    run.EndPipeline();
    return false;
  });
  Register({.name = "ruin"}, [](PassRun& run) {
    run.compilation().graph.statements.clear();
    return true;
  });
  EXPECT_EQ(Run({"a", "fail", "a"}),
            absl::AbortedError("trial, step 2 (fail): no"));
  EXPECT_THAT(log_, ElementsAre("a", "fail"));
  EXPECT_TRUE(Run({"end", "fail"}).ok());
  EXPECT_EQ(Run({"ruin", "a"}),
            absl::InternalError("trial, step 1 (ruin): left invalid IR: %1 is "
                                "used before it is defined"));
  EXPECT_THAT(log_, ElementsAre("ruin"));
}

TEST_F(PassManagerTest, DumpsAroundTheListedPasses) {
  for (const char* name : {"a", "b"}) Register({.name = name});
  const auto dumped = [&](Dumps dumps) {
    Names headings;
    dumps.write = [&](absl::string_view text) {
      EXPECT_THAT(std::string(text), HasSubstr("= exp(%0)"));
      headings.emplace_back(text.substr(0, text.find('\n')));
    };
    EXPECT_TRUE(Run({"a", "b"}, dumps).ok());
    return headings;
  };
  EXPECT_THAT(dumped({"none", "none", "none"}), ElementsAre());
  EXPECT_THAT(dumped({.before = "b,unknown", .after = "all"}),
              ElementsAre("# after a", "# before b", "# after b"));
  EXPECT_THAT(dumped({.wrap = "a"}), ElementsAre("# before a", "# after a"));
}

TEST_F(PassManagerTest, EventsPairUpAndSayWhatFailed) {
  Register({.name = "a"});
  Register({.name = "fail"}, [](PassRun&) { return absl::AbortedError("no"); });
  Register({.name = "throw"}, [](PassRun&) -> bool { throw std::bad_alloc(); });
  Names heard;
  const EventRecorder all;
  events_.Subscribe({}, all);
  {
    const ScopedListener scoped(events_, Event::kPass, [&](const Event& e) {
      heard.push_back(absl::StrCat(e.is_end ? "end " : "start ", e.name,
                                   e.failed ? " failed" : ""));
    });
    EXPECT_FALSE(Run({"a", "fail"}).ok());
    EXPECT_THROW(Run({"throw"}).IgnoreError(), std::bad_alloc);
  }
  EXPECT_TRUE(Run({"a"}).ok());
  EXPECT_THAT(heard,
              ElementsAre("start a", "end a", "start fail", "end fail failed",
                          "start throw", "end throw failed"));
  ASSERT_EQ(all.events().size(), 14);
  const Event event = all.events()[1];
  EXPECT_THAT((Names{event.name, event.graph, event.flags, event.types}),
              ElementsAre("a", "g", "function", "f32[4]"));
}

TEST(EventsTest, ATimerCountsEachThreadsOutermostSpans) {
  const EventTimer timer;
  for (const int thread : {1, 1, 2}) timer({.thread = thread});
  timer({.is_end = true, .thread = 1, .seconds = 1});
  timer({.is_end = true, .thread = 2, .seconds = 2});
  timer({.is_end = true, .thread = 1, .seconds = 4});
  EXPECT_EQ(timer.seconds(), 6);
}

TEST_F(PassManagerTest, AChromeTraceHasItsKeysAndTheWorkersThread) {
  Register({.name = "a"});
  const EventRecorder recorder;
  events_.Subscribe(Event::kPass, recorder);
  int worker = 0;
  std::thread([&] {
    worker = gettid();
    EXPECT_TRUE(Run({"a"}).ok());
  }).join();
  const auto trace = nlohmann::json::parse(ChromeTrace(recorder.events()));
  ASSERT_EQ(trace.size(), 2);
  for (const auto& record : trace) {
    Names keys;
    for (const auto& item : record.items()) keys.push_back(item.key());
    EXPECT_THAT(keys,
                ElementsAre("args", "cat", "name", "ph", "pid", "tid", "ts"));
    EXPECT_EQ(record["tid"].get<int>(), worker);
    EXPECT_EQ(record["pid"].get<int>(), getpid());
  }
  EXPECT_EQ(trace[0]["ph"].dump() + trace[1]["ph"].dump(), R"("B""E")");
  EXPECT_NEAR(trace[1]["ts"].get<double>() - trace[0]["ts"].get<double>(),
              recorder.events()[1].seconds * 1e6, 0.1);
}

}  // namespace
}  // namespace sirocco
