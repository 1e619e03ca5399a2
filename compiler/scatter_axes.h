// Which of a scatter's points cannot collide.
#pragma once

#include "compiler/kernel.h"

namespace sirocco {

// An axis whose every position has a stretch of the destination to itself,
// whatever the indices are. Or -1, if none provably has.
int AxisApart(const Kernel& scatter);

}  // namespace sirocco
