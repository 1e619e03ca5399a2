// Limits what LLVM's strength reduction looks at.
#pragma once

#include "kernels/code_builder.h"

namespace sirocco {

// Strength reduction takes over a third of the time to generate x86 code, and
// pays only in innermost loops that hold values in registers. This hides from
// it how the counters of all other loops advance, at no cost in instructions.
// LLVM's own switch would be for the whole process, and so for the GPU too.
void HideLoopCounters(Module& module);

}  // namespace sirocco
