// What the C interface's handles hold, and its conversions.
#pragma once

#include <exception>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/fixed_array.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "runtime/program.h"
#include "sirocco/c_api.h"
#include "symbolic/builder.h"

namespace sirocco::c_api {

// The threads of hosts that bring none, started on first use.
class DefaultThreads {
 public:
  ParallelFor& Get();
  // Gives false if they have started before.
  bool Start(int count);

 private:
  std::once_flag started_;
  std::unique_ptr<ParallelFor> pool_;
};

// One call's use of a host's thread pool and stream, or of the defaults.
class HostThreads final : public ParallelFor {
 public:
  // `host` is a sirocco_host or sirocco_services.
  template <typename Callbacks>
  HostThreads(const Callbacks& host, DefaultThreads& defaults)
      : context_(host.context),
        stream_(host.stream),
        count_threads_(host.thread_count),
        parallel_(host.parallel),
        defaults_(defaults) {}

  // These two are for the calling thread.
  ParallelFor& Get();
  absl::StatusOr<void*> Stream(int device_index) const;

  int thread_count() const override { return thread_count_; }
  void Run(absl::FunctionRef<void(int)> worker) override;

 private:
  void* context_;
  decltype(sirocco_host::stream) stream_;
  decltype(sirocco_host::thread_count) count_threads_;
  decltype(sirocco_host::parallel) parallel_;
  DefaultThreads& defaults_;
  int thread_count_ = 0;
};

// Numbers the size expressions of one builder or tracer.
class SizeTable {
 public:
  absl::StatusOr<Expr> Import(sirocco_size size) const;
  absl::StatusOr<TensorType> Import(const sirocco_tensor_type& from) const;
  // Tensors are left for the builder or tracer to check.
  absl::StatusOr<Argument> Import(const sirocco_argument& argument) const;
  absl::StatusOr<Argument::List> Import(sirocco_argument_list list) const;
  absl::Status Import(sirocco_argument_list list, Argument::List& positional,
                      Keywords& keywords) const;

  sirocco_size Export(const Expr& size);
  void Export(const TensorType& type, sirocco_tensor_type& to);
  // Of what does not nest. Text points into `argument`.
  sirocco_argument Export(const Argument& argument);

 private:
  std::vector<Expr> sizes_;  // By id - 1.
  absl::flat_hash_map<Expr, int32_t> ids_;
};

absl::StatusOr<Expr> Apply(sirocco_size_op op, const Expr& a, const Expr& b);

// Calls a struct's `destroy` when the last copy goes.
template <typename Callbacks>
std::shared_ptr<void> OwnContext(const Callbacks& callbacks) {
  if (callbacks.destroy == nullptr) return nullptr;
  return {callbacks.context, callbacks.destroy};
}

// Null for an OK status.
sirocco_status* Export(const absl::Status& status);
// Takes ownership of `status`, which may be null.
absl::Status Import(sirocco_status* status);
sirocco_status* OutOfMemory() noexcept;

// Runs `body`, which gives an absl::Status, so that no exception leaves.
template <typename Body>
sirocco_status* Guarded(Body body) noexcept {
  try {
    const absl::Status status = body();
    return status.ok() ? nullptr : Export(status);
  } catch (const std::bad_alloc&) {
    return OutOfMemory();
  } catch (const std::exception& error) {
    return sirocco_status_new(SIROCCO_INTERNAL, error.what());
  } catch (...) {
    return sirocco_status_new(SIROCCO_INTERNAL, "unknown C++ exception");
  }
}

// An error says what is supported.
absl::StatusOr<DType> Import(DLDataType dtype);
absl::StatusOr<DeviceId> Import(DLDevice device);
DLDataType Export(DType dtype);
DLDevice Export(DeviceId device);

using Values = absl::FixedArray<sirocco_value, 8>;
using CallArguments = absl::FixedArray<CallArgument, 16>;

// Fills all of `arguments`.
absl::Status Import(const sirocco_value* values, CallArguments& arguments);
absl::StatusOr<TensorRef> Import(const DLTensor& tensor);
sirocco_value Export(const TensorRef& tensor);
Values Export(absl::Span<const CallArgument> arguments);
Values Export(absl::Span<const TensorRef> tensors);

class Embedding;
// Takes over `runtime`.
sirocco_runtime* NewRuntime(Runtime runtime);

}  // namespace sirocco::c_api

struct sirocco_status {
  sirocco_code code;
  std::string message;
};

struct sirocco_runtime {
  sirocco::Runtime runtime;
  std::shared_ptr<sirocco::c_api::DefaultThreads> threads;
  std::shared_ptr<sirocco::c_api::Embedding> embedding;
  bool disabled = false;
};

struct sirocco_builder {
  sirocco::Builder builder;
  sirocco::c_api::SizeTable sizes;
  std::vector<sirocco_tensor> results;  // Of the last call.
};

struct sirocco_program {
  std::shared_ptr<const sirocco::Program> program;
  std::shared_ptr<sirocco::c_api::DefaultThreads> threads;
  // A graph gives only tensors, so integer outputs are worked out here. There
  // is an entry for each output, empty for a tensor.
  std::vector<std::optional<sirocco::Expr>> integer_outputs;
  std::optional<sirocco::Signature> signature;  // If any output is an integer.
};
