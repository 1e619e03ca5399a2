// A host for tests that drive the CPU device without a graph.
#pragma once

#include "runtime/host.h"

namespace sirocco {

// It lends threads, and refuses all else.
class ThreadsOnlyHost final : public Host {
 public:
  explicit ThreadsOnlyHost(ParallelFor& threads) : threads_(threads) {}

  ParallelFor& threads() override { return threads_; }

  absl::Status Allocate(TensorRef&) override { return Refusal(); }
  void Release(void*) override {}
  absl::Status Call(int64_t, absl::Span<const CallArgument>,
                    absl::Span<TensorRef>) override {
    return Refusal();
  }
  absl::Status Return(absl::Span<const TensorRef>) override {
    return Refusal();
  }
  absl::StatusOr<void*> Stream(int) override { return Refusal(); }

 private:
  static absl::Status Refusal() {
    return absl::UnimplementedError("this host has only threads");
  }

  ParallelFor& threads_;
};

}  // namespace sirocco
