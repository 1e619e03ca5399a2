// A block's shared memory, with a race detector that does not depend on the
// order in which threads run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "tests/cuda_double/memory.h"

namespace sirocco::cuda_double {

struct SharedArray {
  uint64_t bytes = 0;
  uint64_t alignment = 1;
};

struct SharedLayout {
  std::vector<SharedArray> arrays;
  // A power of two that divides the address and size of every access. Races
  // are tracked in words of this size.
  uint64_t word_bytes = 16;
};

class SharedMemory {
 public:
  // The address that kernels know an array by. It is aligned no better than
  // the array asks.
  static uint64_t AddressOf(size_t index, const SharedArray& array);
  static bool IsSharedAddress(uint64_t address) { return address >> 61 == 1; }

  explicit SharedMemory(const SharedLayout& layout);

  void StartBlock();
  void PassBarrier() { ++phase_; }
  // Where the host keeps the range, or null if `problem` says what is wrong.
  std::byte* Access(uint64_t address, uint64_t bytes, AccessKind kind,
                    int thread);
  const std::string& problem() const { return problem_; }

 private:
  static constexpr int16_t kNobody = -1;
  static constexpr int16_t kSeveral = -2;

  // The threads that touched a word since the last barrier.
  struct Word {
    uint64_t phase = 0;
    int16_t loader = kNobody;
    int16_t storer = kNobody;
    int16_t atomic_updater = kNobody;
  };
  struct Array {
    uint64_t address;
    std::vector<std::byte> data;
    std::vector<Word> words;
  };

  // Returns a thread that the access races with, kSeveral or kNobody.
  int Touch(Word& word, AccessKind kind, int thread) const;

  std::vector<Array> arrays_;
  int word_shift_;
  uint64_t phase_ = 0;
  std::string problem_;
};

}  // namespace sirocco::cuda_double
