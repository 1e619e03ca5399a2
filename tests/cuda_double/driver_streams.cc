// Streams and events.
#include <utility>

#include "runtime/launch_observer.h"
#include "tests/cuda_double/driver.h"

namespace sirocco::cuda_double {

CUresult Driver::FindStream(CUstream handle, Stream*& stream) {
  if (!handle || handle == CU_STREAM_LEGACY) {
    handle = contexts_[CurrentDevice()].legacy_stream;
  }
  stream = streams_.Find(handle);
  return stream ? CUDA_SUCCESS : Unknown("stream");
}

Driver::Capture* Driver::ImplicitCapture(const Stream& stream) {
  if (&stream != streams_.Find(contexts_[stream.device].legacy_stream)) {
    return nullptr;
  }
  for (auto& [handle, other] : streams_) {
    if (other.device == stream.device && other.is_blocking && other.capture) {
      return &*other.capture;
    }
  }
  return nullptr;
}

CUresult Driver::UseStream(CUstream handle, Stream*& stream) {
  SIROCCO_RETURN_IF_CUDA_ERROR(FindStream(handle, stream));
  if (Capture* capture = ImplicitCapture(*stream)) {
    return Invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                      "the legacy stream is used while a blocking stream is "
                      "capturing");
  }
  if (stream->capture && stream->capture->is_invalid) {
    return Breach(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
                  "an earlier error has invalidated the capture");
  }
  return CUDA_SUCCESS;
}

CUresult Driver::SubmitTask(CUstream stream, Task task) {
  return Submit(stream, std::move(task));
}

CUresult Driver::Submit(CUstream handle, Work work) {
  Stream* stream = nullptr;
  SIROCCO_RETURN_IF_CUDA_ERROR(UseStream(handle, stream));
  if (stream->device != CurrentDevice()) {
    return Breach(CUDA_ERROR_INVALID_HANDLE,
                  "the stream belongs to another context");
  }
  if (stream->capture) {
    Graph& graph = *graphs_.Find(stream->capture->graph);
    graph.nodes.push_back(NewHandle<CUgraphNode>());
    graph.work.push_back(std::move(work));
    graph.dependencies.push_back(
        std::exchange(stream->capture->dependencies, {graph.nodes.back()}));
  } else {
    counters_.launches += std::holds_alternative<KernelCall>(work);
    Run(work, *stream);
  }
  // As on hardware, a fault shows only in later calls.
  return CUDA_SUCCESS;
}

void Driver::Run(const Work& work, Stream& stream) {
  const auto* call = std::get_if<KernelCall>(&work);
  if (call) {
    RunKernel(*call, stream);
  } else if (const absl::Status status = std::get<Task>(work)(); !status.ok()) {
    SetFault(CUDA_ERROR_ILLEGAL_ADDRESS, std::string(status.message()));
  }
  stream.ends_in_kernel = call != nullptr;
}

CUresult Driver::CtxSynchronize() {
  for (auto& [handle, stream] : streams_) {
    if (stream.device != CurrentDevice()) continue;
    stream.ends_in_kernel = false;
    if (!stream.capture) continue;
    return Invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                      "a stream of this context is capturing");
  }
  ++counters_.synchronizations;
  return CUDA_SUCCESS;
}

CUresult Driver::StreamCreate(CUstream* handle, unsigned flags) {
  *handle = streams_.Add({.device = CurrentDevice(),
                          .is_blocking = flags != CU_STREAM_NON_BLOCKING});
  return CUDA_SUCCESS;
}

CUresult Driver::StreamDestroy(CUstream handle) {
  const Stream* stream = streams_.Find(handle);
  if (!stream) return Unknown("stream");
  if (stream->capture) {
    return Breach(CUDA_ERROR_ILLEGAL_STATE, "the stream is still capturing");
  }
  streams_.Remove(handle);
  return CUDA_SUCCESS;
}

