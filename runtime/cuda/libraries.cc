#include "runtime/cuda/libraries.h"

#include <algorithm>
#include <bit>

#include "absl/debugging/leak_check.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

class CudnnPlan final : public CudaLibraryPlan {
 public:
  CudnnPlan(std::shared_ptr<CudaContext> context,
            std::unique_ptr<CudnnGraph> graph)
      : context_(std::move(context)), graph_(std::move(graph)) {}

  // The graph owns the code of kernels that may still be queued, or that the
  // caller has captured. So it must stay if the context never releases it.
  ~CudnnPlan() override {
    context_->Retire(
        [graph = absl::IgnoreLeak(graph_.release())] { delete graph; });
  }

  int64_t workspace_bytes() const override { return graph_->workspace_bytes(); }

  absl::Status Run(const PerOperand<void*>& operands, void* workspace,
                   CUstream stream) override {
    return graph_->Run(operands, workspace, stream);
  }

 private:
  std::shared_ptr<CudaContext> context_;
  std::unique_ptr<CudnnGraph> graph_;
};

absl::Status RequireCudnnAlignment(const PerOperand<int>& alignments) {
  return std::ranges::min(alignments) < kFullAlignment
             ? absl::UnimplementedError("cuDNN needs 16-byte alignment")
             : absl::OkStatus();
}

// cuDNN does not check these when it plans. It fails to launch more batches or
// heads, and flash attention takes a row's maximum before it scales the row.
absl::Status RequireCudnnLimits(const CudaAttention& attention) {
  constexpr int64_t kMaxBatchesOrHeads = 65535;
  if (std::max(attention.query.shape[0], attention.query.shape[1]) >
      kMaxBatchesOrHeads) {
    return absl::UnimplementedError("cuDNN takes fewer batches or heads");
  }
  return attention.scale > 0
             ? absl::OkStatus()
             : absl::UnimplementedError("cuDNN needs a positive scale");
}

template <typename... Numbers>
void Append(std::vector<int64_t>& key, Numbers... numbers) {
  key.insert(key.end(), {static_cast<int64_t>(numbers)...});
}

// A key holds all that a plan depends on, and so nothing of where operands lie.
std::vector<int64_t> KeyOf(const CudaGemm& gemm,
                           const PerOperand<int>& alignments) {
  std::vector<int64_t> key(alignments.begin(), alignments.end());
  Append(key, gemm.dtype, gemm.result_dtype, gemm.batch, gemm.m, gemm.n, gemm.k,
         gemm.bias.has_value(), gemm.addend.has_value(), gemm.activation,
         gemm.tf32, gemm.reduced_precision);
  for (const CudaGemm::Matrix& matrix :
       {gemm.a, gemm.b, gemm.result, gemm.addend.value_or(gemm.result)}) {
    Append(key, matrix.batch_stride, matrix.row_stride, matrix.column_stride);
  }
  return key;
}

std::vector<int64_t> KeyOf(const CudaAttention& attention,
                           const PerOperand<int>& alignments) {
  std::vector<int64_t> key(alignments.begin(), alignments.end());
  Append(key, attention.dtype, attention.causal, attention.bias.has_value(),
         std::bit_cast<int64_t>(attention.scale));
  for (const CudaAttention::Array& array :
       {attention.query, attention.key, attention.value, attention.result,
        attention.bias.value_or(attention.result)}) {
    for (size_t i = 0; i < array.shape.size(); ++i) {
      Append(key, array.shape[i], array.strides[i]);
    }
  }
  return key;
}

std::vector<int64_t> KeyOf(const CudaConvolution& convolution,
                           const PerOperand<int>& alignments) {
  std::vector<int64_t> key(alignments.begin(), alignments.end());
  Append(key, convolution.dtype, convolution.result, convolution.tf32);
  for (const CudaConvolution::Shape& shape : convolution.shapes) {
    key.insert(key.end(), shape.begin(), shape.end());
  }
  for (size_t i = 0; i < convolution.stride.size(); ++i) {
    Append(key, convolution.stride[i], convolution.padding[i],
           convolution.dilation[i]);
  }
  return key;
}

}  // namespace

std::shared_ptr<CudaLibraryPlan> CudaLibraries::Plan(
    const CudaGemm& gemm, const PerOperand<int>& alignments) {
  return FindOrMake(gemms_, KeyOf(gemm, alignments), [&]() -> PlanOr {
    if (cublas_ == nullptr) {
      SIROCCO_ASSIGN_OR_RETURN(cublas_, OpenCublasLt(context_));
    }
    return PlanGemm(cublas_, gemm, alignments);
  });
}

std::shared_ptr<CudaLibraryPlan> CudaLibraries::Plan(
    const CudaAttention& attention, const PerOperand<int>& alignments) {
  return FindOrMake(attentions_, KeyOf(attention, alignments), [&]() -> PlanOr {
    SIROCCO_RETURN_IF_ERROR(RequireCudnnAlignment(alignments));
    SIROCCO_RETURN_IF_ERROR(RequireCudnnLimits(attention));
    SIROCCO_ASSIGN_OR_RETURN(auto plan, context_->platform()->PlanAttention(
                                            attention, context_->index()));
    return std::make_shared<CudnnPlan>(context_, std::move(plan));
  });
}

std::shared_ptr<CudaLibraryPlan> CudaLibraries::Plan(
    const CudaConvolution& convolution, const PerOperand<int>& alignments) {
  const std::vector<int64_t> key = KeyOf(convolution, alignments);
  return FindOrMake(convolutions_, key, [&]() -> PlanOr {
    SIROCCO_RETURN_IF_ERROR(RequireCudnnAlignment(alignments));
    SIROCCO_ASSIGN_OR_RETURN(auto plan, context_->platform()->PlanConvolution(
                                            convolution, context_->index()));
    return std::make_shared<CudnnPlan>(context_, std::move(plan));
  });
}

std::shared_ptr<CudaLibraryPlan> CudaLibraries::FindOrMake(
    Cache& cache, const std::vector<int64_t>& key,
    absl::FunctionRef<PlanOr()> make) {
  const std::lock_guard lock(mutex_);
  if (auto* found = cache.Find(key)) {
    if (*found != nullptr && (*found)->is_refused) *found = nullptr;
    return *found;
  }
  const PlanOr plan = make();
  if (plan.ok()) return cache.Insert(key, *plan);
  context_->Log("a generated kernel replaces a library call", plan.status());
  // A lack of memory may pass, but a refusal stands.
  if (!absl::IsResourceExhausted(plan.status())) cache.Insert(key, nullptr);
  return nullptr;
}

}  // namespace sirocco
