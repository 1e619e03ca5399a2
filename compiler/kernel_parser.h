// Reads one kernel, alone or inside a plan.
#pragma once

#include <optional>

#include "compiler/kernel.h"
#include "symbolic/lexer.h"

namespace sirocco {

// Ids index vectors, so text must not be able to name any that it likes.
inline constexpr int kMaxIdInText = 1 << 22;

// The number in a word such as "b12", if `prefix` is its letter.
std::optional<int> NumberAfter(char prefix, absl::string_view word);
// Takes such a word. `what` completes "expected ...".
int ParseNumbered(Lexer& lexer, char prefix, absl::string_view what);

// A bound kernel declares its own symbols, and an unbound one uses `outer`. The
// text rounds hints, so `bound_to` supplies the symbols that have them exactly.
Kernel ParseKernel(Lexer& lexer, VariableLookup outer,
                   absl::Span<const Expr> bound_to = {});

}  // namespace sirocco
