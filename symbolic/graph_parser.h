// Reads the text form of the statement IR, which docs/ir.md describes.
#pragma once

#include "absl/status/statusor.h"
#include "symbolic/contexts.h"
#include "symbolic/lexer.h"

namespace sirocco {

// Gives the last graph of the text; those before it are its callees. Each
// statement is recorded by a Builder, so types and requirements are derived,
// not trusted. An error opens with "line:column: ".
absl::StatusOr<Graph> ParseGraph(absl::string_view text,
                                 const ContextRegistry& contexts = {});
// The same, up to the first token after a graph that does not start another.
absl::StatusOr<Graph> ParseGraph(Lexer& lexer,
                                 const ContextRegistry& contexts = {});

}  // namespace sirocco
