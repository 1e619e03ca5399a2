// Where kernels report failed checks, for a later call to raise.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "runtime/cuda/context.h"
#include "runtime/device.h"

namespace sirocco {

// Every method is safe to call from many threads.
class CudaFaultLog : public std::enable_shared_from_this<CudaFaultLog> {
 public:
  using Describer = decltype(Launch::describe_fault);

  static absl::StatusOr<std::shared_ptr<CudaFaultLog>> Create(
      std::shared_ptr<CudaContext> context);
  ~CudaFaultLog();

  // The address of the fault record, for kernels.
  CUdeviceptr record() const { return device_record_; }
  // Gives a launch its tag. Its faults can be described while the tag lives,
  // and for a while after.
  std::shared_ptr<const int64_t> Register(Describer describe);

  // Gives the latest fault and forgets it. If there is one, this first waits
  // for `stream`, so that the same work does not report it again. `origin`
  // says when the fault must have happened.
  absl::Status Take(CUstream stream, absl::string_view origin);

 private:
  CudaFaultLog() = default;
  void Unregister(int64_t tag);

  std::shared_ptr<CudaContext> context_;
  int64_t* host_record_ = nullptr;
  CUdeviceptr device_record_ = 0;

  std::mutex mutex_;
  int64_t last_tag_ = 0;
  absl::flat_hash_map<int64_t, Describer> describers_;
  std::deque<int64_t> unregistered_;
};

}  // namespace sirocco
