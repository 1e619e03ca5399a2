#include "tests/cuda_double/image.h"

#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "symbolic/status.h"

namespace sirocco::cuda_double {
namespace {

constexpr absl::string_view kPrefix = "bitcode for sm_";

}  // namespace

std::string WriteImage(absl::string_view bitcode, int sm) {
  return absl::StrCat(kPrefix, sm, "\n", absl::Base64Escape(bitcode));
}

absl::StatusOr<CpuModule> LoadImage(absl::string_view image, int sm) {
  std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(image, absl::MaxSplits('\n', 1));
  int target = 0;
  std::string bitcode;
  if (!absl::ConsumePrefix(&parts.first, kPrefix) ||
      !absl::SimpleAtoi(parts.first, &target) ||
      !absl::Base64Unescape(parts.second, &bitcode)) {
    return absl::InvalidArgumentError("the image is not from MakeImage");
  }
  if (target > sm) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the image is for sm_", target, ", but the device is sm_", sm));
  }
  SIROCCO_ASSIGN_OR_RETURN(Module module, Module::FromBitcode(bitcode));
  return CompileGpuModule(std::move(module));
}

}  // namespace sirocco::cuda_double
