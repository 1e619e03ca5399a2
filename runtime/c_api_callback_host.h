// One call's view of a sirocco_host.
#pragma once

#include "runtime/c_api_internal.h"
#include "symbolic/status.h"

namespace sirocco::c_api {

class CallbackHost : public Host {
 public:
  CallbackHost(const sirocco_host& host, DefaultThreads& threads)
      : host_(host), threads_(host, threads) {}

  absl::Status Allocate(TensorRef& tensor) override {
    sirocco_value value = Export(tensor);
    SIROCCO_RETURN_IF_ERROR(Import(host_.allocate(host_.context, &value)));
    TakeMemory(value, tensor);
    return absl::OkStatus();
  }

  void Release(void* owner) override { host_.release(host_.context, owner); }

  absl::Status Call(int64_t id, absl::Span<const CallArgument> operands,
                    absl::Span<TensorRef> results) override {
    if (host_.call == nullptr) {
      return absl::InvalidArgumentError(
          "the graph has host calls, and the host has no `call` function");
    }
    const Values in = Export(operands);
    Values out = Export(results);
    SIROCCO_RETURN_IF_ERROR(Import(host_.call(
        host_.context, id, in.data(), in.size(), out.data(), out.size())));
    for (size_t i = 0; i < out.size(); ++i) TakeMemory(out[i], results[i]);
    return absl::OkStatus();
  }

  absl::Status Return(absl::Span<const TensorRef> tensors) override {
    return Deliver(Export(tensors));
  }

  ParallelFor& threads() override { return threads_.Get(); }
  absl::StatusOr<void*> Stream(int device_index) override {
    return threads_.Stream(device_index);
  }

 protected:
  absl::Status Deliver(const Values& outputs) const {
    return Import(host_.deliver(host_.context, outputs.data(), outputs.size()));
  }

 private:
  static void TakeMemory(const sirocco_value& value, TensorRef& tensor) {
    tensor.data =
        static_cast<char*>(value.tensor.data) + value.tensor.byte_offset;
    tensor.owner = value.owner;
  }

  const sirocco_host& host_;
  HostThreads threads_;
};

}  // namespace sirocco::c_api
