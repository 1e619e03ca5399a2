#include "runtime/folded_results.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "runtime/cpu_device_memory.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

// More than any model has equal layers.
constexpr int64_t kMaxEntries = 256;

std::vector<bool> FindFoldedSteps(const Plan& plan) {
  std::vector<bool> is_needed(plan.buffers.size());
  for (size_t id = 0; id < is_needed.size(); ++id) {
    is_needed[id] = plan.buffers[id].home > Buffer::kFolded;
  }
  std::vector<bool> is_folded(plan.steps.size());
  for (size_t index = plan.steps.size(); index-- > 0;) {
    const Step& step = plan.steps[index];
    is_folded[index] = step.kind == Step::kKernel && step.faults.empty() &&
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
  // Huge pages gain about 1% on weights that are streamed, and in a virtual
  // machine their first touch can take four times as long.
  const auto block = std::make_shared<PageBlock>(PageBlock::Pages::kSmall);
  SIROCCO_RETURN_IF_ERROR(block->Reserve(bytes));
  return std::shared_ptr<void>(block, block->data());
}

}  // namespace

FoldedResults::FoldedResults(const LoadedPlan& loaded)
    : loaded_(loaded), bytes_(loaded.devices.size()), entries_(kMaxEntries) {
  const Plan& plan = loaded.plan;
  for (int id = 0; id < std::ssize(plan.buffers); ++id) {
    const Buffer& buffer = plan.buffers[id];
    if (buffer.is_fixed) fixed_inputs_.push_back(buffer.input);
    if (buffer.home != Buffer::kFolded) continue;
    const int device = loaded.Find(buffer.type.device);
    places_.push_back({id, device, bytes_[device]});
    const int64_t bytes = buffer.size().Hint() * ByteSize(buffer.type.dtype);
    bytes_[device] += (bytes + kArenaAlignment - 1) & -kArenaAlignment;
  }
  if (!empty()) folded_steps_ = FindFoldedSteps(plan);
}

absl::Status FoldedResults::Run(absl::Span<const CallArgument> arguments,
                                Host& host, Call call) const {
  Addresses addresses;
  addresses.reserve(fixed_inputs_.size());
  for (const int input : fixed_inputs_) {
    addresses.push_back(arguments[input].tensor.data);
  }
  if (const auto known = entries_.Find(addresses)) {
    return call(known->buffers, /*is_first=*/false);
  }
  SIROCCO_ASSIGN_OR_RETURN(const auto entry, Allocate());
  SIROCCO_RETURN_IF_ERROR(call(entry->buffers, /*is_first=*/true));
  SIROCCO_RETURN_IF_ERROR(Await(*entry, host));
  entries_.Insert(addresses, entry);
  return absl::OkStatus();
}

void FoldedResults::Forget(absl::Span<const void* const> addresses) const {
  const absl::flat_hash_set<const void*> gone(addresses.begin(),
                                              addresses.end());
  entries_.EraseIf([&](const Addresses& key) {
    return std::ranges::any_of(
        key, [&](const void* each) { return gone.contains(each); });
  });
}

absl::StatusOr<std::shared_ptr<const FoldedResults::Entry>>
FoldedResults::Allocate() const {
  auto entry = std::make_shared<Entry>();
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

absl::Status FoldedResults::Await(const Entry& entry, Host& host) const {
  for (size_t i = 0; i < bytes_.size(); ++i) {
    const auto& [id, device] = loaded_.devices[i];
    if (id.kind == DeviceId::kCpu || bytes_[i] == 0) continue;
    SIROCCO_ASSIGN_OR_RETURN(const auto call, device->Begin(host, 0));
    char byte = 0;
    SIROCCO_RETURN_IF_ERROR(
        call->Copy(&byte, DeviceId(), entry.memory[i].get(), id, 1));
  }
  return absl::OkStatus();
}

}  // namespace sirocco
