// A host that runs out of memory gets an error, and its next call works.
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sirocco/sirocco.h"
#include "tests/runtime/c_api_support.h"

namespace sirocco::api {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Property;
using ::testing::Throws;

// More than any address space, when squared.
constexpr int64_t kHuge = int64_t{1} << 23;

Tensor Outer(const Tensor& x) { return x.Reshape({x.size(0), 1}) * x; }

auto RunsOutOfMemory() {
  return Throws<Error>(
      AllOf(Property(&Error::code, SIROCCO_RESOURCE_EXHAUSTED),
            Property(&Error::what, HasSubstr("out of memory"))));
}

void ExpectRecovery(const Function& f, float (*expected)(float size)) {
  for (const int size : {2, 3}) f({Filled(size)});
  for (const int size : {3, 40}) {
    EXPECT_THAT([&] { f({Filled(kHuge)}); }, RunsOutOfMemory());
    EXPECT_THAT(f({Filled(size)})[0].ToVector<float>(), Each(expected(size)));
  }
}

TEST(OutOfMemoryTest, ForAnOutput) {
  const Runtime runtime;
  const Function f(runtime, "f", [](const Tracer&, const Inputs& in) {
    return Outer(in[0]);
  });
  ExpectRecovery(f, [](float) { return 1.0F; });
}

TEST(OutOfMemoryTest, ForTheArena) {
  const Runtime runtime;
  const Function f(runtime, "f", [](const Tracer&, const Inputs& in) {
    const Tensor square = Matmul(Outer(in[0]), Outer(in[0]));
    return Matmul(square, square).Sum(0);
  });
  ExpectRecovery(f, [](float size) { return size * size * size * size; });
}

// Lets the address space grow by `bytes` at most, while it lives.
class AddressLimit {
 public:
  explicit AddressLimit(int64_t bytes) {
    getrlimit(RLIMIT_AS, &usual_);
    int64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlimit tight = {static_cast<rlim_t>(pages * getpagesize() + bytes),
                          usual_.rlim_max};
    EXPECT_EQ(setrlimit(RLIMIT_AS, &tight), 0);
  }
  AddressLimit(const AddressLimit&) = delete;
  AddressLimit& operator=(const AddressLimit&) = delete;
  ~AddressLimit() { setrlimit(RLIMIT_AS, &usual_); }

 private:
  rlimit usual_ = {};
};

TEST(OutOfMemoryTest, ForACompile) {
  const Runtime runtime;
  const Function f(runtime, "f", [](const Tracer&, const Inputs& in) {
    return Outer(in[0]).Sum(0);
  });
  {
    const AddressLimit limit(48 << 20);
    EXPECT_THAT([&] { f({Filled(5)}); }, RunsOutOfMemory());
  }
  EXPECT_THAT(f({Filled(5)})[0].ToVector<float>(), Each(5));
}

}  // namespace
}  // namespace sirocco::api
