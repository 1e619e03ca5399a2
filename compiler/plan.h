// A graph as steps over buffers. Lowering makes one step per statement, and the
// later passes turn that into what the runtime replays.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "compiler/kernel.h"
#include "symbolic/graph.h"

namespace sirocco {

struct Buffer {
  enum Home : uint8_t {
    kArena,
    // Follows from fixed inputs alone, so it is kept from call to call.
    kFolded,
    kInput,
    kHostAllocated,  // An output or a host call sees it.
    kHostResult,
  };
  TensorType type;
  Home home = kArena;
  int input = -1;  // Its position among the graph's inputs.
  // Buffers that may share memory have the same alias, which is one of them.
  int alias = -1;
  int slot = -1;  // In the arena, once memory is planned.
  // Laid out for its readers, which therefore never recompute it.
  bool is_staged = false;
  bool is_fixed = false;  // Of an input: see Input::is_fixed.

  Expr size() const { return type.layout.End() - type.layout.Begin(); }
};

struct View {
  int buffer = -1;
  Layout layout;
};

// What it means when a kCheck node fails.
struct Fault {
  absl::StatusCode code = absl::StatusCode::kInvalidArgument;
  // "$0" stands for the culprit and "$1" for `limit`.
  std::string problem;
  Expr limit;
  OriginRef origin;
};

struct Step {
  enum Kind : uint8_t { kKernel, kHostCall, kTransfer, kGuard };
  Kind kind = kKernel;
  std::vector<OriginRef> origins;

  // At first the kernel names the plan's buffers, symbols and faults directly.
  // BindKernels renumbers them from 0, and lists here what they stood for.
  DeviceId device;
  Kernel kernel;
  std::vector<int> buffers;
  std::vector<Expr> symbols;
  std::vector<int> faults;

  // A transfer has one operand, a whole buffer, and one result like it. A guard
  // has one, a bool on the CPU, and `host_name` says what it means if that is
  // false.
  int64_t host_id = 0;
  std::string host_name;
  std::vector<std::variant<View, Expr>> operands;
  std::vector<int> results;

  // The plan's buffers, each once and in order.
  std::vector<int> Reads() const;
  std::vector<int> Writes() const;
};

// An identifier made of the kernel's kind and its ops: "matmul_addmm_gelu".
std::string KernelName(const Step& step);

struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<Fault> faults;
  std::vector<View> outputs;
  // Buffers with the same slot take turns in one stretch of a device's arena.
  int slot_count = 0;

  int AddBuffer(TensorType type, Buffer::Home home = Buffer::kArena);
};

// The first and last steps that touch a buffer; -1 if none does.
struct Lifetime {
  int first = -1;
  int last = -1;
};
std::vector<Lifetime> Lifetimes(const Plan& plan);

// Checks that every buffer is written before it is read, and that each kernel
// keeps the promises of kernel.h that fusion could break.
absl::Status Verify(const Plan& plan);
// Why the kernel of an unbound step is not valid, or nothing if it is.
absl::string_view FindFlaw(const Plan& plan, const Kernel& kernel);

std::string ToString(const Plan& plan);

}  // namespace sirocco
