#include "sirocco/c_api.h"

#include <array>
#include <cstdlib>
#include <new>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace sirocco {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr DLDataType kF32 = {kDLFloat, 32, 1};
constexpr DLDevice kCpu = {kDLCPU, 0};

struct Outcome {
  explicit Outcome(sirocco_status* status)
      : code(sirocco_status_code(status)),
        message(sirocco_status_message(status)) {
    sirocco_status_free(status);
  }
  sirocco_code code;
  std::string message;
};

#define ASSERT_SUCCEEDS(call) ASSERT_EQ(Outcome(call).message, "")

// A host with no threads, which keeps a copy of what is delivered.
struct Collector {
  static sirocco_status* Allocate(void* context, sirocco_value* value) {
    ++static_cast<Collector*>(context)->live;
    value->owner = value->tensor.data =
        std::aligned_alloc(64, 64 * (value->tensor.shape[0] + 1));
    return nullptr;
  }
  static void Release(void* context, void* owner) {
    --static_cast<Collector*>(context)->live;
    std::free(owner);
  }
  static sirocco_status* Deliver(void* context, const sirocco_value* outputs,
                                 size_t /*count*/) {
    auto& self = *static_cast<Collector*>(context);
    self.integer = outputs[0].integer;
    const auto* data = static_cast<const float*>(outputs[1].tensor.data);
    self.values.assign(data, data + outputs[1].tensor.shape[0]);
    return nullptr;
  }
  sirocco_host host() {
    return {.context = this,
            .allocate = Allocate,
            .release = Release,
            .deliver = Deliver};
  }

  int live = 0;
  int64_t integer = 0;
  std::vector<float> values;
};

// Compiles (3 * n, x * 0.5) for x of any length n.
class CApiTest : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_SUCCEEDS(sirocco_runtime_new(nullptr, &runtime_));
    ASSERT_SUCCEEDS(sirocco_builder_new("halve", false, &builder_));
    sirocco_size n;
    ASSERT_SUCCEEDS(sirocco_size_symbol(builder_, 0, 1000, 4, &n));
    const sirocco_tensor_type type = {kF32, kCpu, 1, {n}, {{.constant = 1}}};
    std::array<sirocco_argument, 2> arguments = {
        {{.kind = SIROCCO_ARGUMENT_TENSOR},
         {.kind = SIROCCO_ARGUMENT_REAL, .keyword = "b", .real = 0.5}}};
    ASSERT_SUCCEEDS(sirocco_builder_add_input(builder_, "x", &type, -1,
                                              &arguments[0].tensor));
    const sirocco_tensor* results = nullptr;
    size_t count = 0;
    ASSERT_SUCCEEDS(sirocco_builder_call(builder_, "mul", {arguments.data(), 2},
                                         &results, &count));
    std::array<sirocco_argument, 2> outputs = {
        {{.kind = SIROCCO_ARGUMENT_SIZE},
         {.kind = SIROCCO_ARGUMENT_TENSOR, .tensor = results[0]}}};
    ASSERT_SUCCEEDS(sirocco_size_apply(builder_, SIROCCO_SIZE_MUL, n,
                                       {.constant = 3}, &outputs[0].size));
    ASSERT_SUCCEEDS(
        sirocco_compile(runtime_, builder_, {outputs.data(), 2}, &program_));
  }

  void TearDown() override {
    sirocco_builder_free(builder_);
    sirocco_runtime_free(runtime_);
    sirocco_program_free(program_);
  }

  Outcome Run(std::vector<float> x, const sirocco_host& host,
              DLDataType dtype = kF32) {
    int64_t size = std::ssize(x);
    int64_t stride = 1;
    const sirocco_value value = {
        .is_tensor = true,
        .tensor = {x.data(), kCpu, 1, dtype, &size, &stride}};
    return Outcome(sirocco_program_run(program_, &value, 1, &host));
  }

  sirocco_runtime* runtime_ = nullptr;
  sirocco_builder* builder_ = nullptr;
  sirocco_program* program_ = nullptr;
  Collector collector_;
};

TEST_F(CApiTest, RunsAtAnySizeAndOutlivesItsRuntime) {
  EXPECT_EQ(Run({2, 4, 6}, collector_.host()).message, "");
  EXPECT_THAT(collector_.values, ElementsAre(1, 2, 3));
  EXPECT_EQ(collector_.integer, 9);
  EXPECT_EQ(sirocco_runtime_stats(runtime_).kernel_launches, 1);
  sirocco_runtime_free(std::exchange(runtime_, nullptr));
  EXPECT_EQ(Run({8}, collector_.host()).message, "");
  EXPECT_THAT(collector_.values, ElementsAre(4));
  EXPECT_EQ(collector_.live, 0);
}

TEST_F(CApiTest, ExplainsItsKernels) {
  sirocco_explanation* explanation = nullptr;
  ASSERT_SUCCEEDS(sirocco_explain(runtime_, program_, nullptr, &explanation));
  EXPECT_THAT(explanation->graph, HasSubstr("mul"));
  ASSERT_EQ(explanation->kernel_count, 1);
  EXPECT_THAT(explanation->kernels[0].code, HasSubstr("mul"));
  sirocco_explanation_free(explanation);
}

TEST_F(CApiTest, RefusesBadInput) {
  EXPECT_THAT(Run({1}, collector_.host(), {kDLComplex, 64, 1}).message,
              HasSubstr("argument 0: DLPack dtype with code 5"));
  EXPECT_EQ(Run({1}, collector_.host(), {kDLInt, 32, 1}).code,
            SIROCCO_INVALID_ARGUMENT);
  sirocco_tensor_info info;
  EXPECT_EQ(Outcome(sirocco_builder_describe(builder_, 99, &info)).message,
            "this builder has no tensor 99");
  sirocco_size size;
  EXPECT_EQ(Outcome(sirocco_size_apply(builder_, SIROCCO_SIZE_MOD, {.id = 1},
                                       {.constant = 0}, &size))
                .message,
            "a size is divided by 0, which may not be positive");
}

TEST_F(CApiTest, PassesOnTheHostsFailure) {
  sirocco_host host = collector_.host();
  host.deliver = [](void*, const sirocco_value*, size_t) {
    return sirocco_status_new(SIROCCO_ABORTED, "not wanted");
  };
  const Outcome outcome = Run({1}, host);
  EXPECT_EQ(outcome.code, SIROCCO_ABORTED);
  EXPECT_THAT(outcome.message, HasSubstr("not wanted"));
  EXPECT_EQ(collector_.live, 0);
}

TEST_F(CApiTest, TurnsBadAllocIntoAStatus) {
  sirocco_host host = collector_.host();
  host.allocate = [](void*, sirocco_value*) -> sirocco_status* {
    throw std::bad_alloc();
  };
  EXPECT_EQ(Run({1}, host).code, SIROCCO_RESOURCE_EXHAUSTED);
}

}  // namespace
}  // namespace sirocco
