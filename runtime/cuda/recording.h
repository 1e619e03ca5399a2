// A command list recorded as CUDA graphs.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "runtime/cuda/command_list.h"

namespace sirocco {

// Our kernels' nodes follow their pointers. A library's nodes hide theirs, so
// a recording serves only calls that leave those where they were. The arena and
// scratch must never move. For one thread at a time, with the context current.
class CudaRecording {
 public:
  // Library calls that use one of `loose_slots` are left out, and are made
  // directly between the graphs. With none there is one graph. `list` must
  // outlive the recording.
  static absl::StatusOr<std::unique_ptr<CudaRecording>> Record(
      const CudaCommandList& list, const CudaBindings& bindings,
      const absl::flat_hash_set<int>& loose_slots);
  ~CudaRecording();

  bool Serves(const CudaBindings& bindings) const {
    return StillHold(baked_, bindings);
  }
  absl::Status Launch(const CudaBindings& bindings, CUstream stream);

 private:
  struct Bound {
    int slot;
    void* pointer;
  };
  // A kernel of ours that has moving pointers: `patchable_[begin, end)`.
  struct KernelNode {
    int command;
    CUgraphNode handle;
    int begin, end;
  };
  // Commands `begin` to `end`. With no graph, they are queued one by one.
  struct Piece {
    int begin, end;
    CUgraph source = nullptr;  // Owns the nodes that patches name.
    CUgraphExec graph = nullptr;
    std::vector<KernelNode> nodes;
  };

  using LastNodesOfCommands = std::vector<std::vector<CUgraphNode>>;

  explicit CudaRecording(const CudaCommandList& list) : list_(list) {}
  static bool StillHold(absl::Span<const Bound> bounds,
                        const CudaBindings& bindings);
  absl::Status AddPiece(int begin, int end, const CudaBindings& bindings);
  absl::Status CaptureCommand(int index, const CudaBindings& bindings,
                              CUstream stream, LastNodesOfCommands& last,
                              Piece& piece);
  absl::Status Patch(const Piece& piece, const CudaBindings& bindings);

  const CudaCommandList& list_;
  std::vector<Piece> pieces_;
  std::vector<Bound> patchable_;  // What our kernels' nodes hold now.
  std::vector<Bound> baked_;      // What the libraries' nodes hold.
};

}  // namespace sirocco
