#include "runtime/program_cache.h"

#include <algorithm>

#include "symbolic/status.h"

namespace sirocco {

std::shared_ptr<ProgramCache::Entry> ProgramCache::Find(
    const std::string& key) {
  std::shared_ptr<Entry> evicted;  // Destroyed after the lock is let go.
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Entry>& slot = entries_[key];
  if (slot == nullptr) slot = std::make_shared<Entry>();
  slot->last_used = ++clock_;
  std::shared_ptr<Entry> entry = slot;
  if (entries_.size() > capacity_) {
    const auto oldest = std::min_element(
        entries_.begin(), entries_.end(), [](const auto& a, const auto& b) {
          return a.second->last_used < b.second->last_used;
        });
    evicted = std::move(oldest->second);
    entries_.erase(oldest);
  }
  return entry;
}

absl::StatusOr<ProgramRef> ProgramCache::Get(Graph graph) {
  const std::shared_ptr<Entry> entry = Find(StructuralKey(graph));
  const std::scoped_lock lock(entry->compiling);
  if (entry->program == nullptr) {
    SIROCCO_ASSIGN_OR_RETURN(entry->program,
                             runtime_.Compile(std::move(graph)));
  }
  return entry->program;
}

void ProgramCache::Clear() {
  Entries evicted;
  const std::scoped_lock lock(mutex_);
  evicted.swap(entries_);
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
