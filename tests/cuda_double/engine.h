// Runs a grid on the CPU, with one fiber for each thread.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "tests/cuda_double/fiber.h"
#include "tests/cuda_double/memory.h"
#include "tests/cuda_double/shared_memory.h"

namespace sirocco::cuda_double {

struct CpuKernel {
  std::string name;
  // Runs one thread. Each argument is in the low bytes of its word.
  void (*entry)(const uint64_t* arguments) = nullptr;
  std::vector<int> parameter_bytes;
  int required_threads = 0;  // "nvvm.reqntid", or 0.
  int max_threads = 1024;    // "nvvm.maxntid"
  SharedLayout shared;
};

struct Grid {
  std::array<uint32_t, 3> blocks = {1, 1, 1};
  int threads = 1;
  std::vector<uint64_t> arguments;
  // Whether it may start before the kernel ahead of it has ended.
  bool is_dependent = false;
};

struct Fault {
  enum Kind : uint8_t { kIllegalAddress, kMisalignedAddress, kOther };
  Kind kind = kOther;
  std::string text;
};

class Engine {
 public:
  Engine(Memory& memory, uint64_t seed) : memory_(memory), random_(seed) {}

  // Stops at the first fault.
  std::optional<Fault> Run(const CpuKernel& kernel, const Grid& grid,
                           int device);

 private:
  Memory& memory_;
  std::mt19937_64 random_;
  StackPool stacks_;
  LaunchOrder order_;
};

// What rewritten kernels call while Engine::Run is running them.
namespace hooks {

enum class ShuffleMode : uint8_t { kIndex, kUp, kDown, kButterfly };
enum class Register : uint8_t { kThread, kThreads, kBlock, kBlocks, kLane };

// Checks an access of an AccessKind, and returns the host's address for it.
void* Access(uint64_t address, uint32_t bytes, uint32_t alignment,
             uint32_t kind);
uint32_t ReadRegister(uint32_t which, uint32_t dimension);
// A site tells one instruction from another.
void Barrier(uint32_t site);
uint32_t Shuffle(uint32_t site, uint32_t mode, uint32_t members, uint32_t value,
                 uint32_t lane, uint32_t clamp);
// mma.m16n8k16 of f16 or bf16 pairs with f32 sums, and each of its results.
void MultiplyTiles(uint32_t site, uint32_t dtype, uint32_t a0, uint32_t a1,
                   uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1, float c0,
                   float c1, float c2, float c3);
float TileResult(uint32_t index);
void WaitForPreviousKernel();
void Trap();

}  // namespace hooks
}  // namespace sirocco::cuda_double
