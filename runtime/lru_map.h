// Maps that forget what was used least recently.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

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

  // `key` must be absent. Others go until the total cost fits the capacity,
  // into `evicted` if there is one.
  Mapped& Insert(const Key& key, Mapped value, int64_t cost = 1,
                 std::vector<Mapped>* evicted = nullptr) {
    while (cost_ + cost > capacity_ && !entries_.empty()) {
      if (evicted) evicted->push_back(std::move(entries_.back().value));
      Erase(std::prev(entries_.end()));
    }
    // All that can run out of memory comes before the entry counts.
    std::list<Entry> fresh;
    fresh.push_front({key, std::move(value), cost});
    positions_[key] = fresh.begin();
    entries_.splice(entries_.begin(), fresh);
    cost_ += cost;
    return entries_.front().value;
  }

  // Takes out the values whose keys match.
  template <typename Predicate>
  std::vector<Mapped> Extract(Predicate matches) {
    std::vector<Mapped> values;
    for (auto next = entries_.begin(); next != entries_.end();) {
      const auto entry = next++;
      if (!matches(entry->key)) continue;
      values.push_back(std::move(entry->value));
      Erase(entry);
    }
    return values;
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

  void Erase(typename std::list<Entry>::iterator entry) {
    cost_ -= entry->cost;
    positions_.erase(entry->key);
    entries_.erase(entry);
  }

  int64_t capacity_;
  int64_t cost_ = 0;
  std::list<Entry> entries_;  // The latest first.
  absl::flat_hash_map<Key, typename std::list<Entry>::iterator> positions_;
};

// Safe to share among threads. No value is destroyed under its lock.
template <typename Key, typename Value>
class SharedLruMap {
 public:
  using Ref = std::shared_ptr<Value>;

  explicit SharedLruMap(int64_t capacity) : map_(capacity) {}

  // Null if there is none.
  Ref Find(const Key& key) {
    const std::scoped_lock lock(mutex_);
    const Ref* found = map_.Find(key);
    return found != nullptr ? *found : nullptr;
  }

  // Gives the value that the map then holds, which is not `value` if it had
  // one.
  Ref Insert(const Key& key, const Ref& value) {
    std::vector<Ref> evicted;
    const std::scoped_lock lock(mutex_);
    const Ref* found = map_.Find(key);
    return found != nullptr ? *found : map_.Insert(key, value, 1, &evicted);
  }

  template <typename Predicate>
  void EraseIf(Predicate matches) {
    std::vector<Ref> erased;
    const std::scoped_lock lock(mutex_);
    erased = map_.Extract(matches);
  }

  void Clear() {
    EraseIf([](const Key&) { return true; });
  }

 private:
  std::mutex mutex_;
  LruMap<Key, Ref> map_;
};

}  // namespace sirocco
