#include "runtime/folded_results.h"

#include <algorithm>

#include "runtime/cpu_device_memory.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

constexpr int64_t kAlignment = 256;
// More than any model has equal layers.
constexpr size_t kMaxEntries = 256;

std::vector<bool> FindFoldedSteps(const Plan& plan) {
  std::vector<bool> is_needed(plan.buffers.size());
  for (size_t id = 0; id < is_needed.size(); ++id) {
    is_needed[id] = plan.buffers[id].home > Buffer::kFolded;
  }
  std::vector<bool> is_folded(plan.steps.size());
  for (size_t index = plan.steps.size(); index-- > 0;) {
    const Step& step = plan.steps[index];
    is_folded[index] = step.kind == Step::kKernel &&
                       std::ranges::none_of(step.Writes(), [&](int id) {
                         return is_needed[id];
                       });
    if (is_folded[index]) continue;
    for (const int id : step.Reads()) {
      is_needed[id] = plan.buffers[id].home != Buffer::kFolded;
    }
  }
  return is_folded;
}

absl::StatusOr<std::shared_ptr<void>> AllocateOn(
    const LoadedPlan::NamedDevice& named, int64_t bytes) {
  if (bytes == 0) return nullptr;
  if (named.id.kind != DeviceId::kCpu) return named.device->Allocate(bytes);
  const auto block = std::make_shared<PageBlock>();
  SIROCCO_RETURN_IF_ERROR(block->Reserve(bytes));
  return std::shared_ptr<void>(block, block->data());
}

}  // namespace

FoldedResults::FoldedResults(const LoadedPlan& loaded)
    : loaded_(loaded), bytes_(loaded.devices.size()) {
  const Plan& plan = loaded.plan;
  for (int id = 0; id < std::ssize(plan.buffers); ++id) {
    const Buffer& buffer = plan.buffers[id];
    if (buffer.is_fixed) fixed_inputs_.push_back(buffer.input);
    if (buffer.home != Buffer::kFolded) continue;
    const int device = loaded.Find(buffer.type.device);
    places_.push_back({id, device, bytes_[device]});
    const int64_t bytes = buffer.size().Hint() * ByteSize(buffer.type.dtype);
    bytes_[device] += (bytes + kAlignment - 1) & -kAlignment;
  }
  if (!empty()) folded_steps_ = FindFoldedSteps(plan);
}

absl::Status FoldedResults::Run(absl::Span<const CallArgument> arguments,
                                Host& host, Call call) const {
  if (const auto known = Find(arguments)) {
    return call(known->buffers, /*is_first=*/false);
  }
  SIROCCO_ASSIGN_OR_RETURN(auto entry, Allocate(arguments));
  SIROCCO_RETURN_IF_ERROR(call(entry->buffers, /*is_first=*/true));
  return Keep(std::move(entry), host);
}

std::shared_ptr<const FoldedResults::Entry> FoldedResults::Find(
    absl::Span<const CallArgument> arguments) const {
  const auto address = [&](int input) -> const void* {
    return arguments[input].tensor.data;
  };
  const std::scoped_lock lock(mutex_);
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (std::ranges::equal(fixed_inputs_, (*entry)->addresses, {}, address)) {
      entries_.splice(entries_.begin(), entries_, entry);
      return *entry;
    }
  }
  return nullptr;
}

absl::StatusOr<std::shared_ptr<const FoldedResults::Entry>>
FoldedResults::Allocate(absl::Span<const CallArgument> arguments) const {
  auto entry = std::make_shared<Entry>();
  for (const int input : fixed_inputs_) {
    entry->addresses.push_back(arguments[input].tensor.data);
  }
  for (size_t i = 0; i < bytes_.size(); ++i) {
    SIROCCO_ASSIGN_OR_RETURN(entry->memory.emplace_back(),
                             AllocateOn(loaded_.devices[i], bytes_[i]));
  }
  for (const auto& [buffer, device, offset] : places_) {
    entry->buffers.emplace_back(
        buffer, static_cast<char*>(entry->memory[device].get()) + offset);
  }
  return entry;
}

absl::Status FoldedResults::Keep(std::shared_ptr<const Entry> entry,
                                 Host& host) const {
  for (size_t i = 0; i < bytes_.size(); ++i) {
    const auto& [id, device] = loaded_.devices[i];
    if (id.kind == DeviceId::kCpu || bytes_[i] == 0) continue;
    SIROCCO_ASSIGN_OR_RETURN(const auto call, device->Begin(host, 0));
    char byte = 0;
    SIROCCO_RETURN_IF_ERROR(
        call->Copy(&byte, DeviceId(), entry->memory[i].get(), id, 1));
  }
  std::shared_ptr<const Entry> evicted;  // Destroyed after the lock is let go.
  const std::scoped_lock lock(mutex_);
  const auto is_same = [&](const std::shared_ptr<const Entry>& other) {
    return other->addresses == entry->addresses;
  };
  if (std::ranges::any_of(entries_, is_same)) return absl::OkStatus();
  entries_.push_front(std::move(entry));
  if (entries_.size() > kMaxEntries) {
    evicted = std::move(entries_.back());
    entries_.pop_back();
  }
  return absl::OkStatus();
}

}  // namespace sirocco
