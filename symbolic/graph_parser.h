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

// Parts that the other text forms share.
// An argument that is no tensor and holds no others.
Argument ParseConstant(Lexer& lexer, VariableLookup variables);
absl::StatusCode ParseErrorCode(Lexer& lexer);
OriginRef ParseOrigin(Lexer& lexer);
// What ParseOrigin reads, after a space; empty if nothing is known.
std::string OriginText(const Origin& origin);
// A type's text, with the strides even if they differ from row-major only along
// axes of size 1.
std::string ExactText(const TensorType& type);
// One line of a graph, with tensors under their ids.
std::string ToString(const Graph& graph, const Statement& statement);

}  // namespace sirocco
