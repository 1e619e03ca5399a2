// Objects behind the opaque handles of a C API.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <utility>

namespace sirocco::cuda_double {

// No handle is given out twice, so a stale one is always noticed.
template <typename Handle>
Handle NewHandle() {
  static std::atomic<uintptr_t> next = 0x1000;
  return reinterpret_cast<Handle>(next += 16);
}

template <typename Handle, typename Object>
class HandleTable {
 public:
  Handle Add(Object object) {
    return objects_.emplace(NewHandle<Handle>(), std::move(object))
        .first->first;
  }
  // Null if there is none. An object stays in place until it is removed.
  Object* Find(Handle handle) {
    const auto found = objects_.find(handle);
    return found == objects_.end() ? nullptr : &found->second;
  }
  bool Remove(Handle handle) { return objects_.erase(handle) > 0; }

  auto begin() { return objects_.begin(); }
  auto end() { return objects_.end(); }

 private:
  std::map<Handle, Object> objects_;
};

}  // namespace sirocco::cuda_double
