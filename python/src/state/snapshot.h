// Python's state at one moment, and a rehearsal that starts from it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "python/src/state/changes.h"
#include "python/src/state/guard.h"
#include "python/src/state/heap.h"
#include "python/src/state/inspector.h"

namespace sirocco::python {

// The first walk goes by an earlier call's names, and finds the inputs. The
// rehearsal then grows a heap of its own, which the guard is made from.
class Snapshot {
 public:
  // `uses` may be null, and `function` None.
  Snapshot(Inspector& inspector, std::shared_ptr<Uses> uses,
           nb::object function, const nb::tuple& args, const nb::dict& kwargs,
           const std::vector<std::string>& varying);

  // The object and the path of each, and whether it came from the arguments.
  nb::list Inputs() const;
  std::vector<std::string> ChangedNumbers(const Guard& older) const;
  Stores FindStores(const Uses& uses) const {
    return Stores(FindChanges(heap_, uses));
  }

  // Gives the new args and kwargs. May throw Obstacle.
  nb::tuple Substitute(const nb::dict& stand_ins);
  // May throw Obstacle.
  std::shared_ptr<Heap> BeginRehearsal(std::shared_ptr<Uses> uses);
  // Gives the guard, the effects and the leaves. May throw Obstacle.
  nb::tuple Conclude(nb::handle result, nb::handle is_leaf, nb::handle probes);
  void Restore();

 private:
  void SubstituteIn(int at, std::vector<nb::object>& replacements,
                    std::vector<Change>& changes);
  void ReachAllInputs();
  Guard::Numbers Numbers() const;

  Inspector& inspector_;
  nb::object function_;
  Heap heap_;
  nb::object args_;
  nb::object kwargs_;
  std::vector<nb::object> stand_ins_;  // By input. Null where there is none.
  Stores substitution_;
  std::shared_ptr<Heap> rehearsed_;
};

}  // namespace sirocco::python
