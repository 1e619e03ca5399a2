// Runs passes on text, for a target that always gives the same answer.
#pragma once

#include <gmock/gmock.h>

#include <string>

#include "compiler/compiler.h"

namespace sirocco {

// What Compilation::target gives.
std::function<absl::StatusOr<const Target*>(DeviceId)> FixedTarget(
    bool accepts = true);

// What `passes`, a comma list, make of `text`; or "error: " and the message.
std::string Opt(absl::string_view passes, absl::string_view text,
                const Compiler& compiler = Compiler(), bool accepts = true);

// NOLINTNEXTLINE(readability-identifier-naming): the macro's own names.
MATCHER_P2(FailsWith, code, text, "") {
  return arg.code() == code && arg.message().find(text) != std::string::npos;
}

}  // namespace sirocco
