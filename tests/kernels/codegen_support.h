// What the tests of code generation share.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kernels/code_builder.h"
#include "kernels/jit.h"
#include "kernels/math.h"

namespace sirocco {

struct TestCpu {
  std::string name;  // LLVM's.
  MathTarget math;
  int lanes;
  int native_mask_bytes;
  bool runs_here;

  JitOptions options() const { return {.cpu = name}; }
};

// Generic, AVX2 and AVX-512.
const std::vector<TestCpu>& TestCpus();

// Each fails the test on an error, and then gives null or nothing.
std::unique_ptr<JitCode> CompileOrFail(Module module,
                                       const JitOptions& options);
std::string PtxOrFail(Module module, int sm = 90);

template <typename... Arguments>
void CallGenerated(const JitCode& code, const std::string& name,
                   Arguments... arguments) {
  reinterpret_cast<void (*)(Arguments...)>(code.Find(name).value())(
      arguments...);
}

using MapBody = std::function<Value(absl::Span<const Value>)>;

// Adds `void name(void** arrays, int64_t count)`, which maps the input arrays
// to the one after them. `count` must be a multiple of `lanes`.
void AddMap(Module& module, const std::string& name,
            absl::Span<const DType> inputs, int lanes, const MapBody& body);

// Adds a GPU kernel that does so for one run of lanes.
void AddGpuMap(Module& module, const std::string& name,
               absl::Span<const DType> inputs, int lanes, const MapBody& body);

// How far `actual` is from `exact`, in last places of `dtype`. It is infinite
// unless NaN, infinity and the sign of zero agree.
double UlpError(double actual, double exact, DType dtype);

// Bytes between two pages that fault on any access.
class GuardedMemory {
 public:
  static constexpr int kBytes = 4096;
  GuardedMemory();
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;
  ~GuardedMemory();

  uint8_t* begin() const { return begin_; }
  uint8_t* end() const { return begin_ + kBytes; }

 private:
  uint8_t* begin_;
};

}  // namespace sirocco