CUresult Driver::StreamGetId(CUstream handle, unsigned long long* id) {
  Stream* stream = nullptr;
  SIROCCO_RETURN_IF_CUDA_ERROR(FindStream(handle, stream));
  for (const auto& [own_handle, candidate] : streams_) {
    if (&candidate == stream) *id = reinterpret_cast<uintptr_t>(own_handle);
  }
  return CUDA_SUCCESS;
}

CUresult Driver::StreamSynchronize(CUstream handle) {
  Stream* stream = nullptr;
  SIROCCO_RETURN_IF_CUDA_ERROR(UseStream(handle, stream));
  if (stream->capture) {
    return Invalidate(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                      "the stream is capturing");
  }
  SIROCCO_RETURN_IF_CUDA_ERROR(CheckAllowedDuringCapture());
  stream->ends_in_kernel = false;
  ++counters_.synchronizations;
  return CUDA_SUCCESS;
}

CUresult Driver::StreamWaitEvent(CUstream handle, CUevent event_handle,
                                 unsigned flags) {
  Stream* stream = nullptr;
  SIROCCO_RETURN_IF_CUDA_ERROR(UseStream(handle, stream));
  const Event* event = events_.Find(event_handle);
  if (!event) return Unknown("event");
  CUgraph graph = stream->capture ? stream->capture->graph : nullptr;
  if (!event->is_recorded || event->captured_in == graph) return CUDA_SUCCESS;
  if (event->captured_in || flags != 0) {
    return Breach(CUDA_ERROR_NOT_SUPPORTED,
                  "the double cannot spread a capture over several streams");
  }
  return Invalidate(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                    "a capturing stream waits for work outside the capture");
}

CUresult Driver::EventCreate(CUevent* handle, unsigned flags) {
  *handle = events_.Add({.device = CurrentDevice(),
                         .is_timed = (flags & CU_EVENT_DISABLE_TIMING) == 0});
  return CUDA_SUCCESS;
}

CUresult Driver::EventRecord(CUevent handle, CUstream stream_handle) {
  Stream* stream = nullptr;
  SIROCCO_RETURN_IF_CUDA_ERROR(UseStream(stream_handle, stream));
  Event* event = events_.Find(handle);
  if (!event) return Unknown("event");
  if (event->device != stream->device) {
    return Breach(CUDA_ERROR_INVALID_HANDLE,
                  "the event and the stream belong to different contexts");
  }
  event->is_recorded = true;
  event->nanoseconds = Now();
  event->captured_in = stream->capture ? stream->capture->graph : nullptr;
  return CUDA_SUCCESS;
}

CUresult Driver::EventSynchronize(CUevent handle) {
  const Event* event = events_.Find(handle);
  if (!event) return Unknown("event");
  if (event->captured_in) {
    return Breach(CUDA_ERROR_CAPTURED_EVENT,
                  "the event was last recorded in a capturing stream");
  }
  SIROCCO_RETURN_IF_CUDA_ERROR(CheckAllowedDuringCapture());
  ++counters_.synchronizations;
  return CUDA_SUCCESS;
}

CUresult Driver::EventElapsedTime(float* milliseconds, CUevent from,
                                  CUevent to) {
  const Event* first = events_.Find(from);
  const Event* second = events_.Find(to);
  for (const Event* event : {first, second}) {
    if (!event) return Unknown("event");
    if (!event->is_timed || !event->is_recorded || event->captured_in) {
      return Breach(CUDA_ERROR_INVALID_HANDLE, "the event holds no time");
    }
  }
  *milliseconds =
      static_cast<float>(second->nanoseconds - first->nanoseconds) / 1e6F;
  return CUDA_SUCCESS;
}

CUresult Driver::EventDestroy(CUevent handle) {
  return events_.Remove(handle) ? CUDA_SUCCESS : Unknown("event");
}

}  // namespace sirocco::cuda_double
