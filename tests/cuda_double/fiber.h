// User-level threads for x86-64. A switch saves six registers and makes no
// system call.
#pragma once

#include <cstddef>
#include <vector>

namespace sirocco::cuda_double {

// Stores the running context in `*save` and continues `resume`.
void SwitchContext(void** save, void* resume) asm("sirocco_switch_context");

// A context that calls `entry`, which must not return, on the given stack.
void* MakeContext(std::byte* stack_top, void (*entry)());

// As SwitchContext, from a thread's own stack to a fiber that will switch back.
// AddressSanitizer is told of the other stack meanwhile.
void VisitFiber(void** save, void* resume, std::byte* stack_top);

// Stacks are named by their tops, and each ends in a guard page.
class StackPool {
 public:
  static constexpr size_t kStackBytes = 512 << 10;

  StackPool() = default;
  StackPool(const StackPool&) = delete;
  StackPool& operator=(const StackPool&) = delete;
  ~StackPool();

  // Null if the system is out of memory.
  std::byte* Take();
  void Give(std::byte* top) { idle_.push_back(top); }

 private:
  std::vector<void*> mappings_;
  std::vector<std::byte*> idle_;
};

}  // namespace sirocco::cuda_double
