// What a CUDA schedule produces, and what the runtime launches.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/kernel.h"
#include "compiler/target.h"
#include "kernels/code_builder.h"

namespace sirocco {

struct CudaMachine {
  int sm = 90;  // Compute capability, times 10.
  int multiprocessors = 132;
  // Each kernel waits for the one before it ahead of any global access that
  // could depend on it, so that launches may overlap. Needs sm_90.
  bool dependent_launch = false;
};

// A launch of a generated function. Its parameters are, in order: a pointer for
// each of the kernel's buffers; a pointer to the scratch; a pointer to the
// fault record; the launch's tag (i64); an i64 for each symbol; and an i64 for
// each of `parameters`. Shared memory is static. A failed check stores its
// culprit in the record's second i64, and tag + its number in the first, in
// one access, so the record is aligned to 16 bytes.
struct CudaGrid {
  int function = 0;  // Into CudaSchedule::functions.
  std::array<int64_t, 3> blocks = {1, 1, 1};
  int threads = 128;  // Blocks are one-dimensional.
  std::vector<int64_t> parameters;
};

// Memory that a library call reads or writes.
struct CudaOperand {
  static constexpr int kScratch = -1;
  int buffer = kScratch;  // Or one of the kernel's.
  int64_t byte_offset = 0;
};

// result[i] = activation(a[i] b[i] + bias + addend[i]) for each i below
// `batch`. Strides count elements, and each matrix has a row or column stride
// of 1; the result and addend have a column stride of 1.
struct CudaGemm {
  struct Matrix {
    CudaOperand memory;
    int64_t batch_stride = 0;
    int64_t row_stride = 0;
    int64_t column_stride = 1;
  };
  enum class Activation : uint8_t { kNone, kRelu, kGeluTanh };

  DType dtype = DType::kF32;         // Of a and b.
  DType result_dtype = DType::kF32;  // Also of bias and addend.
  int64_t batch = 1, m = 0, n = 0, k = 0;
  Matrix a, b, result;
  std::optional<CudaOperand> bias;  // n consecutive elements.
  std::optional<Matrix> addend;
  Activation activation = Activation::kNone;
  bool tf32 = false;
  bool reduced_precision = false;
};

// Half-precision attention. Each array is [batch, heads, rows, columns], and
// every last stride is 1. Key and value may have fewer heads than the query.
struct CudaAttention {
  struct Array {
    CudaOperand memory;
    std::array<int64_t, 4> shape;
    std::array<int64_t, 4> strides;
  };
  DType dtype = DType::kBF16;
  Array query, key, value, result;
  std::optional<Array> bias;  // Of `dtype`; its sizes may be 1.
  double scale = 1;
  bool causal = false;
};

// As in Convolution, by whose Array the memory and shapes go. No size is 0.
struct CudaConvolution {
  using Shape = std::array<int64_t, 4>;
  // Dense, with axis 1 innermost.
  static Shape StridesOf(const Shape& shape) {
    return {shape[1] * shape[2] * shape[3], 1, shape[1] * shape[3], shape[1]};
  }

  DType dtype = DType::kF32;
  Convolution::Array result = Convolution::kResponse;
  std::array<CudaOperand, 3> memory;
  std::array<Shape, 3> shapes;
  std::array<int64_t, 2> stride, padding, dilation;
  bool tf32 = false;
};

using CudaCommand =
    std::variant<CudaGrid, CudaGemm, CudaAttention, CudaConvolution>;

// Commands run in order. Scratch is aligned to 256 bytes, is kept across them,
// and starts with arbitrary contents.
struct CudaLaunchPlan {
  std::vector<CudaCommand> commands;
  int64_t scratch_bytes = 0;
};

struct CudaLaunchFacts {
  absl::Span<const int64_t> symbols;
  // Bit i is set if buffer i is not aligned to 16 bytes. Kernels have at most
  // 64 buffers.
  uint64_t misaligned = 0;
  // Bit i is set if a kernel that may still be running writes buffer i.
  uint64_t unsettled = 0;
  // False once a library has turned this launch down, or is missing.
  bool use_libraries = true;
};

struct CudaSchedule {
  struct Function {
    std::string name;
    // Needed only by unusual launches (misaligned inputs, sizes past 32 bits, a
    // library's refusal), so it is compiled on first use.
    bool is_rare = false;
    // Adds the function to a module. It owns all that it needs.
    std::function<absl::Status(Module&)> emit;
  };
  std::vector<Function> functions;
  // Picks the commands for a launch. It owns all that it needs.
  std::function<CudaLaunchPlan(const CudaLaunchFacts&)> plan;
};

// Function names start with `name`.
using CudaScheduler = absl::StatusOr<CudaSchedule>(const Kernel& kernel,
                                                   const CudaMachine& machine,
                                                   const std::string& name);
CudaScheduler ScheduleCudaLoops, ScheduleCudaScan, ScheduleCudaScatter,
    ScheduleCudaMatmul, ScheduleCudaAttention;
// Picks among them by the kernel's kind.
CudaScheduler ScheduleCuda;

class CudaTarget final : public Target {
 public:
  explicit CudaTarget(CudaMachine machine) : machine_(machine) {}
  bool Accepts(const Kernel& fused) const override;

 private:
  CudaMachine machine_;
};

// The parts of CudaTarget::Accepts.
bool CudaLoopsAccept(const Kernel& fused);
bool CudaMatmulAccepts(const Kernel& fused, const CudaMachine& machine);
bool CudaAttentionAccepts(const Kernel& fused);

}  // namespace sirocco
