#include "runtime/cuda/replayer.h"

#include <algorithm>
#include <utility>

namespace sirocco {
namespace {

constexpr size_t kMaxWholes = 8;
constexpr size_t kPlacementsRemembered = 8;
// Calls in a row with new placements, before we stop waiting for a repeat.
constexpr int64_t kPatience = 4;
// A graph gives way to another only after this many calls without use, which
// keeps the cost of recording a small share of any sequence of calls.
constexpr int64_t kCallsUntilStale = 1024;
// Another thread can break a capture, so a failure may not recur.
constexpr int kMaxFailures = 3;

}  // namespace

CudaReplayer::CudaReplayer(std::shared_ptr<const CudaCommandList> list)
    : list_(std::move(list)) {
  for (const CudaCommandList::Command& command : list_->commands()) {
    if (command.library == nullptr) continue;
    library_slots_.insert(library_slots_.end(), command.moving_slots.begin(),
                          command.moving_slots.end());
  }
}

absl::Status CudaReplayer::Run(const CudaBindings& bindings, CUstream stream) {
  ++calls_;
  CudaRecording* recording = Choose(bindings);
  return recording != nullptr
             ? recording->Launch(bindings, stream)
             : list_->Queue(0, list_->size(), bindings, stream);
}

CudaRecording* CudaReplayer::Choose(const CudaBindings& bindings) {
  for (Whole& whole : wholes_) {
    if (whole.recording->Serves(bindings)) {
      whole.last_call = last_whole_call_ = calls_;
      return whole.recording.get();
    }
  }
  if (NotePlacement(bindings) && MakeRoomForWhole()) {
    std::unique_ptr<CudaRecording> recording = Record(bindings, {});
    if (recording == nullptr) return nullptr;
    last_whole_call_ = calls_;
    wholes_.push_back({std::move(recording), calls_});
    return wholes_.back().recording.get();
  }
  if (in_pieces_ != nullptr && in_pieces_->Serves(bindings)) {
    return in_pieces_.get();
  }
  if (calls_ - last_whole_call_ <= kPatience) return nullptr;
  // Each new recording leaves out more calls than the last, so there are few.
  in_pieces_ = Record(bindings, moved_slots_);
  return in_pieces_.get();
}

bool CudaReplayer::NotePlacement(const CudaBindings& bindings) {
  std::vector<void*> placement;
  placement.reserve(library_slots_.size());
  for (int slot : library_slots_) {
    void* pointer = bindings.pointers[slot];
    if (!recent_placements_.empty() &&
        recent_placements_.back()[placement.size()] != pointer) {
      moved_slots_.insert(slot);
    }
    placement.push_back(pointer);
  }
  const bool seen = std::ranges::find(recent_placements_, placement) !=
                    recent_placements_.end();
  recent_placements_.push_back(std::move(placement));
  if (recent_placements_.size() > kPlacementsRemembered) {
    recent_placements_.pop_front();
  }
  return seen;
}

bool CudaReplayer::MakeRoomForWhole() {
  std::erase_if(wholes_, [this](const Whole& whole) {
    return calls_ - whole.last_call > kCallsUntilStale;
  });
  return wholes_.size() < kMaxWholes;
}

std::unique_ptr<CudaRecording> CudaReplayer::Record(
    const CudaBindings& bindings, const absl::flat_hash_set<int>& loose_slots) {
  if (failures_ >= kMaxFailures) return nullptr;
  auto recording = CudaRecording::Record(*list_, bindings, loose_slots);
  if (recording.ok()) return *std::move(recording);
  ++failures_;
  list_->context().Log("single launches replace a graph", recording.status());
  return nullptr;
}

}  // namespace sirocco
