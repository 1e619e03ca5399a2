// Graphs and constants, to and from their messages.
#pragma once

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "runtime/files/program.pb.h"
#include "symbolic/graph.h"

namespace sirocco {

// Requirements are not written, since reading derives them.
absl::Status EncodeGraph(const Graph& graph, format::Graph& message);
absl::Status EncodeConstant(const Argument& constant, format::Value& message);

// Each statement is recorded by a Builder, so its types and the requirements
// that keep its accesses in bounds are derived, not trusted.
absl::StatusOr<Graph> DecodeGraph(const format::Graph& message);
absl::StatusOr<Argument> DecodeConstant(const format::Value& message);
absl::StatusOr<DType> DecodeDType(const std::string& name);

// Names are repeated in errors and paths, so each is kept short.
absl::Status CheckName(absl::string_view name);
absl::Status CheckCount(size_t count, size_t limit, absl::string_view what);

template <typename... Parts>
absl::Status Malformed(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

}  // namespace sirocco
