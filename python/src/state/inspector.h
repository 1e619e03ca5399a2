// What all snapshots, observers and guards of a process share.
#pragma once

#include <memory>

#include "python/src/state/monitor.h"
#include "python/src/state/rules.h"
#include "python/src/state/watcher.h"

namespace sirocco::python {

struct Inspector {
  explicit Inspector(nb::handle purity)
      : policy(purity),
        watcher(std::make_shared<Watcher>(purity.attr("Probe")())) {}

  const Policy policy;
  Monitor monitor;
  const std::shared_ptr<Watcher> watcher;
};

}  // namespace sirocco::python
