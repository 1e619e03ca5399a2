#include "runtime/program_cache.h"

#include "absl/strings/str_cat.h"
#include "symbolic/graph_parser.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

void AppendOrigins(const Graph& graph, std::string& key) {
  for (const Requirement& required : graph.requirements) {
    absl::StrAppend(&key, required.problem, OriginText(*required.origin), "\n");
  }
  for (const Statement& statement : graph.statements) {
    absl::StrAppend(&key, OriginText(*statement.origin), "\n");
    if (statement.callee == nullptr) continue;
    if (statement.kind == Statement::kLayer) key += statement.callee->name;
    AppendOrigins(*statement.callee->body, key);
  }
}

}  // namespace

absl::StatusOr<ProgramRef> ProgramCache::Get(Graph graph) {
  std::string key = StructuralKey(graph);
  AppendOrigins(graph, key);
  const auto entry = entries_.Insert(key, std::make_shared<Entry>());
  const std::scoped_lock lock(entry->compiling);
  if (entry->program == nullptr) {
    SIROCCO_ASSIGN_OR_RETURN(entry->program,
                             runtime_.Compile(std::move(graph)));
  }
  return entry->program;
}

absl::Status Callable::Run(absl::Span<const CallArgument> arguments,
                           Host& host) {
  if (!is_compiled_) {
    if (arguments.empty() && graph_->inputs.empty() &&
        graph_->statements.empty()) {
      return host.Return({});
    }
    const std::scoped_lock lock(compiling_);
    if (!is_compiled_) {
      SIROCCO_ASSIGN_OR_RETURN(program_, programs_->Get(*graph_));
      is_compiled_ = true;
    }
  }
  return program_->Run(arguments, host);
}

}  // namespace sirocco
