// What the double's cuModuleLoadDataEx takes in place of PTX. Like PTX, it is
// text that ends at its NUL.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tests/cuda_double/cpu_module.h"

namespace sirocco::cuda_double {

std::string WriteImage(absl::string_view bitcode, int sm);
// Fails if the image is for a GPU later than `sm`.
absl::StatusOr<CpuModule> LoadImage(absl::string_view image, int sm);

}  // namespace sirocco::cuda_double
