// Stream capture and graphs.
#include <algorithm>
#include <set>
#include <utility>

#include "tests/cuda_double/driver.h"

namespace sirocco::cuda_double {

CUresult Driver::Invalidate(Capture& capture, CUresult code,
                            absl::string_view rule) {
  capture.is_invalid = true;
  return Breach(code, rule);
}

CUresult Driver::CheckAllowedDuringCapture() {
  const HostThread& caller = Caller();
  if (caller.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) {
    return CUDA_SUCCESS;
  }
  for (auto& [handle, stream] : streams_) {
    if (!stream.capture) continue;
    Capture& capture = *stream.capture;
    const bool forbids =
        capture.thread == &caller
            ? capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED
            : capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                  caller.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    if (!forbids) continue;
    return Invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                      "a capture in progress forbids this call");
  }
  return CUDA_SUCCESS;
}

CUresult Driver::ThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, Caller().capture_mode);
  return CUDA_SUCCESS;
}

CUresult Driver::StreamIsCapturing(CUstream handle,
                                   CUstreamCaptureStatus* status) {
  return StreamGetCaptureInfo(handle, status, nullptr, nullptr, nullptr,
                              nullptr, nullptr);
}

CUresult Driver::StreamGetCaptureInfo(CUstream handle,
                                      CUstreamCaptureStatus* status,
                                      cuuint64_t* id, CUgraph* graph,
                                      const CUgraphNode** dependencies,
                                      const CUgraphEdgeData** edges,
                                      size_t* count) {
  Stream* stream = nullptr;
  SIROCCO_RETURN_IF_CUDA_ERROR(FindStream(handle, stream));
  if (ImplicitCapture(*stream)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  *status = !stream->capture              ? CU_STREAM_CAPTURE_STATUS_NONE
            : stream->capture->is_invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                          : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUDA_SUCCESS;
  static constexpr CUgraphEdgeData kPlainEdge = {};
  const std::vector<CUgraphNode>& nodes = stream->capture->dependencies;
  if (id) *id = reinterpret_cast<uintptr_t>(stream->capture->graph);
  if (graph) *graph = stream->capture->graph;
  if (dependencies) *dependencies = nodes.data();
  if (edges) *edges = &kPlainEdge;
  if (count) *count = nodes.size();
  return CUDA_SUCCESS;
}

CUresult Driver::StreamUpdateCaptureDependencies(CUstream handle,
                                                 CUgraphNode* nodes,
                                                 const CUgraphEdgeData* edges,
                                                 size_t count, unsigned flags) {
  Stream* stream = nullptr;
  SIROCCO_RETURN_IF_CUDA_ERROR(FindStream(handle, stream));
  if (!stream->capture)
    return Breach(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
  if (edges || flags != CU_STREAM_SET_CAPTURE_DEPENDENCIES) {
    return Breach(CUDA_ERROR_NOT_SUPPORTED,
                  "the double only sets plain dependencies");
  }
  const Graph& graph = *graphs_.Find(stream->capture->graph);
  for (CUgraphNode node : absl::MakeSpan(nodes, count)) {
    if (std::ranges::count(graph.nodes, node) == 0) return Unknown("node");
  }
  stream->capture->dependencies.assign(nodes, nodes + count);
  return CUDA_SUCCESS;
}

CUresult Driver::StreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  if (!handle || handle == CU_STREAM_LEGACY) {
    return Breach(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                  "the legacy stream cannot be captured");
  }
  Stream* stream = nullptr;
  SIROCCO_RETURN_IF_CUDA_ERROR(FindStream(handle, stream));
  if (stream->capture) {
    return Breach(CUDA_ERROR_ILLEGAL_STATE, "the stream is already capturing");
  }
  stream->capture = {graphs_.Add({.device = stream->device}), mode, &Caller()};
  return CUDA_SUCCESS;
}

CUresult Driver::StreamEndCapture(CUstream handle, CUgraph* graph) {
  *graph = nullptr;
  Stream* stream = nullptr;
  SIROCCO_RETURN_IF_CUDA_ERROR(FindStream(handle, stream));
  if (!stream->capture) {
    return Breach(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
  }
  const Capture capture = *stream->capture;
  if (capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
      capture.thread != &Caller()) {
    return Breach(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
                  "another thread began the capture");
  }
  stream->capture.reset();
  if (capture.is_invalid) {
    graphs_.Remove(capture.graph);
    return Breach(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
                  "an earlier error has invalidated the capture");
  }
  *graph = capture.graph;
  return CUDA_SUCCESS;
}

CUresult Driver::GraphInstantiateWithFlags(CUgraphExec* handle,
                                           CUgraph graph_handle,
                                           unsigned long long /*flags*/) {
  const Graph* graph = graphs_.Find(graph_handle);
  if (!graph) return Unknown("graph");
  *handle = executables_.Add({graph_handle, *graph});
  ++counters_.graph_instantiations;
  ++counters_.live_graphs;
  return CUDA_SUCCESS;
}

CUresult Driver::GraphExecKernelNodeSetParams(
    CUgraphExec handle, CUgraphNode node,
    const CUDA_KERNEL_NODE_PARAMS* launch) {
  GraphExec* executable = executables_.Find(handle);
  if (!executable) return Unknown("executable graph");
  if (!graphs_.Find(executable->source)) {
    return Breach(CUDA_ERROR_INVALID_VALUE,
                  "the node's graph has been destroyed");
  }
  Graph& graph = executable->graph;
  const size_t index =
      std::ranges::find(graph.nodes, node) - graph.nodes.begin();
  auto* call = index < graph.work.size()
                   ? std::get_if<KernelCall>(&graph.work[index])
                   : nullptr;
  if (!call) {
    return Breach(CUDA_ERROR_INVALID_VALUE,
                  "the node is not one of this graph's own kernels");
  }
  ++counters_.node_updates;
  return PrepareCall(*launch, graph.device, *call);
}

CUresult Driver::GraphLaunch(CUgraphExec handle, CUstream stream_handle) {
  const GraphExec* executable = executables_.Find(handle);
  if (!executable) return Unknown("executable graph");
  Stream* stream = nullptr;
  SIROCCO_RETURN_IF_CUDA_ERROR(UseStream(stream_handle, stream));
  if (stream->capture) {
    return Invalidate(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                      "a graph cannot be launched into a capturing stream");
  }
  ++counters_.graph_launches;
  // The nodes run where they were captured, whatever the stream's device.
  Stream chain = {.device = executable->graph.device};
  // The last node that is ready runs first, so that a missing edge shows.
  const Graph& graph = executable->graph;
  std::set<CUgraphNode> done;
  const auto is_done = [&](CUgraphNode node) { return done.contains(node); };
  while (done.size() < graph.nodes.size() && !fault_) {
    size_t next = graph.nodes.size() - 1;
    while (is_done(graph.nodes[next]) ||
           !std::ranges::all_of(graph.dependencies[next], is_done))
      --next;
    Run(graph.work[next], chain);
    done.insert(graph.nodes[next]);
  }
  stream->ends_in_kernel = false;
  return CUDA_SUCCESS;
}

CUresult Driver::GraphExecDestroy(CUgraphExec handle) {
  SIROCCO_RETURN_IF_CUDA_ERROR(CheckAllowedDuringCapture());
  if (!executables_.Remove(handle)) return Unknown("executable graph");
  --counters_.live_graphs;
  return CUDA_SUCCESS;
}

CUresult Driver::GraphDestroy(CUgraph handle) {
  for (const auto& [stream_handle, stream] : streams_) {
    if (stream.capture && stream.capture->graph == handle) {
      return Breach(CUDA_ERROR_ILLEGAL_STATE, "the graph is being captured");
    }
  }
  return graphs_.Remove(handle) ? CUDA_SUCCESS : Unknown("graph");
}

}  // namespace sirocco::cuda_double
