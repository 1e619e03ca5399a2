#include "tests/cuda_double/fiber.h"

#include <sys/mman.h>

#include <algorithm>

#include "absl/base/config.h"

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
#include <sanitizer/common_interface_defs.h>
#endif

asm(R"(
  .pushsection .text
  .globl sirocco_switch_context
  .hidden sirocco_switch_context
  .type sirocco_switch_context, @function
sirocco_switch_context:
  push %rbp
  push %rbx
  push %r12
  push %r13
  push %r14
  push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15
  pop %r14
  pop %r13
  pop %r12
  pop %rbx
  pop %rbp
  ret
  .size sirocco_switch_context, . - sirocco_switch_context
  .popsection
)");

namespace sirocco::cuda_double {

void* MakeContext(std::byte* stack_top, void (*entry)()) {
  constexpr int kSavedRegisters = 6;
  // The last slot stands for `entry`'s return address, and aligns the stack.
  void** frame = reinterpret_cast<void**>(stack_top) - (kSavedRegisters + 2);
  std::fill_n(frame, kSavedRegisters + 2, nullptr);
  frame[kSavedRegisters] = reinterpret_cast<void*>(entry);
  return static_cast<void*>(frame);
}

void VisitFiber(void** save, void* resume,
                [[maybe_unused]] std::byte* stack_top) {
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
  // The calls only note which stack is in use, so this side can make them all.
  // Fibers share the thread's fake stack, since making one for each is slow.
  constexpr size_t kBytes = StackPool::kStackBytes / 2;
  void* fake_stack = nullptr;
  const void* own_stack = nullptr;
  size_t own_bytes = 0;
  __sanitizer_start_switch_fiber(&fake_stack, stack_top - kBytes, kBytes);
  __sanitizer_finish_switch_fiber(fake_stack, &own_stack, &own_bytes);
  SwitchContext(save, resume);
  __sanitizer_start_switch_fiber(&fake_stack, own_stack, own_bytes);
  __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
#else
  SwitchContext(save, resume);
#endif
}

StackPool::~StackPool() {
  for (void* mapping : mappings_) munmap(mapping, kStackBytes);
}

std::byte* StackPool::Take() {
  if (!idle_.empty()) {
    std::byte* top = idle_.back();
    idle_.pop_back();
    return top;
  }
  void* mapping =
      mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  mprotect(mapping, 4096, PROT_NONE);
  mappings_.push_back(mapping);
  // Staggered, so that the tops do not all compete for the same cache sets.
  const size_t stagger = mappings_.size() % 64 * 576;
  return static_cast<std::byte*>(mapping) + kStackBytes - stagger;
}

}  // namespace sirocco::cuda_double
