// What was compiled for a call, as text to act on and as a picture.
#pragma once

#include <string>
#include <vector>

#include "runtime/profile/kernel_facts.h"
#include "runtime/program.h"

namespace sirocco {

struct Report {
  // Why something was left to the host.
  struct Remark {
    // As in Explanation::host_calls. Empty for a break.
    std::string host_call;
    std::string reason;
    std::string advice;
  };
  std::vector<const Explanation*> graphs;
  std::vector<Remark> remarks;
};

std::string ToText(const Report& report);
std::string ToDot(const Report& report);

// What the two share.

// A step of a plan, with each symbol at its hint.
struct StepSummary {
  const Step* step = nullptr;
  std::string name;
  std::string layer;
  std::string source;   // Without its folder.
  std::string results;  // Their types.
  Work work;
  // Equal for steps that differ only in their layers' indices.
  std::string likeness;
};

// The first of some graphs whose steps are all alike.
struct GraphSummary {
  const Explanation* graph = nullptr;
  std::vector<StepSummary> steps;
  int count = 1;

  std::string Title() const;
};

std::vector<GraphSummary> Summarize(const Report& report);
// "f32[8,s0]"
std::string ShortType(const TensorType& type, const Layout& layout);

}  // namespace sirocco
