// Decides when a command list is worth recording, and which recording to run.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "runtime/cuda/recording.h"

namespace sirocco {

// A placement is where the library calls' moving operands lie. Each placement
// that comes back gets a graph of the whole list, up to a few. Where placements
// do not come back, one recording leaves out the calls whose operands move.
// For one arena and scratch, and one thread at a time.
class CudaReplayer {
 public:
  explicit CudaReplayer(std::shared_ptr<const CudaCommandList> list);

  absl::Status Run(const CudaBindings& bindings, CUstream stream);

 private:
  struct Whole {
    std::unique_ptr<CudaRecording> recording;
    int64_t last_call;
  };

  // Null if the commands are best queued one by one.
  CudaRecording* Choose(const CudaBindings& bindings);
  // Notes the placement, and returns whether it was seen lately.
  bool NotePlacement(const CudaBindings& bindings);
  bool MakeRoomForWhole();
  std::unique_ptr<CudaRecording> Record(
      const CudaBindings& bindings,
      const absl::flat_hash_set<int>& loose_slots);

  std::shared_ptr<const CudaCommandList> list_;
  std::vector<int> library_slots_;
  std::deque<std::vector<void*>> recent_placements_;
  absl::flat_hash_set<int> moved_slots_;
  std::vector<Whole> wholes_;
  std::unique_ptr<CudaRecording> in_pieces_;
  int64_t calls_ = 0;
  int64_t last_whole_call_ = 0;
  int failures_ = 0;
};

}  // namespace sirocco
