// The functions of this process that generated code may call: libm under its
// own names, memset and its kin, and what LLVM lowers half types to.
#pragma once

#include "absl/strings/string_view.h"

namespace sirocco {

// Null if there is no such function.
void* FindHostSymbol(absl::string_view name);

}  // namespace sirocco
