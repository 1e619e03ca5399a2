// Makes the first writes to a large result cheap.
#pragma once

#include "symbolic/tensor_ref.h"

namespace sirocco {

// A large allocation is often memory fresh from the system, and a fault for
// each small page then takes several times as long as the kernel that fills it.
// So this asks for huge pages, wherever they fit inside a dense CPU tensor.
void AskForHugePages(const TensorRef& tensor);

}  // namespace sirocco
