// What the handles of c_tracer.h hold.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "runtime/c_api_internal.h"
#include "runtime/program_cache.h"
#include "runtime/traced_function.h"
#include "sirocco/c_tracer.h"
#include "symbolic/contexts.h"

namespace sirocco::c_api {

struct HostOp {
  int64_t id = 0;
  std::string name;
  sirocco_op callbacks;
  std::shared_ptr<void> context;
};

// What a host has registered with one runtime. Safe to use from many threads.
class Embedding {
 public:
  Embedding(Runtime runtime, std::shared_ptr<DefaultThreads> threads)
      : programs_(std::make_shared<ProgramCache>(std::move(runtime))),
        threads_(std::move(threads)) {}

  const std::shared_ptr<ProgramCache>& programs() const { return programs_; }
  DefaultThreads& threads() const { return *threads_; }

  absl::Status SetServices(const sirocco_services& services);
  sirocco_services services() const;

  absl::StatusOr<int64_t> AddOp(const sirocco_op& op);
  // An op lasts as long as the embedding. These give null if there is none.
  const HostOp* FindOp(absl::string_view name) const;
  const HostOp* FindOp(int64_t id) const;

  absl::Status AddContextType(const sirocco_context_type& type);
  absl::StatusOr<Context> MakeContext(const sirocco_context& context) const;

 private:
  std::shared_ptr<ProgramCache> programs_;
  std::shared_ptr<DefaultThreads> threads_;
  mutable std::mutex mutex_;
  sirocco_services services_ = {};
  std::deque<HostOp> ops_;  // By id.
  absl::flat_hash_map<std::string, int64_t> op_ids_;
  ContextRegistry contexts_;
};

// What a function or callable runs with.
struct Surroundings {
  explicit Surroundings(const sirocco_runtime& runtime)
      : embedding(runtime.embedding), services(embedding->services()) {}

  std::shared_ptr<Embedding> embedding;
  sirocco_services services;
};

// One call's host. It counts references to memory, and delivers the outputs as
// DLPack's managed tensors.
class ManagedHost final : public RetainingHost {
 public:
  ManagedHost(const Surroundings& surroundings,
              DLManagedTensorVersioned** outputs)
      : embedding_(*surroundings.embedding),
        services_(surroundings.services),
        threads_(services_, embedding_.threads()),
        outputs_(outputs) {}

  absl::Status Allocate(TensorRef& tensor) override;
  void Retain(void* owner) override;
  void Release(void* owner) override;
  absl::Status Call(int64_t id, absl::Span<const CallArgument> operands,
                    absl::Span<TensorRef> results) override;
  absl::Status Return(absl::Span<const TensorRef> outputs) override;
  ParallelFor& threads() override { return threads_.Get(); }
  absl::StatusOr<void*> Stream(int device_index) override {
    return threads_.Stream(device_index);
  }

 private:
  Embedding& embedding_;
  const sirocco_services& services_;
  HostThreads threads_;
  DLManagedTensorVersioned** outputs_;
};

// Runs the body in `options` on a sirocco_tracer.
HostFunction ImportFunction(const sirocco_function_options& options,
                            const Embedding& embedding);

}  // namespace sirocco::c_api

struct sirocco_weight {
  std::shared_ptr<sirocco::Weight> weight;
};

struct sirocco_function {
  sirocco::c_api::Surroundings surroundings;
  sirocco::TracedFunction function;
};

struct sirocco_callable {
  sirocco::c_api::Surroundings surroundings;
  sirocco::Callable callable;
};
