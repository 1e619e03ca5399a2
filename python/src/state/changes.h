// What has changed in a heap since it was walked, and how to take it back.
#pragma once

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
  // An attribute that changed under a name that the call never assigned. That
  // was another thread's doing, so it is in neither list.
  nb::object foreign;
};

// The writes that take `node` from one of these contents to the other.
Change ChangeBetween(const Heap& heap, int node, const Contents& before,
                     const Contents& after);

std::vector<Change> FindChanges(const Heap& heap);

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
