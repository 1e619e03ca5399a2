// A GPU's DeviceCall, and what its calls share.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>

#include "runtime/cuda/command_list.h"
#include "runtime/cuda/workspace.h"
#include "runtime/device.h"

namespace sirocco {

// A GPU that has been started. Safe to use from many threads.
class CudaSession {
 public:
  explicit CudaSession(CudaCommandList::Services services)
      : services_(std::move(services)), workspaces_(services_.context) {}

  const CudaCommandList::Services& services() const { return services_; }
  CudaContext& context() const { return *services_.context; }
  CudaWorkspacePool& workspaces() { return workspaces_; }

  // Keeps all that `list` needs, since a graph of the caller's has recorded it
  // and nothing tells us when that graph is gone.
  void KeepForCaller(std::shared_ptr<const CudaCommandList> list);
  // The context of another GPU, for copies.
  absl::StatusOr<CudaContext*> Peer(int index);

 private:
  CudaCommandList::Services services_;
  CudaWorkspacePool workspaces_;
  std::mutex mutex_;
  std::set<std::shared_ptr<const CudaCommandList>> kept_for_caller_;
  std::map<int, std::shared_ptr<CudaContext>> peers_;
};

// Raises any fault from earlier work. `session` must outlive the call.
absl::StatusOr<std::unique_ptr<DeviceCall>> BeginCudaCall(CudaSession& session,
                                                          Host& host,
                                                          int64_t arena_bytes);

}  // namespace sirocco
