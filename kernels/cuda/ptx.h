// Turns a module into PTX. It may be called from many threads at once.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/code_builder.h"
#include "kernels/cuda/cuda_kernel.h"

namespace sirocco {

// The path of libdevice.10.bc. Each of `paths` is that file, its folder or a
// toolkit's root; the toolkit's usual places come after them.
absl::StatusOr<std::string> FindLibdevice(absl::Span<const std::string> paths);

// `libdevice` is a path, or empty if there is none. It is read only if the
// module calls a `__nv_*` function. The PTX runs on `machine` and later GPUs.
absl::StatusOr<std::string> CompileToPtx(Module module,
                                         const CudaMachine& machine,
                                         const std::string& libdevice);

}  // namespace sirocco
