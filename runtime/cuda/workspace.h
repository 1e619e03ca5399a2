// The GPU memory that a call borrows, and the graphs that are bound to it.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "runtime/cuda/context.h"
#include "runtime/cuda/replayer.h"
#include "runtime/lru_map.h"

namespace sirocco {

// One call has it at a time, so its graphs need no lock. All programs use it.
class CudaWorkspace {
 public:
  enum Part : uint8_t { kArena, kScratch };

  // Waits for the work that was queued with it.
  ~CudaWorkspace();

  CudaReplayer& ReplayerFor(const std::shared_ptr<const CudaCommandList>& list);

 private:
  friend class CudaWorkspacePool;
  struct Block {
    CUdeviceptr address = 0;
    int64_t bytes = 0;
  };

  explicit CudaWorkspace(std::shared_ptr<CudaContext> context);

  std::shared_ptr<CudaContext> context_;
  std::array<Block, 2> blocks_;
  CUevent done_ = nullptr;  // Follows the last call's work.
  uint64_t stream_id_ = 0;
  LruMap<const CudaCommandList*, CudaReplayer> replayers_;
};

// Each stream keeps its own workspaces, so that a call waits for no other
// stream, until there are too many. Safe to call from many threads. All but
// Trim need the context to be current.
class CudaWorkspacePool {
 public:
  explicit CudaWorkspacePool(std::shared_ptr<CudaContext> context)
      : context_(std::move(context)) {}

  absl::StatusOr<std::unique_ptr<CudaWorkspace>> Take(CUstream stream);
  // Makes a part at least `bytes` long. If it grows, its contents are lost.
  absl::StatusOr<void*> Reserve(CudaWorkspace& workspace,
                                CudaWorkspace::Part part, int64_t bytes,
                                CUstream stream);
  void GiveBack(std::unique_ptr<CudaWorkspace> workspace, CUstream stream);
  // Frees those that no call has.
  void Trim();

 private:
  std::unique_ptr<CudaWorkspace> TakeIdle(uint64_t stream_id);
  absl::StatusOr<CudaWorkspace::Block> Allocate(int64_t least, int64_t wanted);

  std::shared_ptr<CudaContext> context_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<CudaWorkspace>> idle_;  // The latest last.
};

}  // namespace sirocco
