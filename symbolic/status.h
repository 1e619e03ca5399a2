// Early returns for absl::Status and absl::StatusOr.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define SIROCCO_RETURN_IF_ERROR(expression)               \
  do {                                                    \
    if (absl::Status sirocco_status_value = (expression); \
        !sirocco_status_value.ok()) {                     \
      return sirocco_status_value;                        \
    }                                                     \
  } while (false)

#define SIROCCO_JOIN_TOKENS(a, b) a##b
#define SIROCCO_JOIN(a, b) SIROCCO_JOIN_TOKENS(a, b)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define SIROCCO_ASSIGN_OR_RETURN_VIA(holder, target, expression) \
  auto holder = (expression);                                    \
  if (!holder.ok()) return holder.status();                      \
  target = *std::move(holder)
// NOLINTEND(bugprone-macro-parentheses)
#define SIROCCO_ASSIGN_OR_RETURN(target, expression)                    \
  SIROCCO_ASSIGN_OR_RETURN_VIA(SIROCCO_JOIN(sirocco_result_, __LINE__), \
                               target, expression)

namespace sirocco {

// Returns `status` with "`context`: " before its message.
absl::Status Annotate(const absl::Status& status, absl::string_view context);

}  // namespace sirocco
