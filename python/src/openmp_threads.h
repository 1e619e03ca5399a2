// Torch's own OpenMP threads. A second pool would fight them for the cores.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

namespace sirocco::python {

class OpenMpThreads {
 public:
  // Finds the OpenMP runtime that the loaded `library` calls.
  explicit OpenMpThreads(const std::string& library);

  // False if torch has no OpenMP, and in a forked child.
  bool usable() const { return parallel_ != nullptr; }
  // The parent's threads do not exist in a child, and OpenMP would wait for
  // them for ever.
  void NoteFork() { parallel_ = nullptr; }
  // A caller works alone while other callers keep the cores busy.
  void Run(int threads, void (*worker)(void* job, int32_t index),
           void* job) const;

 private:
  void (*parallel_)(void (*body)(void*), void* data, unsigned threads,
                    unsigned flags) = nullptr;
  int (*thread_index_)() = nullptr;
  int (*core_count_)() = nullptr;
  mutable std::atomic<int> busy_ = 0;  // The threads that calls have asked for.
};

}  // namespace sirocco::python
