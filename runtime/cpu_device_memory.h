// Working memory for calls on the CPU, kept warm between them.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <thread>

#include "absl/status/status.h"

namespace sirocco {

// Pages that only grow, straight from the system so that freeing returns them.
class PageBlock {
 public:
  enum class Pages : uint8_t { kHugeIfLarge, kSmall };

  PageBlock() = default;
  explicit PageBlock(Pages pages) : pages_(pages) {}
  PageBlock(const PageBlock&) = delete;
  PageBlock& operator=(const PageBlock&) = delete;
  ~PageBlock() { Free(); }

  // Growing loses the contents.
  absl::Status Reserve(int64_t bytes) {
    return bytes <= capacity_ ? absl::OkStatus() : Grow(bytes);
  }
  std::byte* data() const { return data_; }

 private:
  absl::Status Grow(int64_t bytes);
  void Free();

  Pages pages_ = Pages::kHugeIfLarge;
  std::byte* data_ = nullptr;
  int64_t capacity_ = 0;
};

// Idle objects. It has no lock, so it is sound after a fork, and a thread tends
// to get back the object that it left.
template <typename T>
class IdlePool {
 public:
  ~IdlePool() { Clear(); }

  // Null if there is none.
  std::unique_ptr<T> Take() {
    for (size_t i = Home(), end = i + kSlots; i < end; ++i) {
      std::atomic<T*>& slot = slots_[i % kSlots].object;
      if (slot.load(std::memory_order_relaxed) == nullptr) continue;
      if (T* object = slot.exchange(nullptr)) return std::unique_ptr<T>(object);
    }
    return nullptr;
  }

  // Destroys the object if the pool is full.
  void Put(std::unique_ptr<T> object) {
    T* const idle = object.release();
    for (size_t i = Home(), end = i + kSlots; i < end; ++i) {
      T* empty = nullptr;
      if (slots_[i % kSlots].object.compare_exchange_strong(empty, idle))
        return;
    }
    delete idle;
  }

  void Clear() {
    for (Slot& slot : slots_) delete slot.object.exchange(nullptr);
  }

 private:
  static constexpr size_t kSlots = 256;
  struct alignas(64) Slot {
    std::atomic<T*> object = nullptr;
  };

  static size_t Home() {
    return std::hash<std::thread::id>()(std::this_thread::get_id()) % kSlots;
  }

  std::array<Slot, kSlots> slots_;
};

}  // namespace sirocco
