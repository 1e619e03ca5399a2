// What the passes that move work between steps share.
#pragma once

#include <optional>
#include <vector>

#include "compiler/kernel_builder.h"
#include "compiler/plan.h"

namespace sirocco {

// What a step touches, which decides what it may be moved past.
struct StepFootprint {
  std::vector<int> reads;  // Aliases, in order.
  std::vector<int> writes;
  // An error must leave the caller's tensors as eager leaves them, so these two
  // kinds of step keep their order.
  bool may_fail = false;
  bool writes_input = false;
  // A step after a guard may rely on it, and so must not fail before it.
  bool is_guard = false;

  StepFootprint() = default;
  StepFootprint(const Plan& plan, const Step& step);
  bool ReadsFrom(const StepFootprint& other) const;
  bool MustStayInOrderWith(const StepFootprint& other) const;
};

// An address seen as a layout over the kernel's axes, in which those that it
// does not use have size 1. Nothing if it has a // or % of an axis.
std::optional<Layout> LayoutOfAddress(const Kernel& kernel,
                                      const Expr& address);
// That layout, if it covers all of the buffer, each element once.
std::optional<Layout> LayoutIfWhole(const Plan& plan, const Kernel& kernel,
                                    int buffer, const Expr& address);

// Replaces axis i by `values[i]`.
KernelBuilder::Rewriting WithAxes(std::vector<Expr> values);
// Imports all of `kernel`, stores included, into `builder`, and finishes it.
Kernel Rebuild(KernelBuilder builder, const Kernel& kernel,
               const KernelBuilder::Rewriting& rewriting = {});

// Whether a fused kernel is valid, and small enough to compile and launch.
bool IsViable(const Plan& plan, const Kernel& kernel);

// Makes an unbound step use buffer `renamed[i]` wherever it loads, stores or
// passes on buffer i.
void RenameBuffers(const std::vector<int>& renamed, Step& step);

// Puts the origins of `earlier` before those of `step`, each once.
void PrependOrigins(const Step& earlier, Step& step);

// Whether some stride is negative. Contractions are kept from such layouts,
// which the vendors' libraries do not take.
bool IsReversed(const Layout& layout);

}  // namespace sirocco
