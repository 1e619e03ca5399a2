// A map that forgets what was used least recently.
#pragma once

#include <cstdint>
#include <list>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace sirocco {

// Not safe to share among threads.
template <typename Key, typename Mapped>
class LruMap {
 public:
  explicit LruMap(int64_t capacity) : capacity_(capacity) {}

  Mapped* Find(const Key& key) {
    const auto found = positions_.find(key);
    if (found == positions_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->value;
  }

  // `key` must be absent. Others go until the total cost fits the capacity.
  Mapped& Insert(const Key& key, Mapped value, int64_t cost = 1) {
    cost_ += cost;
    while (cost_ > capacity_ && !entries_.empty()) {
      cost_ -= entries_.back().cost;
      positions_.erase(entries_.back().key);
      entries_.pop_back();
    }
    entries_.push_front({key, std::move(value), cost});
    positions_[key] = entries_.begin();
    return entries_.front().value;
  }

  void Clear() {
    positions_.clear();
    entries_.clear();
    cost_ = 0;
  }

 private:
  struct Entry {
    Key key;
    Mapped value;
    int64_t cost;
  };

  int64_t capacity_;
  int64_t cost_ = 0;
  std::list<Entry> entries_;  // The latest first.
  absl::flat_hash_map<Key, typename std::list<Entry>::iterator> positions_;
};

}  // namespace sirocco
