// Plans calls of cuBLASLt and cuDNN, and remembers the latest plans.
#pragma once

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "runtime/cuda/gemm.h"
#include "runtime/cuda/library_plan.h"
#include "runtime/lru_map.h"

namespace sirocco {

// Safe to call from many threads, with the context current.
class CudaLibraries {
 public:
  explicit CudaLibraries(std::shared_ptr<CudaContext> context)
      : context_(std::move(context)) {}

  // Null if the library is missing or refuses.
  std::shared_ptr<CudaLibraryPlan> Plan(const CudaGemm& gemm,
                                        const PerOperand<int>& alignments);
  std::shared_ptr<CudaLibraryPlan> Plan(const CudaAttention& attention,
                                        const PerOperand<int>& alignments);
  std::shared_ptr<CudaLibraryPlan> Plan(const CudaConvolution& convolution,
                                        const PerOperand<int>& alignments);

 private:
  using PlanOr = absl::StatusOr<std::shared_ptr<CudaLibraryPlan>>;
  using Cache = LruMap<std::vector<int64_t>, std::shared_ptr<CudaLibraryPlan>>;

  std::shared_ptr<CudaLibraryPlan> FindOrMake(Cache& cache,
                                              const std::vector<int64_t>& key,
                                              absl::FunctionRef<PlanOr()> make);

  std::shared_ptr<CudaContext> context_;
  std::mutex mutex_;
  std::shared_ptr<CublasLt> cublas_;
  Cache gemms_{4096};
  Cache attentions_{256};
  Cache convolutions_{1024};
};

}  // namespace sirocco
