#include "runtime/cuda/workspace.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

constexpr size_t kIdleBeforeSharing = 8;
// A workspace keeps graphs for up to 256 lists, and fewer if they are long.
constexpr int kLeastCostOfList = 128;
constexpr int64_t kCommandsKept = 256 * kLeastCostOfList;

}  // namespace

CudaWorkspace::CudaWorkspace(std::shared_ptr<CudaContext> context)
    : context_(std::move(context)), replayers_(kCommandsKept) {}

CudaWorkspace::~CudaWorkspace() {
  if (done_ == nullptr) return;
  const CudaDriver& driver = context_->driver();
  context_->Release([&] {
    driver.cuEventSynchronize(done_);
    driver.cuEventDestroy(done_);
    replayers_.Clear();
    for (const Block& block : blocks_) {
      if (block.bytes > 0) driver.cuMemFree(block.address);
    }
  });
}

CudaReplayer& CudaWorkspace::ReplayerFor(
    const std::shared_ptr<const CudaCommandList>& list) {
  if (CudaReplayer* found = replayers_.Find(list.get())) return *found;
  return replayers_.Insert(list.get(), CudaReplayer(list),
                           std::max(list->size(), kLeastCostOfList));
}

absl::StatusOr<std::unique_ptr<CudaWorkspace>> CudaWorkspacePool::Take(
    CUstream stream) {
  const CudaDriver& driver = context_->driver();
  // Handles are reused, and one of them means another stream on each thread.
  unsigned long long id = 0;
  SIROCCO_RETURN_IF_ERROR(
      driver.Check(driver.cuStreamGetId(stream, &id), "identify the stream"));
  std::unique_ptr<CudaWorkspace> workspace = TakeIdle(id);
  if (workspace == nullptr) {
    workspace.reset(new CudaWorkspace(context_));
    SIROCCO_RETURN_IF_ERROR(driver.Check(
        driver.cuEventCreate(&workspace->done_, CU_EVENT_DISABLE_TIMING),
        "create an event"));
  } else if (workspace->stream_id_ != id) {
    SIROCCO_RETURN_IF_ERROR(
        driver.Check(driver.cuStreamWaitEvent(stream, workspace->done_, 0),
                     "wait for another stream"));
  }
  workspace->stream_id_ = id;
  return workspace;
}

std::unique_ptr<CudaWorkspace> CudaWorkspacePool::TakeIdle(uint64_t stream_id) {
  const std::lock_guard lock(mutex_);
  auto chosen = idle_.size() < kIdleBeforeSharing ? idle_.end() : idle_.begin();
  for (auto it = idle_.begin(); it != idle_.end(); ++it) {
    if ((*it)->stream_id_ == stream_id) chosen = it;
  }
  if (chosen == idle_.end()) return nullptr;
  std::unique_ptr<CudaWorkspace> workspace = std::move(*chosen);
  idle_.erase(chosen);
  return workspace;
}

absl::StatusOr<void*> CudaWorkspacePool::Reserve(CudaWorkspace& workspace,
                                                 CudaWorkspace::Part part,
                                                 int64_t bytes,
                                                 CUstream stream) {
  CudaWorkspace::Block& block = workspace.blocks_[part];
  if (bytes > block.bytes) {
    const CudaContext::RelaxedScope scope(*context_);
    // Growing costs a wait and the graphs, so it must be rare.
    const int64_t wanted = std::max(bytes, block.bytes + block.bytes / 2);
    if (block.bytes > 0) {
      SIROCCO_RETURN_IF_ERROR(context_->Synchronize(stream));
      workspace.replayers_.Clear();
      context_->driver().cuMemFree(std::exchange(block, {}).address);
    }
    SIROCCO_ASSIGN_OR_RETURN(block, Allocate(bytes, wanted));
  }
  return reinterpret_cast<void*>(block.address);
}

absl::StatusOr<CudaWorkspace::Block> CudaWorkspacePool::Allocate(
    int64_t least, int64_t wanted) {
  const CudaDriver& driver = context_->driver();
  CudaWorkspace::Block block = {.bytes = wanted};
  CUresult result = driver.cuMemAlloc(&block.address, block.bytes);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    Trim();
    block.bytes = least;
    result = driver.cuMemAlloc(&block.address, block.bytes);
  }
  if (result == CUDA_SUCCESS) return block;
  return driver.Error(
      result, absl::StrFormat("allocate %d bytes for intermediates on cuda:%d",
                              least, context_->index()));
}

void CudaWorkspacePool::GiveBack(std::unique_ptr<CudaWorkspace> workspace,
                                 CUstream stream) {
  // This fails only once the context is broken, when no more work will run.
  context_->driver().cuEventRecord(workspace->done_, stream);
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(workspace));
}

void CudaWorkspacePool::Trim() {
  std::vector<std::unique_ptr<CudaWorkspace>> freed;  // After the lock is gone.
  const std::lock_guard lock(mutex_);
  freed.swap(idle_);
}

}  // namespace sirocco
