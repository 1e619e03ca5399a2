#include "symbolic/status.h"

#include "absl/strings/str_cat.h"

namespace sirocco {

absl::Status Annotate(const absl::Status& status, absl::string_view context) {
  if (status.ok() || context.empty()) return status;
  return absl::Status(status.code(),
                      absl::StrCat(context, ": ", status.message()));
}

}  // namespace sirocco
