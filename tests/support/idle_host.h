// A host for tests that drive a device without a graph.
#pragma once

#include "runtime/host.h"

namespace sirocco {

// It lends threads and a stream, and refuses all else.
class IdleHost final : public Host {
 public:
  explicit IdleHost(ParallelFor& threads, void* stream = nullptr)
      : threads_(threads), stream_(stream) {}

  ParallelFor& threads() override { return threads_; }
  absl::StatusOr<void*> Stream(int) override { return stream_; }

  absl::Status Allocate(TensorRef&) override { return Refusal(); }
  void Release(void*) override {}
  absl::Status Call(int64_t, absl::Span<const CallArgument>,
                    absl::Span<TensorRef>) override {
    return Refusal();
  }
  absl::Status Return(absl::Span<const TensorRef>) override {
    return Refusal();
  }

 private:
  static absl::Status Refusal() {
    return absl::UnimplementedError("this host has only threads and a stream");
  }

  ParallelFor& threads_;
  void* stream_;
};

}  // namespace sirocco
