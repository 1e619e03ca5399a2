// Profiles, through the C++ header and so through the C interface.
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sirocco/sirocco.h"
#include "tests/runtime/c_api_support.h"

namespace sirocco::api {
namespace {

using nlohmann::json;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;

std::vector<json> EventsOf(Profile& profile, const std::string& kind) {
  const json trace = json::parse(profile.Trace());
  std::vector<json> events;
  for (const json& event : trace["traceEvents"]) {
    if (event.value("cat", "") == kind) events.push_back(event);
  }
  return events;
}

class ProfileTest : public ::testing::Test {
 protected:
  Runtime runtime_;
  Function twice_{runtime_, "twice",
                  [](const Tracer&, const Inputs& in) { return in[0] * 2; }};
};

TEST_F(ProfileTest, ShowsACompileAndEachRunOnItsThread) {
  Profile profile(runtime_);
  twice_({Filled(10)});
  std::thread([&] { twice_({Filled(10)}); }).join();
  EXPECT_THAT(EventsOf(profile, "recording"), SizeIs(1));
  EXPECT_THAT(EventsOf(profile, "pass"), Not(IsEmpty()));
  EXPECT_THAT(EventsOf(profile, "code generation"), SizeIs(1));
  const std::vector<json> kernels = EventsOf(profile, "kernel");
  ASSERT_THAT(kernels, SizeIs(2));
  EXPECT_EQ(kernels[0]["tid"], gettid());
  EXPECT_NE(kernels[1]["tid"], gettid());
  EXPECT_EQ(kernels[0]["args"]["bytes"], 80);
  EXPECT_EQ(kernels[0]["args"]["flops"], 10);
  EXPECT_THAT(profile.Table(), HasSubstr("c_api_profile_test.cc:"));
}

TEST_F(ProfileTest, SaysWhyEachGuardMissed) {
  const Function magnitude(
      runtime_, "magnitude", [](const Tracer&, const Inputs& in) {
        return (in[0].Sum(0) > 0).Item<bool>() ? in[0] * 2 : -in[0];
      });
  magnitude({Filled(3)});
  Profile profile(runtime_);
  magnitude({Filled(3)});
  magnitude({Filled(3, -1)});
  magnitude({Filled(5)});
  std::vector<std::string> reasons;
  for (const json& miss : EventsOf(profile, "guard miss")) {
    reasons.push_back(miss["args"]["reason"]);
  }
  EXPECT_THAT(reasons,
              ElementsAre(HasSubstr("a value that the body reads"),
                          AllOf(HasSubstr("argument 0"), HasSubstr("5"))));
}

TEST_F(ProfileTest, ProfilesOverlapAndRecordNothingOnceStopped) {
  Profile outer(runtime_);
  twice_({Filled(4)});
  Profile inner(runtime_);
  twice_({Filled(4)});
  outer.Stop();
  twice_({Filled(4)});
  twice_({Filled(4)});
  inner.Stop();
  EXPECT_FALSE(sirocco_runtime_is_profiled(runtime_.get()));
  twice_({Filled(4)});
  EXPECT_THAT(EventsOf(outer, "kernel"), SizeIs(2));
  EXPECT_THAT(EventsOf(inner, "kernel"), SizeIs(3));
}

TEST(ProfileLifetimeTest, OutlivesItsRuntimeAndTakesAnyBytes) {
  std::optional<Runtime> runtime(std::in_place);
  Profile profile(*runtime);
  const sirocco_detail detail = {"reason", "a\nb"};
  const sirocco_label label = {"mine", "\"\\\xff", &detail, 1};
  Check(
      sirocco_runtime_add_span(runtime->get(), &label, sirocco_profile_now()));
  Check(sirocco_runtime_add_instant(runtime->get(), &label));
  runtime.reset();
  const std::vector<json> events = EventsOf(profile, "mine");
  ASSERT_THAT(events, SizeIs(2));
  EXPECT_EQ(events[0]["name"], "\"\\\ufffd");
  EXPECT_EQ(events[1]["args"]["reason"], "a\nb");
  EXPECT_THAT(profile.Table(), HasSubstr("\"\\\ufffd   a\\nb\n"));
}

TEST_F(ProfileTest, CannotBeReadWhileItIsOn) {
  sirocco_profile* profile = nullptr;
  Check(sirocco_profile_start(runtime_.get(), &profile));
  sirocco_status* status = sirocco_profile_write_trace(profile, {});
  EXPECT_EQ(sirocco_status_code(status), SIROCCO_FAILED_PRECONDITION);
  sirocco_status_free(status);
  sirocco_profile_free(profile);
  EXPECT_FALSE(sirocco_runtime_is_profiled(runtime_.get()));
}

}  // namespace
}  // namespace sirocco::api
