// What has changed in a heap since it was walked, and how to take it back.
#pragma once

#include <string>
#include <vector>

#include "python/src/state/heap.h"

namespace sirocco::python {

// The part of an object's contents that a heap follows.
struct Contents {
  std::vector<Entry> attributes;
  std::vector<Entry> items;
};

struct Change {
  int node;
  nb::object target;  // The class, for a class's dict.
  Kind kind;
  std::vector<Entry> redo;
  std::vector<Entry> undo;
  // The path of something that changed where the call never wrote, or empty.
  // That was another thread's doing, which the two lists leave alone.
  std::string foreign;
};

// The writes that take `node` from one of these contents to the other.
Change ChangeBetween(const Heap& heap, int node, const Contents& before,
                     const Contents& after);

// Of what an edit to `node` writes.
std::string PathOf(const Heap& heap, int node, const Entry& edit);

// `uses` are those of the call that has run since.
std::vector<Change> FindChanges(const Heap& heap, const Uses& uses);

class Stores {
 public:
  Stores() = default;
  explicit Stores(std::vector<Change> changes) : changes_(std::move(changes)) {}

  void Undo() const;
  void Redo() const;

 private:
  std::vector<Change> changes_;
};

}  // namespace sirocco::python
