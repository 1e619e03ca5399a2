// The threads for hosts that bring none of their own.
#pragma once

#include <sched.h>

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "runtime/host.h"

namespace sirocco {

// The CPUs that the calling thread may run on.
int AffinityCpus();
// The CPUs that this process may keep busy: those, or fewer if a control group
// limits its time. Files are read under `root`.
int CpuQuota(const std::string& root = "");

// It serves one Run at a time. A caller that finds it busy, like a forked
// child, does the work on its own thread.
class ThreadPool final : public ParallelFor {
 public:
  // `threads` counts the caller's own.
  explicit ThreadPool(int threads = CpuQuota());
  ~ThreadPool() override;

  int thread_count() const override;
  void Run(absl::FunctionRef<void(int index)> worker) override;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Spins until `done`, and says whether that came about in some 50 microseconds.
template <typename Predicate>
bool SpinBriefly(Predicate done) {
  constexpr int kSpins = 2048;
  for (int spin = 0; spin < kSpins; ++spin) {
    if (done()) return true;
    __builtin_ia32_pause();
  }
  return false;
}

// Waits for a thread that is at work, and lends it the CPU if it takes long.
template <typename Predicate>
void SpinUntil(Predicate done) {
  if (SpinBriefly(done)) return;
  while (!done()) sched_yield();
}

}  // namespace sirocco
