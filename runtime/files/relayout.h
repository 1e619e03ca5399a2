// Copies a call's arguments into the layouts that a graph was recorded for.
#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "runtime/program_cache.h"

namespace sirocco {

// The copies last as long as this object.
class Relayout final : private Host {
 public:
  Relayout(ProgramCache& programs, Host& host, int64_t max_elements)
      : programs_(programs), host_(host), max_elements_(max_elements) {}
  Relayout(const Relayout&) = delete;
  Relayout& operator=(const Relayout&) = delete;
  ~Relayout() override;

  // Gives `tensor` the strides of `type`, if it has others and can be copied.
  void Plan(const TensorType& type, TensorRef& tensor);
  // Points each of those tensors at a copy that has its new strides.
  absl::Status Run();

 private:
  struct Copy {
    TensorRef source;
    TensorRef* target;
    std::vector<int64_t> strides;
  };

  // The host as a copy's program sees it.
  absl::Status Allocate(TensorRef& tensor) override {
    return host_.Allocate(tensor);
  }
  void Release(void* owner) override { owners_.push_back(owner); }
  absl::Status Call(int64_t id, absl::Span<const CallArgument> operands,
                    absl::Span<TensorRef> results) override {
    return host_.Call(id, operands, results);
  }
  absl::Status Return(absl::Span<const TensorRef> outputs) override;
  ParallelFor& threads() override { return host_.threads(); }
  absl::StatusOr<void*> Stream(int device_index) override {
    return host_.Stream(device_index);
  }

  ProgramCache& programs_;
  Host& host_;
  int64_t max_elements_;
  std::deque<Copy> copies_;
  TensorRef* target_ = nullptr;  // Of the copy being made.
  std::vector<void*> owners_;
};

}  // namespace sirocco
