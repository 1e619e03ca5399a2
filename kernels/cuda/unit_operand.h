// An operand that the matrix units take straight from memory.
#pragma once

#include <optional>

#include "kernels/cuda/contraction_function.h"

namespace sirocco::cuda_contraction {

// A load of halves that is contiguous within each aligned run along k. It may
// give zeros for whole runs, as in the padding around a convolution's image.
class UnitOperand {
 public:
  // A run whose load is in flight.
  struct Run {
    Value halves;
    Value is_kept;

    // Zero unless it is kept and `inside`.
    Value GetIf(Value inside) const;
  };

  static std::optional<UnitOperand> Match(const Kernel& kernel, int index);

  // Gives false if its runs cannot be taken as aligned.
  bool AssumeAligned(const Kernel& kernel, CudaAssumptions& assumptions) const;

  int buffer(const Kernel& kernel) const { return kernel.nodes[load_].buffer; }
  Value Locate(LoopFunction& function, Axes axes) const;
  Run Load(LoopFunction& function, Axes axes) const;

 private:
  UnitOperand(NodeId load, NodeId condition)
      : load_(load), condition_(condition) {}

  Value Locate(LoopFunction& function, BodyEmitter& body) const;

  NodeId load_;
  NodeId condition_;  // Or kNoNode.
};

}  // namespace sirocco::cuda_contraction
