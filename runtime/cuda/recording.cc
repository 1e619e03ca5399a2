#include "runtime/cuda/recording.h"

#include <algorithm>

#include "symbolic/status.h"

namespace sirocco {
namespace {

// The nodes that end what was just captured on `stream`.
absl::StatusOr<std::vector<CUgraphNode>> LastNodes(const CudaDriver& driver,
                                                   CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUgraphNode* nodes = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  size_t count = 0;
  SIROCCO_RETURN_IF_ERROR(driver.Check(
      driver.cuStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes,
                                    &edges, &count),
      "find a graph's node"));
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE || count == 0) {
    return absl::InternalError("a captured launch gave no node");
  }
  return std::vector(nodes, nodes + count);
}

}  // namespace

absl::StatusOr<std::unique_ptr<CudaRecording>> CudaRecording::Record(
    const CudaCommandList& list, const CudaBindings& bindings,
    const absl::flat_hash_set<int>& loose_slots) {
  const CudaContext::RelaxedScope scope(list.context());
  std::unique_ptr<CudaRecording> recording(new CudaRecording(list));
  int begin = 0;
  for (int index = 0; index < list.size(); ++index) {
    const CudaCommandList::Command& command = list.commands()[index];
    if (command.library == nullptr ||
        std::ranges::none_of(command.moving_slots, [&](int slot) {
          return loose_slots.contains(slot);
        })) {
      continue;
    }
    SIROCCO_RETURN_IF_ERROR(recording->AddPiece(begin, index, bindings));
    SIROCCO_RETURN_IF_ERROR(recording->AddPiece(index, index + 1, bindings));
    begin = index + 1;
  }
  SIROCCO_RETURN_IF_ERROR(recording->AddPiece(begin, list.size(), bindings));
  return recording;
}

CudaRecording::~CudaRecording() {
  const CudaDriver& driver = list_.context().driver();
  // The driver itself keeps a graph until its queued launches are done.
  list_.context().Release([&] {
    for (const Piece& piece : pieces_) {
      if (piece.graph != nullptr) driver.cuGraphExecDestroy(piece.graph);
      if (piece.source != nullptr) driver.cuGraphDestroy(piece.source);
    }
  });
}

absl::Status CudaRecording::AddPiece(int begin, int end,
                                     const CudaBindings& bindings) {
  Piece& piece = pieces_.emplace_back(Piece{.begin = begin, .end = end});
  if (end - begin <= 1) return absl::OkStatus();
  const auto capture = [&](CUstream stream) {
    LastNodesOfCommands last;
    for (int index = begin; index < end; ++index) {
      SIROCCO_RETURN_IF_ERROR(
          CaptureCommand(index, bindings, stream, last, piece));
    }
    return absl::OkStatus();
  };
  SIROCCO_ASSIGN_OR_RETURN(piece.source, list_.context().Capture(capture));
  const CudaDriver& driver = list_.context().driver();
  CUgraphExec graph = nullptr;
  SIROCCO_RETURN_IF_ERROR(
      driver.Check(driver.cuGraphInstantiateWithFlags(&graph, piece.source, 0),
                   "instantiate a graph"));
  piece.graph = graph;
  return absl::OkStatus();
}

absl::Status CudaRecording::CaptureCommand(int index,
                                           const CudaBindings& bindings,
                                           CUstream stream,
                                           LastNodesOfCommands& last,
                                           Piece& piece) {
  const CudaCommandList::Command& command = list_.commands()[index];
  const CudaDriver& driver = list_.context().driver();
  std::vector<CUgraphNode> before;
  for (const int earlier : command.follows) {
    if (earlier < piece.begin) continue;  // Its piece has ended by now.
    std::ranges::copy(last[earlier - piece.begin], std::back_inserter(before));
  }
  SIROCCO_RETURN_IF_ERROR(
      driver.Check(driver.cuStreamUpdateCaptureDependencies(
                       stream, before.data(), nullptr, before.size(),
                       CU_STREAM_SET_CAPTURE_DEPENDENCIES),
                   "order a graph's nodes"));
  SIROCCO_RETURN_IF_ERROR(
      list_.QueueOne(index, !before.empty(), bindings, stream));
  SIROCCO_ASSIGN_OR_RETURN(last.emplace_back(), LastNodes(driver, stream));
  std::vector<Bound>& bounds = command.library ? baked_ : patchable_;
  const int begin = static_cast<int>(bounds.size());
  for (int slot : command.moving_slots) {
    bounds.push_back({slot, bindings.pointers[slot]});
  }
  if (command.library || command.moving_slots.empty()) return absl::OkStatus();
  piece.nodes.push_back(
      {index, last.back()[0], begin, static_cast<int>(bounds.size())});
  return absl::OkStatus();
}

bool CudaRecording::StillHold(absl::Span<const Bound> bounds,
                              const CudaBindings& bindings) {
  return std::ranges::all_of(bounds, [&](const Bound& bound) {
    return bindings.pointers[bound.slot] == bound.pointer;
  });
}

absl::Status CudaRecording::Launch(const CudaBindings& bindings,
                                   CUstream stream) {
  const CudaDriver& driver = list_.context().driver();
  for (const Piece& piece : pieces_) {
    if (piece.graph == nullptr) {
      SIROCCO_RETURN_IF_ERROR(
          list_.Queue(piece.begin, piece.end, bindings, stream));
      continue;
    }
    SIROCCO_RETURN_IF_ERROR(Patch(piece, bindings));
    SIROCCO_RETURN_IF_ERROR(driver.Check(
        driver.cuGraphLaunch(piece.graph, stream), "launch a graph"));
  }
  return absl::OkStatus();
}

absl::Status CudaRecording::Patch(const Piece& piece,
                                  const CudaBindings& bindings) {
  for (const KernelNode& node : piece.nodes) {
    const auto bounds =
        absl::MakeSpan(patchable_).subspan(node.begin, node.end - node.begin);
    if (StillHold(bounds, bindings)) continue;
    SIROCCO_RETURN_IF_ERROR(
        list_.Patch(node.command, bindings, piece.graph, node.handle));
    for (Bound& bound : bounds) bound.pointer = bindings.pointers[bound.slot];
  }
  return absl::OkStatus();
}

}  // namespace sirocco
